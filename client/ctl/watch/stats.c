/* gpucachectl stats */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/control.h"
#include "client/ctl/json_output.h"
#include "client/ctl/watch/filter.h"
#include "client/ctl/watch/holdings.h"
#include "client/ctl/watch/rows.h"
#include "common/accounts.h"
#include "common/bytes.h"

enum { MEMORY_CELLS = 30, CLIENT_CELLS = 10 };

/* ---- Memories ---- */

static void print_unless_zero(const char *name, uint64_t bytes, const char *meaning) {
    if (bytes > 0)
        printf("  %s %s: %s\n", name, BYTES(bytes), meaning);
}

static void print_memory(const Wire__MemoryStats *memory) {
    printf("\n%s%s%s", style(stdout, STYLE_BOLD), CLEAN(memory->name), style(stdout, STYLE_PLAIN));
    if (*memory->device)
        printf("  %s", CLEAN(memory->device));
    printf("  (%s)\n  ", CLEAN(memory->backend));
    bar_print(stdout, shares_of(memory).parts, memory->capacity, MEMORY_CELLS);
    printf("  %s of %s, peak %s\n", BYTES(memory->reserved), BYTES(memory->capacity),
           BYTES(memory->peak_reserved));
    row_print_shares(stdout, memory);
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
    row_print_trouble(stdout, memory);
    putchar('\n');
}

static void print_memories(const Wire__Stats *stats) {
    row_print_daemon(stdout, stats);
    putchar('\n');
    if (*stats->no_gpu_reason)
        printf("No GPU: %s\n", CLEAN(stats->no_gpu_reason));
    for (size_t i = 0; i < stats->n_memories; i++)
        print_memory(stats->memories[i]);
    putchar('\n');
}

static void print_end(const Wire__Stats *stats) {
    row_print_hidden_clients(stdout, stats);
    if (stats->n_waiters > 0) {
        putchar('\n');
        row_print_waiter_heading(stdout);
    }
    for (size_t i = 0; i < stats->n_waiters; i++)
        row_print_waiter(stdout, stats->waiters[i]);
}

static json_t *stats_to_json(const Wire__Stats *stats) {
    json_t *object = json_from_message(&stats->base);
    rows_add_users(json_object_get(object, "clients"));
    rows_add_users(json_object_get(object, "waiters"));
    return object;
}

/* ---- By client ---- */

static int show_clients(const Wire__Stats *stats, const struct arguments *arguments,
                        const struct filter *filter, struct error *error) {
    (void)filter;
    if (arguments->json)
        return json_print(stats_to_json(stats), error);
    print_memories(stats);
    if (stats->n_clients > 0)
        row_print_client_heading(stdout, COLUMNS_ALL, CLIENT_CELLS);
    for (size_t i = 0; i < stats->n_clients; i++)
        row_print_client(stdout, stats->clients[i], COLUMNS_ALL,
                         stats->clients[0]->leased + stats->clients[0]->orphaned, CLIENT_CELLS);
    print_end(stats);
    return STATUS_OK;
}

/* ---- By user ---- */

static json_t *users_to_json(const struct holding *users, size_t count) {
    json_t *array = json_array();
    for (const struct holding *user = users; user < users + count; user++) {
        json_t *row = json_with(json_object(), "memory", json_from_text(user->memory));
        row = json_with_count(json_with_count(row, "uid", user->uid), "clients", user->clients);
        row = json_with_count(json_with_count(row, "held", user->held), "live", user->live);
        array = json_with_item(array, json_with_count(row, "idle", user->idle));
    }
    rows_add_users(array);
    return array;
}

static void print_users(const struct holding *users, size_t count) {
    if (count > 0)
        printf("%s%-7s %7s %10s %10s %10s  %*s  %s%s\n", style(stdout, STYLE_BOLD), "MEMORY",
               "CLIENTS", "HELD", "LIVE", "IDLE", CLIENT_CELLS, "", "USER",
               style(stdout, STYLE_PLAIN));
    for (const struct holding *user = users; user < users + count; user++) {
        printf("%-7s %7" PRIu64 " %10s %10s %10s  ", CLEAN(user->memory), user->clients,
               BYTES(user->held), BYTES(user->live), BYTES(user->idle));
        bar_print(stdout, (const uint64_t[SHADE_FREE]){user->live, excess(user->held, user->live)},
                  users->held, CLIENT_CELLS);
        printf("  %s\n", user_name(user->uid).text);
    }
}

