#include "client/src/diagnostics/labels.h"

#include <stdlib.h>
#include <string.h>

#include "client/src/base/state.h"
#include "client/src/pool/extras.h"
#include "client/src/pool/pool.h"
#include "client/src/remote/connection.h"

enum {
    BUCKETS_AT_ONCE = 32,
    COPIES_MAX = 4 * BUCKETS_AT_ONCE,
    SUMS_MAX = 1024, /* when it is reached, the smaller half joins the rest */
    LABELS_SENT = 32,
};
_Static_assert(LABELS_SENT + 2 * (GPU_DEVICES_MAX + 2) <= WIRE_LABELS_MAX, "an answer must fit");

struct amount {
    uint64_t live, blocks;
};

struct label_sum {
    struct map_entry entry; /* by a hash of the memory and the label */
    uint32_t memory;
    struct amount amount;
    char label[LABEL_BYTES_MAX + 1];
};

struct survey {
    struct amount unlabelled[MEMORIES_MAX], rest[MEMORIES_MAX];
    struct map index;
    size_t sum_count, copy_count;
    struct label_sum sums[SUMS_MAX], copies[COPIES_MAX];
};

static void add(struct amount *to, struct amount amount) {
    to->live += amount.live;
    to->blocks += amount.blocks;
}

/* ---- Adding up, with no lock ---- */

static uint64_t key_of(const struct label_sum *sum) {
    uint64_t key = sum->memory + 1;
    for (const char *c = sum->label; *c; c++)
        key = map_hash(key ^ key >> 32) + (unsigned char)*c;
    return key;
}

static int largest_first(const void *left, const void *right) {
    const uint64_t a = ((const struct label_sum *)left)->amount.live,
                   b = ((const struct label_sum *)right)->amount.live;
    return (a < b) - (a > b);
}

static void keep_largest(struct survey *survey, size_t count) {
    map_clear(&survey->index);
    qsort(survey->sums, survey->sum_count, sizeof *survey->sums, largest_first);
    while (survey->sum_count > count) {
        const struct label_sum *sum = &survey->sums[--survey->sum_count];
        add(&survey->rest[sum->memory], sum->amount);
    }
    for (struct label_sum *sum = survey->sums; sum < survey->sums + survey->sum_count; sum++)
        map_insert(&survey->index, &sum->entry, key_of(sum));
}

static void add_copy(struct survey *survey, const struct label_sum *copy) {
    const uint64_t key = key_of(copy);
    struct label_sum *sum = MAP_FIND(&survey->index, key, struct label_sum, entry);
    if (sum) {
        const bool is_same = sum->memory == copy->memory && strcmp(sum->label, copy->label) == 0;
        add(is_same ? &sum->amount : &survey->rest[copy->memory], copy->amount);
        return;
    }
    if (survey->sum_count == SUMS_MAX)
        keep_largest(survey, SUMS_MAX / 2);
    sum = &survey->sums[survey->sum_count++];
    *sum = *copy;
    map_insert(&survey->index, &sum->entry, key);
}

/* ---- Walking ---- */

static void copy_bucket(struct survey *survey, uint32_t memory, const struct block *block) {
    for (; block; block = block->next) {
        const struct amount amount = {block->size, 1};
        if (block_is_binned(block))
            continue;
        if (!*block_label(block)) {
            add(&survey->unlabelled[memory], amount);
        } else if (survey->copy_count == COPIES_MAX) {
            add(&survey->rest[memory], amount);
        } else {
            struct label_sum *copy = &survey->copies[survey->copy_count++];
            copy->memory = memory;
            copy->amount = amount;
            memcpy(copy->label, block_label(block), strlen(block_label(block)) + 1);
        }
    }
}

/* A bucket is the top bits of a hash, so the walk keeps its place when the table grows. */
static void walk_arena(struct survey *survey, uint32_t memory, struct arena *arena) {
    uint64_t hash = 0;
    do {
        lock_acquire(&arena->lock);
        unsigned buckets = 0;
        do {
            copy_bucket(survey, memory, arena->table[hash >> arena->table_shift]);
            hash = ((hash >> arena->table_shift) + 1) << arena->table_shift;
        } while (hash && ++buckets < BUCKETS_AT_ONCE);
        lock_release(&arena->lock);
        while (survey->copy_count > 0)
            add_copy(survey, &survey->copies[--survey->copy_count]);
    } while (hash);
}

static bool walk_pool(gpucache_pool *pool, void *survey) {
    state_lock();
    const int memory = pool->memory->index;
    state_unlock();
    if (memory >= 0 && memory < MEMORIES_MAX && !pool->custom && pool->options.daemon != DAEMON_OFF)
        POOL_FOR_EACH_ARENA (arena, pool)
            walk_arena(survey, (uint32_t)memory, arena);
    return true;
}

/* ---- Answering ---- */

static void list(Wire__Surveyed *out, uint32_t memory, const char *label, bool is_rest,
                 struct amount amount) {
    if (amount.blocks == 0 || out->n_labels == WIRE_LABELS_MAX)
        return;
    Wire__Surveyed__Label *entry = out->labels[out->n_labels++];
    wire__surveyed__label__init(entry);
    entry->memory = memory;
    entry->label = (char *)label;
    entry->is_rest = is_rest;
    entry->live = amount.live;
    entry->blocks = amount.blocks;
}

void labels_send(uint64_t session, uint64_t id) {
    struct survey *survey = calloc(1, sizeof *survey);
    Wire__Surveyed out = WIRE__SURVEYED__INIT;
    out.labels = wire_array_new(WIRE_LABELS_MAX, sizeof **out.labels);
    if (survey && out.labels) {
        pools_visit(walk_pool, survey);
        keep_largest(survey, LABELS_SENT);
        map_clear(&survey->index);
        for (const struct label_sum *sum = survey->sums; sum < survey->sums + survey->sum_count;
             sum++)
            list(&out, sum->memory, sum->label, false, sum->amount);
        for (uint32_t memory = 0; memory < MEMORIES_MAX; memory++) {
            list(&out, memory, "", false, survey->unlabelled[memory]);
            list(&out, memory, "", true, survey->rest[memory]);
        }
    }
    session_send(session, &WIRE_MESSAGE(SURVEYED, surveyed, id, &out));
    free(out.labels);
    free(survey);
}
