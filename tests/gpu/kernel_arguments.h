/* What the test kernels and their twins in the simulator must agree on. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define KERNEL_INLINE static inline __host__ __device__
#else
#define KERNEL_INLINE static inline
#endif

enum { KERNEL_CHUNK_BYTES = 256 };
enum { KERNEL_GATE_CLOSED, KERNEL_GATE_OPEN, KERNEL_GATE_TIMED_OUT };

/* The one parameter of every kernel. */
struct kernel_arguments {
    unsigned char *block;
    size_t size;
    size_t stride; /* at least KERNEL_CHUNK_BYTES */
    uint32_t *word;
    uint32_t pattern;
    uint32_t ms;
};

struct kernel_chunk {
    size_t begin, end;
};

/* A block's last bytes are always a chunk, since that is where an overlap shows first. */
KERNEL_INLINE size_t kernel_tail(const struct kernel_arguments *arguments) {
    return arguments->size > KERNEL_CHUNK_BYTES ? arguments->size - KERNEL_CHUNK_BYTES : 0;
}

KERNEL_INLINE size_t kernel_chunk_count(const struct kernel_arguments *arguments) {
    const size_t tail = kernel_tail(arguments);
    return tail ? (tail - 1) / arguments->stride + 2 : arguments->size > 0;
}

KERNEL_INLINE struct kernel_chunk kernel_chunk_at(const struct kernel_arguments *arguments,
                                                  size_t index) {
    const size_t tail = kernel_tail(arguments);
    struct kernel_chunk chunk = {tail, arguments->size};
    if (index * arguments->stride < tail) {
        chunk.begin = index * arguments->stride;
        chunk.end =
            tail - chunk.begin < KERNEL_CHUNK_BYTES ? tail : chunk.begin + KERNEL_CHUNK_BYTES;
    }
    return chunk;
}

KERNEL_INLINE unsigned char kernel_pattern_byte(uint32_t pattern, size_t offset) {
    return (unsigned char)(pattern >> (offset % sizeof pattern * 8));
}
