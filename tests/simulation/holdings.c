/* Limits, judged by the memory that processes really have in use, with a daemon or without. */
#include <string.h>

#include "tests/simulation/tally.h"

/* The chunks in which it has a live block. It has no others that it could not give up. */
static void measure(const struct process *process, uint64_t bytes[MEMORIES]) {
    const uint64_t mark = ++world.serial;
    if (!is_worker(process) || !process->is_alive || process->is_exiting)
        return;
    LIST_FOR_EACH (struct view, view, &process->space.views, link) {
        struct chunk *chunk = view->chunk;
        if (chunk->mark != mark && !chunk->is_copy && chunk->last_user == process &&
            !chunk->is_for_buffer && chunk_has_block(chunk))
            bytes[chunk->pool_memory] += chunk->size;
        chunk->mark = mark;
    }
}

struct sums {
    uint64_t bytes[MEMORIES + 1][SUBJECTS];
    unsigned ignorant[MEMORIES + 1]; /* those with a process that may know of no such limit */
    unsigned unsettled;              /* those with a process that the daemon has yet to hear */
};

static void add(struct sums *sums, unsigned memory, unsigned subjects, uint64_t bytes) {
    for (; subjects && bytes; subjects &= subjects - 1) {
        sums->bytes[memory][__builtin_ctz(subjects)] += bytes;
        sums->bytes[GPUS][__builtin_ctz(subjects)] += memory < HOST ? bytes : 0;
    }
}

static void add_process(struct sums *sums, struct process *process) {
    uint64_t bytes[MEMORIES] = {0};
    const bool is_up_to_date = process->has_session && process->is_socket_whole &&
                               process->has_listed && list_is_empty(&process->inbox);
    if (is_up_to_date && !process->is_informed && process->calls == 0)
        process->is_informed = true;
    measure(process, bytes);
    if (is_worker(process) && process->is_alive && (!is_up_to_date || process->calls > 0))
        sums->unsettled |= process->subjects;
    for (unsigned memory = 0; memory < MEMORIES; memory++) {
        add(sums, memory, process->subjects, bytes[memory]);
        const bool is_uncounted = bytes[memory] > held_by(process, memory);
        if (is_uncounted && !process->is_informed) {
            sums->ignorant[memory] |= process->subjects;
            sums->ignorant[GPUS] |= memory < HOST ? process->subjects : 0;
        }
        for (unsigned subject = 0; is_uncounted && subject < SUBJECTS; subject++)
            seen.growth_under_limit_without_daemon +=
                process->subjects & BIT(subject) && world.kept_limits[memory][subject].is_kept;
    }
}

/* With all that is charged or reserved, which its members may yet use. */
static bool is_within(unsigned memory, unsigned subject, uint64_t limit) {
    const struct tally tally = tally_closed(tally_now(memory == GPUS ? 0 : memory));
    return tally.used[subject] + (memory == GPUS ? tally.beside[subject] : 0) <= limit;
}

/* Whoever has once been within a limit stays within it, for as long as it stands. */
void holdings_check(void) {
    if (!world.has_rules)
        return;
    struct sums sums = {0};
    FOR_EACH_PROCESS (process)
        add_process(&sums, process);
    LIST_FOR_EACH (struct record, record, &world.records, link)
        add(&sums, record->memory, record->subjects, record->stored ? record->charged : 0);
    for (unsigned memory = 0; memory <= GPUS; memory++) {
        for (unsigned subject = 0; subject < SUBJECTS; subject++) {
            struct kept_limit *kept = &world.kept_limits[memory][subject];
            const uint64_t limit = limit_of(&world.rules[memory], subject);
            if (kept->bytes != limit || sums.ignorant[memory] & BIT(subject))
                *kept = (struct kept_limit){limit, false};
            else if (!kept->is_kept && limit != NO_LIMIT && !(sums.unsettled & BIT(subject)))
                kept->is_kept = is_within(memory, subject, limit);
            if (kept->is_kept && sums.bytes[memory][subject] > limit) {
                TRACE("subject %u has %s in memory %u, over %s", subject,
                      BYTES(sums.bytes[memory][subject]), memory, BYTES(limit));
                world_fail("a limit has been passed", __FILE__, __LINE__);
            }
        }
    }
}

void holdings_note_new_rules(void) {
    FOR_EACH_PROCESS (process)
        process->is_informed = false;
}
