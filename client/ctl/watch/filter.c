#include "client/ctl/watch/filter.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/control.h"
#include "client/ctl/watch/holdings.h"
#include "common/accounts.h"
#include "common/memory_name.h"

int filter_read(struct filter *filter, const struct arguments *arguments, struct error *error) {
    *filter = (struct filter){.memory = arguments->memory, .has_uid = arguments->user};
    if (arguments->user && user_find(arguments->user, &filter->uid, error) < 0)
        return STATUS_USAGE;
    return arguments->pid ? pid_parse(arguments->pid, &filter->pid, error) : STATUS_OK;
}

bool filter_has_memory(const struct filter *filter, const char *memory) {
    return !filter->memory || memory_name_covers(filter->memory, memory, "");
}

bool filter_passes(const struct filter *filter, const char *memory, uint32_t uid, uint32_t pid) {
    return filter_has_memory(filter, memory) && (!filter->has_uid || filter->uid == uid) &&
           (!filter->pid || filter->pid == pid);
}

static int check_memory(const struct filter *filter, const Wire__Stats *stats,
                        struct error *error) {
    if (!filter->memory)
        return STATUS_OK;
    error_set(error, 0, "the daemon has no memory \"%s\"; it serves", CLEAN(filter->memory));
    for (size_t i = 0; i < stats->n_memories; i++) {
        if (filter_has_memory(filter, stats->memories[i]->name))
            return STATUS_OK;
        error_append(error, " %s", CLEAN(stats->memories[i]->name));
    }
    return STATUS_NO_DAEMON;
}

static int largest_first(const void *left, const void *right) {
    const Wire__ClientStats *a = *(Wire__ClientStats *const *)left;
    const Wire__ClientStats *b = *(Wire__ClientStats *const *)right;
    if (client_held(a) != client_held(b))
        return COMPARE(client_held(b), client_held(a));
    if (a->pid != b->pid)
        return a->pid < b->pid ? -1 : 1;
    return strcmp(a->memory, b->memory);
}

static void apply(const struct filter *filter, Wire__Stats *stats) {
    KEEP_ROWS(Wire__MemoryStats, stats->memories, stats->n_memories,
              filter_has_memory(filter, row->name));
    KEEP_ROWS(Wire__ClientStats, stats->clients, stats->n_clients, FILTER_PASSES(filter, row));
    KEEP_ROWS(Wire__WaiterStats, stats->waiters, stats->n_waiters, FILTER_PASSES(filter, row));
    KEEP_ROWS(Wire__BufferStats, stats->buffers, stats->n_buffers, FILTER_PASSES(filter, row));
    KEEP_ROWS(Wire__OutsiderStats, stats->outsiders, stats->n_outsiders,
              FILTER_PASSES(filter, row));
    if (stats->n_clients > 1)
        qsort(stats->clients, stats->n_clients, sizeof *stats->clients, largest_first);
}

int filter_get_stats(const struct filter *filter, const char *socket, Wire__Message **answer,
                     struct error *error) {
    int status = control_get_stats(socket, answer, error);
    if (status != STATUS_OK)
        return status;
    status = check_memory(filter, (*answer)->stats, error);
    if (status == STATUS_OK) {
        apply(filter, (*answer)->stats);
    } else {
        wire_message_free(*answer);
        *answer = NULL;
    }
    return status;
}
