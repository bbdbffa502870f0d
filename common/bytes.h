/* Sizes: arithmetic, reading and printing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Every segment is a multiple of this; cudaIpc would expose the neighbours of anything smaller. */
#define SEGMENT_UNIT (2 * MIB)
/* 64 TiB: no block, segment or capacity is larger, so sums of sizes cannot overflow. */
#define BYTES_MAX ((uint64_t)1 << 46)

/* `alignment` is a power of two. */
static inline uint64_t align_up(uint64_t size, uint64_t alignment) {
    return (size + alignment - 1) & ~(alignment - 1);
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* Subtracts, and stops at 0. */
static inline uint64_t excess(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* A segment serves a request for `size` if it is at most an eighth too large. */
static inline bool segment_suits(uint64_t segment_size, uint64_t size) {
    return segment_size >= size && segment_size - size <= size / 8;
}

/* Reads a number such as "1.5", whatever the locale. Returns where it ends, or NULL. */
const char *decimal_parse(const char *text, double *value);

/* Reads "4096", "512MiB", "2G" or "1.5 GiB". K, M, G and T, alone or with "iB", are powers of 1024;
 * with "B" they are powers of 1000. Returns false if it is no size, or is above BYTES_MAX. */
bool bytes_parse(const char *text, uint64_t *bytes);

struct bytes_text {
    char text[24];
};
struct bytes_text bytes_format(uint64_t bytes);
/* "1.50 GiB", valid until the end of the statement. */
#define BYTES(bytes) (bytes_format(bytes).text)
