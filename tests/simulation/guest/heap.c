/* malloc() and its kin. A process never gets an address twice, and its death frees all. */
#include "tests/simulation/guest/guest.h"

#include <stdlib.h>
#include <string.h>

#include "tests/simulation/module.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(address, size) (void)0
#endif

enum { HEADER_BYTES = 32, NEW_BYTE = 0xa5, FREED_BYTE = 0xdd };

static size_t used_bytes;

/* Its place is in the header, which ASan guards. A size of SIZE_MAX is a freed one's. */
__attribute__((no_sanitize("address"))) NOINLINE static size_t exchange_size(void *memory,
                                                                             size_t size) {
    const size_t before = ((size_t *)memory)[-1];
    ((size_t *)memory)[-1] = size;
    return before;
}

static void *allocate(size_t size, size_t alignment, int byte) {
    char *heap = world.running->module->heap;
    const size_t start = align_up(used_bytes + HEADER_BYTES, max_u64(alignment, HEADER_BYTES)),
                 end = align_up(start + size, HEADER_BYTES);
    EXPECT(end + HEADER_BYTES <= MODULE_HEAP_BYTES);
    ASAN_POISON_MEMORY_REGION(heap + used_bytes, end + HEADER_BYTES - used_bytes);
    ASAN_UNPOISON_MEMORY_REGION(heap + start, size);
    used_bytes = end;
    exchange_size(heap + start, size);
    return memset(heap + start, byte, size);
}

/* Copies the first bytes out before. */
static void release(void *memory, void *copy, size_t copy_bytes) {
    if (!memory)
        return;
    EXPECT((uintptr_t)memory - (uintptr_t)world.running->module->heap <= used_bytes);
    const size_t size = exchange_size(memory, SIZE_MAX);
    EXPECT(size != SIZE_MAX);
    if (copy)
        memcpy(copy, memory, min_u64(size, copy_bytes));
    memset(memory, FREED_BYTE, size);
    ASAN_POISON_MEMORY_REGION(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size) {
    return allocate(size, alignment, NEW_BYTE);
}

void *malloc(size_t size) {
    return allocate(size, 1, NEW_BYTE);
}

void *calloc(size_t count, size_t size) {
    return allocate(count * size, 1, 0);
}

void free(void *memory) {
    release(memory, NULL, 0);
}

void *realloc(void *old, size_t size) {
    void *memory = malloc(size);
    release(old, memory, size);
    return memory;
}

char *strdup(const char *text) {
    return memcpy(malloc(strlen(text) + 1), text, strlen(text) + 1);
}

/* ---- protobuf-c would use the real heap, where a killed process's messages would leak. ---- */

static void *allocate_part(void *context, size_t size) {
    return malloc(size);
}

static void free_part(void *context, void *part) {
    free(part);
}

static ProtobufCAllocator own_allocator = {allocate_part, free_part, NULL};

ProtobufCMessage *protobuf_c_message_unpack(const ProtobufCMessageDescriptor *descriptor,
                                            ProtobufCAllocator *allocator, size_t size,
                                            const uint8_t *bytes) {
    return message_unpack(descriptor, &own_allocator, size, bytes);
}

void protobuf_c_message_free_unpacked(ProtobufCMessage *message, ProtobufCAllocator *allocator) {
    message_free_unpacked(message, &own_allocator);
}