static int show_users(const Wire__Stats *stats, const struct arguments *arguments,
                      const struct filter *filter, struct error *error) {
    (void)filter;
    size_t count;
    struct holding *users = holdings_of(stats, BY_USER, &count);
    int status = STATUS_OK;
    if (!users) {
        status = error_set(error, STATUS_FAILED, "no host memory for the output");
    } else if (arguments->json) {
        status = json_print(json_with(stats_to_json(stats), "users", users_to_json(users, count)),
                            error);
    } else {
        print_memories(stats);
        print_users(users, count);
        print_end(stats);
    }
    free(users);
    return status;
}

/* ---- By label ---- */

static int largest_first(const void *left, const void *right) {
    const Wire__LabelStats *a = *(Wire__LabelStats *const *)left;
    const Wire__LabelStats *b = *(Wire__LabelStats *const *)right;
    if (a->live != b->live)
        return a->live > b->live ? -1 : 1;
    return a->pid != b->pid ? (a->pid < b->pid ? -1 : 1) : strcmp(a->label, b->label);
}

static void filter_labels(Wire__Labels *labels, const struct filter *filter,
                          const Wire__Stats *stats) {
    KEEP_ROWS(Wire__LabelStats, labels->labels, labels->n_labels, FILTER_PASSES(filter, row));
    if (labels->n_labels > 1)
        qsort(labels->labels, labels->n_labels, sizeof *labels->labels, largest_first);
    size_t kept = 0;
    for (size_t i = 0; i < labels->n_missing_pids; i++) {
        bool is_listed = false;
        for (size_t c = 0; c < stats->n_clients && !is_listed; c++)
            is_listed = stats->clients[c]->pid == labels->missing_pids[i];
        if (is_listed)
            labels->missing_pids[kept++] = labels->missing_pids[i];
    }
    labels->n_missing_pids = kept;
}

static void print_label(const Wire__LabelStats *label, uint64_t largest_bytes) {
    printf("%7u %-10s %-7s %10s %8" PRIu64 "  ", label->pid, user_name(label->uid).text,
           CLEAN(label->memory), BYTES(label->live), label->blocks);
    bar_print(stdout, (const uint64_t[SHADE_FREE]){label->live}, largest_bytes, CLIENT_CELLS);
    if (*label->label)
        printf("  %s: \"%s\"\n", CLEAN(label->name), CLEAN(label->label));
    else
        printf("  %s: %s\n", CLEAN(label->name), label->is_rest ? "other labels" : "no label");
}

static void print_labels(const Wire__Labels *labels) {
    if (labels->n_labels > 0)
        printf("%s%7s %-10s %-7s %10s %8s  %*s  %s%s\n", style(stdout, STYLE_BOLD), "PID", "USER",
               "MEMORY", "LIVE", "BLOCKS", CLIENT_CELLS, "", "NAME: LABEL",
               style(stdout, STYLE_PLAIN));
    for (size_t i = 0; i < labels->n_labels; i++)
        print_label(labels->labels[i], labels->labels[0]->live);
    for (size_t i = 0; i < labels->n_missing_pids; i++)
        printf("pid %u has not told its labels: it may be stopped.\n", labels->missing_pids[i]);
}

static int show_labels(const Wire__Stats *stats, const struct arguments *arguments,
                       const struct filter *filter, struct error *error) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer;
    int status = control_ask(arguments->socket, &WIRE_MESSAGE(GET_LABELS, get_labels, 1, &empty),
                             WIRE__MESSAGE__BODY_LABELS, &answer, error);
    if (status != STATUS_OK)
        return status;
    filter_labels(answer->labels, filter, stats);
    if (arguments->json) {
        json_t *object = json_from_message(&answer->labels->base);
        rows_add_users(json_object_get(object, "labels"));
        if (json_object_update_new(object, stats_to_json(stats)) < 0) {
            json_decref(object);
            object = NULL;
        }
        status = json_print(object, error);
    } else {
        print_memories(stats);
        print_labels(answer->labels);
        print_end(stats);
    }
    wire_message_free(answer);
    return status;
}

int command_stats(const struct arguments *arguments, struct error *error) {
    static const struct view {
        const char *name;
        int (*show)(const Wire__Stats *stats, const struct arguments *arguments,
                    const struct filter *filter, struct error *error);
    } views[] = {{"client", show_clients}, {"user", show_users}, {"label", show_labels}};
    const struct view *view = views;
    while (arguments->by && strcmp(arguments->by, view->name) != 0)
        if (++view == views + LENGTH(views))
            return error_set(error, STATUS_USAGE, "--by takes client, user or label, not \"%s\"",
                             CLEAN(arguments->by));
    struct filter filter;
    Wire__Message *answer = NULL;
    int status = filter_read(&filter, arguments, error);
    if (status == STATUS_OK)
        status = filter_get_stats(&filter, arguments->socket, &answer, error);
    if (status == STATUS_OK)
        status = view->show(answer->stats, arguments, &filter, error);
    wire_message_free(answer);
    return status;
}
