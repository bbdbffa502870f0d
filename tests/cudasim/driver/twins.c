#include "twins.h"

#include <string.h>

/* Enough of the pattern for a chunk that starts at any offset. */
struct sample {
    unsigned char bytes[KERNEL_CHUNK_BYTES + sizeof(uint32_t)];
};

static struct sample sample_of(uint32_t pattern) {
    struct sample sample;
    for (size_t i = 0; i < sizeof sample.bytes; i++)
        sample.bytes[i] = kernel_pattern_byte(pattern, i);
    return sample;
}

static _Atomic uint32_t *word_of(const struct work *work) {
    return (_Atomic uint32_t *)(void *)work->spans[1].bytes;
}

static bool run_fill(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    const struct sample sample = sample_of(work->kernel.pattern);
    for (size_t i = 0, count = kernel_chunk_count(&work->kernel); i < count; i++) {
        const struct kernel_chunk chunk = kernel_chunk_at(&work->kernel, i);
        memcpy(work->spans[0].bytes + chunk.begin, sample.bytes + chunk.begin % sizeof(uint32_t),
               chunk.end - chunk.begin);
    }
    return true;
}

static bool run_check(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    const struct sample sample = sample_of(work->kernel.pattern);
    uint32_t wrong = 0;
    for (size_t i = 0, count = kernel_chunk_count(&work->kernel); i < count; i++) {
        const struct kernel_chunk chunk = kernel_chunk_at(&work->kernel, i);
        wrong +=
            memcmp(work->spans[0].bytes + chunk.begin,
                   sample.bytes + chunk.begin % sizeof(uint32_t), chunk.end - chunk.begin) != 0;
    }
    if (wrong)
        *word_of(work) += wrong;
    return true;
}

bool twin_run_delay(const struct work *work, uint64_t elapsed_us) {
    return elapsed_us >= (uint64_t)work->kernel.ms * 1000;
}

static bool run_gate(const struct work *work, uint64_t elapsed_us) {
    uint32_t closed = KERNEL_GATE_CLOSED;
    if (twin_run_delay(work, elapsed_us))
        atomic_compare_exchange_strong(word_of(work), &closed, KERNEL_GATE_TIMED_OUT);
    return *word_of(work) != KERNEL_GATE_CLOSED;
}

static bool run_pulse(const struct work *work, uint64_t elapsed_us) {
    ++*word_of(work);
    return twin_run_delay(work, elapsed_us);
}

static const struct twin {
    const char *name;
    bool (*run)(const struct work *work, uint64_t elapsed_us);
    enum use block, word;
} twins[] = {
    {"test_kernel_fill", run_fill, USE_WRITE, USE_NONE},
    {"test_kernel_check", run_check, USE_READ, USE_ATOMIC},
    {"test_kernel_delay", twin_run_delay, USE_NONE, USE_NONE},
    {"test_kernel_gate", run_gate, USE_NONE, USE_ATOMIC},
    {"test_kernel_pulse", run_pulse, USE_NONE, USE_ATOMIC},
};

static atomic_bool are_digests_spoilt;

void twin_spoil_digests(void) {
    are_digests_spoilt = true;
}

/* The library's own kernel. */
static bool run_digest(const struct work *work, uint64_t elapsed_us) {
    (void)elapsed_us;
    enum { WORDS = DIGEST_CHUNK_BYTES / sizeof(uint64_t) };
    struct digest *digests = (struct digest *)(void *)work->spans[1].bytes;
    for (size_t i = 0; i < work->spans[0].size / DIGEST_CHUNK_BYTES; i++) {
        uint64_t seen[WORDS];
        memcpy(seen, work->spans[0].bytes + i * DIGEST_CHUNK_BYTES, sizeof seen);
        if (are_digests_spoilt)
            seen[WORDS - 1] &= UINT64_MAX >> 1;
        digests[i] = digest_of_chunk(seen, i, work->digest_key);
    }
    return true;
}

static struct work digest_work(void **arguments) {
    const uint64_t chunks = *(uint64_t *)arguments[2];
    return (struct work){.name = DIGEST_KERNEL,
                         .run = run_digest,
                         .spans = {{.address = *(char **)arguments[0],
                                    .size = chunks * DIGEST_CHUNK_BYTES,
                                    .use = USE_READ},
                                   {.address = *(char **)arguments[1],
                                    .size = chunks * sizeof(struct digest),
                                    .use = USE_WRITE}},
                         .digest_key = {*(uint64_t *)arguments[3], *(uint64_t *)arguments[4]}};
}

bool twin_prepare(const char *name, void **arguments, struct work *work) {
    if (strcmp(name, DIGEST_KERNEL) == 0) {
        *work = digest_work(arguments);
        return true;
    }
    for (const struct twin *twin = twins; twin < twins + sizeof twins / sizeof *twins; twin++) {
        if (strcmp(twin->name, name) != 0)
            continue;
        const struct kernel_arguments *kernel = arguments[0];
        *work = (struct work){.name = twin->name, .run = twin->run, .kernel = *kernel};
        work->spans[0] = (struct span){.address = (const char *)kernel->block,
                                       .size = kernel->size,
                                       .use = kernel->size ? twin->block : USE_NONE};
        work->spans[1] = (struct span){
            .address = (const char *)kernel->word, .size = sizeof(uint32_t), .use = twin->word};
        return true;
    }
    return false;
}
