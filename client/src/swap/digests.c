#include "client/src/swap/digests.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "common/bytes.h"
#include "common/log.h"

/* The pinned memory has one part to check the kernel on, and then room for its results. */
enum { BATCH_PARTS = 2048, BATCH_CHUNKS = BATCH_PARTS * DIGEST_PART_CHUNKS };
#define PINNED_BYTES (PART_BYTES + BATCH_CHUNKS * sizeof(struct digest))

enum { CHUNK_WORDS = DIGEST_CHUNK_BYTES / sizeof(uint64_t), WRONG_DIGEST = -1 };

static struct digest_key key;

static struct digest *results_of(const struct mover *mover) {
    return (struct digest *)(void *)(mover->pinned + PART_BYTES);
}

static bool are_equal(const struct digest *a, const struct digest *b) {
    return a->low == b->low && a->high == b->high && a->bits == b->bits;
}

/* ---- The check ---- */

/* Each chunk's digest must be the CPU's, and not what it was before. */
static int check_sample(struct mover *mover, struct digest before[DIGEST_PART_CHUNKS]) {
    const uint64_t *words = (const uint64_t *)(void *)mover->pinned;
    struct digest *results = results_of(mover);
    int status = gpu_start_digests(mover->kernel, words, DIGEST_PART_CHUNKS, key, results,
                                   mover_stream(mover, 0));
    if (status != 0 || (status = mover_wait(mover, 0)) != 0)
        return status;
    for (uint64_t i = 0; i < DIGEST_PART_CHUNKS; i++) {
        const struct digest expected = digest_of_chunk(words + i * CHUNK_WORDS, i, key);
        if (!are_equal(&results[i], &expected) || are_equal(&before[i], &expected))
            return WRONG_DIGEST;
        before[i] = expected;
    }
    return 0;
}

/* One bit in each chunk: from its very first to its very last, and once for each lane. */
static void flip_bits(uint64_t *words) {
    const uint64_t last = DIGEST_PART_CHUNKS - 1, row = 2 * (uint64_t)DIGEST_THREADS;
    for (uint64_t i = 0; i <= last; i++)
        words[i * CHUNK_WORDS + i * (CHUNK_WORDS / row - 1) / last * row + 2 * i + i % 2] ^=
            (uint64_t)1 << i * 63 / last;
}

static int check_kernel(struct mover *mover) {
    uint64_t *words = (uint64_t *)(void *)mover->pinned;
    struct digest before[DIGEST_PART_CHUNKS] = {0};
    int status = 0;
    for (uint64_t noise = 0; noise <= 1 && status == 0; noise++) {
        for (uint64_t i = 0; i < PART_BYTES / sizeof *words; i++)
            words[i] = noise * digest_mix(i + 1);
        if ((status = check_sample(mover, before)) != 0)
            break;
        flip_bits(words);
        status = check_sample(mover, before);
    }
    return status;
}

static int start_kernel(struct mover *mover) {
    struct digest_key drawn = key;
    if (!key.first && getrandom(&drawn, sizeof drawn, 0) != sizeof drawn)
        return WRONG_DIGEST;
    key = drawn;
    void *pinned = NULL;
    int status = gpu_load_digest_kernel(&mover->kernel);
    if (status != 0 || (status = gpu_malloc_pinned(&pinned, PINNED_BYTES)) != 0)
        return status;
    mover->pinned = pinned;
    return check_kernel(mover);
}

static void give_up(struct mover *mover, int status) {
    mover->kernel_state = KERNEL_FAILED;
    if (status != GPU_CONTEXT_ENDED)
        log_warning(
            "sleep will copy unchanged memory of cuda:%d too, as the digest kernel fails: %s",
            mover->device,
            status == WRONG_DIGEST ? "it disagrees with the CPU" : gpu_error_text(status));
}

bool digests_work(struct mover *mover) {
    if (mover->kernel_state == KERNEL_UNTRIED) {
        mover->kernel_state = KERNEL_SOUND;
        const int status = start_kernel(mover);
        if (status != 0)
            give_up(mover, status);
    }
    return mover->kernel_state == KERNEL_SOUND;
}

/* ---- Pieces ---- */

/* The parts whose digests are being taken. Neighbours in the address space share a launch. */
struct batch {
    struct mover *mover;
    struct part *parts[BATCH_PARTS];
    uint64_t count, launched;
    const char *next; /* the address after the last */
};

static int launch(struct batch *batch) {
    const uint64_t first = batch->launched, count = batch->count - first;
    batch->launched = batch->count;
    return count ? gpu_start_digests(batch->mover->kernel, batch->next - count * PART_BYTES,
                                     count * DIGEST_PART_CHUNKS, key,
                                     results_of(batch->mover) + first * DIGEST_PART_CHUNKS,
                                     mover_stream(batch->mover, 0))
                 : 0;
}

static int finish(struct batch *batch) {
    int status = launch(batch);
    if (status != 0 || (status = mover_wait(batch->mover, 0)) != 0)
        return status;
    const struct digest *result = results_of(batch->mover);
    for (uint64_t i = 0; i < batch->count; i++) {
        struct digest sum = {0};
        for (unsigned chunk = 0; chunk < DIGEST_PART_CHUNKS; chunk++)
            digest_add(&sum, *result++);
        *batch->parts[i] = sum.bits ? (struct part){PART_DIGESTED, sum.low, sum.high}
                                    : (struct part){.kind = PART_ZERO};
    }
    batch->count = batch->launched = 0;
    return 0;
}

static int add_part(struct batch *batch, const char *address, struct part *part) {
    const int status = batch->count == BATCH_PARTS ? finish(batch)
                       : address != batch->next    ? launch(batch)
                                                   : 0;
    if (status == 0) {
        batch->parts[batch->count++] = part;
        batch->next = address + PART_BYTES;
    }
    return status;
}

static int by_address(const void *a, const void *b) {
    const uintptr_t first = (uintptr_t)((const struct digest_job *)a)->address,
                    second = (uintptr_t)((const struct digest_job *)b)->address;
    return (first > second) - (first < second);
}

void digests_take(struct mover *mover, struct digest_job *jobs, size_t count) {
    static struct batch batch;
    if (count == 0 || !digests_work(mover))
        return;
    batch = (struct batch){.mover = mover};
    qsort(jobs, count, sizeof *jobs, by_address);
    int status = 0;
    for (const struct digest_job *job = jobs; job < jobs + count; job++)
        for (uint64_t i = 0; i < job->size / PART_BYTES && status == 0; i++)
            status = add_part(&batch, job->address + i * PART_BYTES, &job->parts[i]);
    if (status != 0 || (status = finish(&batch)) != 0)
        give_up(mover, status);
}
