/* What passes from one daemon to the next, and who is still there for it to find. */
#include <stdlib.h>

#include "tests/simulation/world.h"

struct entry {
    struct list link;
    State__Entry *body;
};

static struct entry *find_entry(struct list *journal, uint64_t key) {
    LIST_FOR_EACH (struct entry, entry, journal, link)
        if (entry->body->key == key)
            return entry;
    return NULL;
}

static void delete_entry(struct entry *entry) {
    list_remove(&entry->link);
    state__entry__free_unpacked(entry->body, NULL);
    free(entry);
}

void journals_record(void *context, enum journal_kind kind, const State__Entry *body) {
    static uint8_t bytes[16384];
    struct entry *entry = find_entry(&world.journals[kind], body->key);
    (void)context;
    if (body->body_case == STATE__ENTRY__BODY__NOT_SET) {
        if (entry)
            delete_entry(entry);
        return;
    }
    if (entry) {
        state__entry__free_unpacked(entry->body, NULL);
    } else {
        entry = world_new(sizeof *entry);
        list_append(&world.journals[kind], &entry->link);
    }
    EXPECT(state__entry__get_packed_size(body) <= sizeof bytes);
    entry->body = state__entry__unpack(NULL, state__entry__pack(body, bytes), bytes);
}

void journals_clear(void) {
    for (enum journal_kind kind = 0; kind < JOURNAL_KINDS; kind++)
        LIST_FOR_EACH (struct entry, entry, &world.journals[kind], link)
            delete_entry(entry);
}

static struct process *process_by_pid(uint32_t pid) {
    FOR_EACH_PROCESS (process)
        if (process->pid == pid)
            return process;
    return NULL;
}

enum presence journals_look_for(void *context, const struct identity *identity, bool is_holder) {
    struct process *process = process_by_pid(identity->pid);
    (void)context;
    if (process && process->is_alive)
        return PRESENCE_RUNNING;
    if (is_holder) {
        EXPECT(process && process->is_absent);
        process->is_absent = false;
        ledger_forget(process);
        seen.absentee_gone++;
    } else {
        ledger_forget_owner(identity->pid);
    }
    return PRESENCE_GONE;
}

/* The roster may lag behind what was given up, but never behind what was granted. */
static void take_holdings(struct process *process, const State__Process *recorded) {
    for (unsigned memory = 0; memory < MEMORIES; memory++) {
        uint64_t held = 0, asleep = 0;
        for (size_t i = 0; i < recorded->n_shares; i++) {
            if (memory_named(recorded->shares[i]->memory) == memory) {
                held = recorded->shares[i]->held;
                asleep = recorded->shares[i]->asleep;
            }
        }
        TRACE("place %u is recalled with %s of %s", process->place, BYTES(held),
              devices[memory].name);
        EXPECT(held >= process->held_at_stop[memory]);
        ledger_recall(process, memory, held, asleep);
        seen.stopped_holder_recalled += held > 0 && process->is_stopped;
    }
    for (size_t i = 0; i < recorded->n_openings; i++)
        names_recall(process, recorded->openings[i]);
}

void journals_replay(void) {
    unsigned recalled = 0;
    for (enum journal_kind kind = 0; kind < JOURNAL_KINDS; kind++) {
        LIST_FOR_EACH (struct entry, entry, &world.journals[kind], link) {
            EXPECT(broker_recall(world.broker, entry->body) == 0);
            seen.rule_recalled += entry->body->body_case == STATE__ENTRY__BODY_RULE;
            seen.job_recalled += entry->body->body_case == STATE__ENTRY__BODY_JOB;
            if (entry->body->body_case != STATE__ENTRY__BODY_PROCESS)
                continue;
            struct process *process = process_by_pid(entry->body->process->identity->pid);
            EXPECT(process && !(recalled & BIT(process->place)));
            recalled |= BIT(process->place);
            take_holdings(process, entry->body->process);
        }
    }
    FOR_EACH_PROCESS (process)
        EXPECT(process->is_absent == ((recalled & BIT(process->place)) != 0));
    broker_recover(world.broker, false);
}
