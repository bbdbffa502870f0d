/* gpucachectl stats. Names come last in their rows, where any width is harmless. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/command.h"
#include "client/ctl/control.h"
#include "client/ctl/json_output.h"
#include "client/ctl/terminal.h"
#include "common/accounts.h"
#include "common/bytes.h"
#include "common/text.h"

enum { MEMORY_CELLS = 30, CLIENT_CELLS = 10 };

static void print_daemon(const Wire__Stats *stats) {
    printf("gpucached %s, pid %u, up %s\n", CLEAN(stats->version), stats->pid,
           duration_format(stats->uptime_ms).text);
    if (*stats->no_gpu_reason)
        printf("No GPU: %s\n", CLEAN(stats->no_gpu_reason));
}

static void print_share(enum shade shade, const char *name, uint64_t bytes) {
    fputs("  ", stdout);
    bar_print_cells(stdout, shade, 1);
    printf(" %s %s", name, BYTES(bytes));
}

static void print_unless_zero(const char *name, uint64_t bytes, const char *meaning) {
    if (bytes > 0)
        printf("  %s %s: %s\n", name, BYTES(bytes), meaning);
}

static void print_memory(const Wire__MemoryStats *memory) {
    printf("\n%s%s%s", style(stdout, STYLE_BOLD), CLEAN(memory->name), style(stdout, STYLE_PLAIN));
    if (*memory->device)
        printf("  %s", CLEAN(memory->device));
    printf("  (%s)\n  ", CLEAN(memory->backend));

    /* Live blocks may be in segments from an earlier daemon. */
    const uint64_t held = memory->leased + memory->orphaned, live = min_u64(memory->live, held);
    const uint64_t parts[SHADE_FREE] = {
        [SHADE_LIVE] = live + memory->published,
        [SHADE_IDLE] = held - live,
        [SHADE_DAEMON] = memory->cached + memory->pending + memory->retiring,
    };
    bar_print(stdout, parts, memory->capacity, MEMORY_CELLS);
    printf("  %s of %s, peak %s\n", BYTES(memory->reserved), BYTES(memory->capacity),
           BYTES(memory->peak_reserved));

    print_share(SHADE_LIVE, "live", live);
    print_share(SHADE_IDLE, "unused", parts[SHADE_IDLE]);
    print_share(SHADE_DAEMON, "cached", memory->cached);
    print_share(SHADE_FREE, "free", excess(memory->capacity, memory->reserved + memory->orphaned));
    putchar('\n');
    print_unless_zero("pending", memory->pending, "released, but the GPU is not done with it");
    print_unless_zero("retiring", memory->retiring, "on its way back to the driver");
    if (memory->published || memory->buffers)
        printf("  published %s: %" PRIu64 " named buffer%s\n", BYTES(memory->published),
               memory->buffers, memory->buffers == 1 ? "" : "s");
    print_unless_zero("withheld", memory->withheld, "reserved for somebody, and not in use");
    print_unless_zero("orphaned", memory->orphaned, "held since before this daemon");

    printf("  leases %" PRIu64 " (%" PRIu64 " from the cache), reclaims %" PRIu64, memory->leases,
           memory->cache_hits, memory->reclaims);
    printf(", %srefused %" PRIu64 "%s",
           style(stdout, memory->refusals ? STYLE_WARNING : STYLE_PLAIN), memory->refusals,
           style(stdout, STYLE_PLAIN));
    if (memory->waiters)
        printf(", %swaiting %" PRIu64 "%s", style(stdout, STYLE_WARNING), memory->waiters,
               style(stdout, STYLE_PLAIN));
    putchar('\n');
}

static void print_client(const Wire__ClientStats *client, uint64_t largest_bytes) {
    printf("%7u %-10s %-7s %-5s %10s %10s %10s  ", client->pid, user_name(client->uid).text,
           CLEAN(client->memory), *client->transport ? CLEAN(client->transport) : "-",
           BYTES(client->leased), BYTES(client->live), BYTES(client->idle));
    const uint64_t parts[SHADE_FREE] = {
        [SHADE_LIVE] = client->live,
        [SHADE_IDLE] = excess(client->leased + client->orphaned, client->live),
    };
    bar_print(stdout, parts, largest_bytes, CLIENT_CELLS);
    printf("  %s", CLEAN(client->name));
    if (strcmp(client->state, "active") != 0)
        printf(" %s(%s)%s", style(stdout, STYLE_WARNING), CLEAN(client->state),
               style(stdout, STYLE_PLAIN));
    if (client->orphaned)
        printf(" (%s orphaned)", BYTES(client->orphaned));
    putchar('\n');
}

static void print_clients(const Wire__Stats *stats) {
    printf("%s%7s %-10s %-7s %-5s %10s %10s %10s  %-*s  %s%s\n", style(stdout, STYLE_BOLD), "PID",
           "USER", "MEMORY", "VIA", "LEASED", "LIVE", "IDLE", CLIENT_CELLS, "", "NAME",
           style(stdout, STYLE_PLAIN));
    for (size_t i = 0; i < stats->n_clients; i++)
        print_client(stats->clients[i], stats->clients[0]->leased);
}

static void print_stats(const Wire__Stats *stats) {
    print_daemon(stats);
    for (size_t i = 0; i < stats->n_memories; i++)
        print_memory(stats->memories[i]);
    putchar('\n');
    if (stats->n_clients > 0)
        print_clients(stats);
    if (stats->hidden_clients > 0)
        printf("Other users' clients, which only an administrator sees: %" PRIu64 ".\n",
               stats->hidden_clients);
    else if (stats->n_clients == 0)
        puts("No clients.");
}

static json_t *stats_to_json(const Wire__Stats *stats) {
    json_t *object = json_from_message(&stats->base);
    for (size_t i = 0; object && i < stats->n_clients; i++)
        json_object_set_new(json_array_get(json_object_get(object, "clients"), i), "user",
                            json_from_text(user_name(stats->clients[i]->uid).text));
    return object;
}

static int largest_first(const void *left, const void *right) {
    const Wire__ClientStats *a = *(Wire__ClientStats *const *)left;
    const Wire__ClientStats *b = *(Wire__ClientStats *const *)right;
    if (a->leased != b->leased)
        return a->leased > b->leased ? -1 : 1;
    if (a->pid != b->pid)
        return a->pid < b->pid ? -1 : 1;
    return strcmp(a->memory, b->memory);
}

int command_stats(const struct arguments *arguments, struct error *error) {
    Wire__Message *answer;
    int status = control_get_stats(arguments->socket, &answer, error);
    if (status != STATUS_OK)
        return status;
    Wire__Stats *stats = answer->stats;
    if (stats->n_clients > 1)
        qsort(stats->clients, stats->n_clients, sizeof *stats->clients, largest_first);
    if (arguments->json)
        status = json_print(stats_to_json(stats), error);
    else
        print_stats(stats);
    wire_message_free(answer);
    return status;
}
