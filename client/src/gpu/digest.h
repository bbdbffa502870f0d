/* What the digest kernel computes, as the CPU would. It is NH, the universal hash of UMAC, over
 * 64-bit words, with a stream of keys that is derived from two random ones. */
#pragma once

#include <stdint.h>

#define DIGEST_KERNEL "gpucache_digest"

/* One warp digests a chunk. The digests of a part's chunks add up to the part's. */
enum { DIGEST_CHUNK_BYTES = 64 << 10, DIGEST_PART_CHUNKS = 32, DIGEST_THREADS = 32 };

struct digest {
    uint64_t low, high;
    uint64_t bits; /* all words ORed, so that zeros are known for certain */
    uint64_t unused;
};

struct digest_key {
    uint64_t first, second;
};

static inline uint64_t digest_mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

static inline void digest_add(struct digest *sum, struct digest more) {
    sum->low += more.low;
    sum->high += more.high + (sum->low < more.low);
    sum->bits |= more.bits;
}

/* `number` counts the chunks from the start of a part. */
static inline struct digest digest_of_chunk(const uint64_t *words, uint64_t number,
                                            struct digest_key key) {
    enum { PAIRS = DIGEST_CHUNK_BYTES / 16 };
    __extension__ unsigned __int128 sum = 0, wide;
    uint64_t bits = 0;
    for (uint64_t i = 0; i < PAIRS; i++, words += 2) {
        const uint64_t step = (number % DIGEST_PART_CHUNKS * PAIRS + i) * 0x9e3779b97f4a7c15U;
        wide = words[0] + digest_mix(key.first + step);
        sum += wide * (words[1] + digest_mix(key.second + step));
        bits |= words[0] | words[1];
    }
    return (struct digest){(uint64_t)sum, (uint64_t)(sum >> 64), bits, 0};
}
