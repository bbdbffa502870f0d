#include "client/ctl/replay/gauge.h"

#include <strings.h>

#include "client/ctl/control.h"
#include "common/bytes.h"

/* The daemon may number the GPUs otherwise than we do, so see where it lists the process. */
static const Wire__MemoryStats *find_memory(const Wire__Stats *stats, pid_t pid, const char *name) {
    for (size_t i = 0; i < stats->n_clients; i++)
        if (stats->clients[i]->pid == (uint32_t)pid)
            name = stats->clients[i]->memory;
    for (size_t i = 0; i < stats->n_memories; i++)
        if (strcasecmp(stats->memories[i]->name, name) == 0)
            return stats->memories[i];
    return NULL;
}

/* A daemon that does not answer leaves the last reading; the replay notices at its next lease. */
static void read_daemon(struct gauge *gauge, pid_t pid, const char *name) {
    struct error ignored;
    Wire__Message *answer;
    if (control_get_stats(gauge->socket, &answer, &ignored) != STATUS_OK)
        return;
    const Wire__MemoryStats *memory = find_memory(answer->stats, pid, name);
    if (memory) {
        /* The daemon's own peak is exact, but it is ours only if it has risen since we looked. */
        const bool has_risen = strcasecmp(gauge->memory, memory->name) == 0 &&
                               memory->peak_reserved > gauge->lifetime_peak;
        gauge->recent_peak = has_risen ? memory->peak_reserved : memory->reserved;
        gauge->capacity = memory->capacity;
        gauge->reserved = memory->reserved;
        gauge->lifetime_peak = memory->peak_reserved;
        snprintf(gauge->memory, sizeof gauge->memory, "%s", memory->name);
    }
    wire_message_free(answer);
}

void gauge_start(struct gauge *gauge, const char *socket, pid_t pid,
                 const struct player_totals *totals) {
    *gauge = (struct gauge){.socket = socket};
    read_daemon(gauge, pid, totals->memory);
}

void gauge_follow(struct gauge *gauge, pid_t pid, const struct player_totals *before,
                  const struct player_totals *after) {
    gauge->recent_peak = gauge->reserved;
    if (after->used_local_memory || gauge->is_local)
        *gauge = (struct gauge){.is_local = true};
    else if (after->leases != before->leases || after->now.leased != before->now.leased)
        read_daemon(gauge, pid, after->memory);
    gauge->peak = max_u64(gauge->peak, gauge->recent_peak);
}
