#include "tests/simulation/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "tests/simulation/world.h"

static struct module modules[WORKERS];

/* Not memcpy(), in which ASan would object to the gaps that it keeps between variables. */
__attribute__((no_sanitize("address", "undefined"))) static void copy(char *to, const char *from,
                                                                      size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(uint64_t); i++)
        ((volatile uint64_t *)to)[i] = ((const uint64_t *)from)[i];
}

static void find_destructors(struct module *module, uintptr_t base, const ElfW(Dyn) * entry) {
    for (; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_FINI_ARRAY)
            module->destructors = (void (**)(void))(base + entry->d_un.d_ptr);
        else if (entry->d_tag == DT_FINI_ARRAYSZ)
            module->destructor_count = entry->d_un.d_val / sizeof *module->destructors;
    }
}

static int find_parts(struct dl_phdr_info *object, size_t size, void *argument) {
    (void)size;
    struct module *module = argument;
    uintptr_t from = 0, to = 0;
    if (object->dlpi_tls_data != module->locals)
        return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        const uintptr_t start = object->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && part->p_flags & PF_W) {
            from = max_u64(from, start);
            to = start + part->p_memsz;
        } else if (part->p_type == PT_GNU_RELRO) {
            from = max_u64(from, start + part->p_memsz);
        } else if (part->p_type == PT_TLS) {
            module->locals_bytes = part->p_memsz;
        } else if (part->p_type == PT_DYNAMIC) {
            find_destructors(module, object->dlpi_addr, (const ElfW(Dyn) *)start);
        }
    }
    module->globals = (char *)from;
    module->globals_bytes = align_up(to - from, sizeof(uint64_t));
    return 1;
}

/* The loader opens a file only once, so each copy is a file of its own. That stays open, for its
 * name to be unique and for debuggers. */
static void *open_copy(void) {
    const int original = open(MODULE_PATH, O_RDONLY), file = memfd_create("simulated", 0);
    EXPECT(original >= 0 && file >= 0);
    while (sendfile(file, original, NULL, GIB) > 0)
        continue;
    close(original);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        world_fail(dlerror(), __FILE__, __LINE__);
    return handle;
}

static char *snapshot(const char *from, size_t bytes) {
    bytes = align_up(bytes, sizeof(uint64_t));
    char *to = world_new(bytes);
    copy(to, from, bytes);
    return to;
}

static char *map_heap(unsigned place) {
    const uintptr_t wanted = ((uintptr_t)1 << 46) + (uintptr_t)place * MODULE_HEAP_BYTES;
    char *heap = mmap((void *)wanted, MODULE_HEAP_BYTES, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EXPECT(heap != MAP_FAILED);
    return heap;
}

static void load(struct module *module, unsigned place) {
    module->heap = map_heap(place);
    void *handle = open_copy();
    *(void **)&module->main = dlsym(handle, "program_main");
    /* Looking a thread-local variable up makes the loader tell where they all are. */
    EXPECT(module->main && dlsym(handle, "guest_thread") &&
           dlinfo(handle, RTLD_DI_TLS_DATA, &module->locals) == 0 && module->locals);
    EXPECT(dl_iterate_phdr(find_parts, module) && module->locals_bytes <= MODULE_LOCALS_BYTES_MAX);
    module->first_globals = snapshot(module->globals, module->globals_bytes);
    module->first_locals = snapshot(module->locals, module->locals_bytes);
}

/* Or the library's destructors would go on with a simulated exit, at the real one. */
static void reset_all(void) {
    for (unsigned place = 0; place < WORKERS; place++)
        if (modules[place].first_globals)
            module_reset(place);
}

const struct module *module_reset(unsigned place) {
    struct module *module = &modules[place];
    static bool is_watching_exit;
    if (!module->first_globals)
        load(module, place);
    if (!is_watching_exit)
        is_watching_exit = atexit(reset_all) == 0;
    copy(module->globals, module->first_globals, module->globals_bytes);
    return module;
}
