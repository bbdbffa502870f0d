/* gpucachectl stats */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/control.h"
#include "client/ctl/json_output.h"
#include "client/ctl/watch/filter.h"
#include "client/ctl/watch/holdings.h"
#include "client/ctl/watch/rows.h"
#include "client/ctl/watch/shares.h"
#include "common/accounts.h"
#include "common/bytes.h"

enum { MEMORY_CELLS = 30, CLIENT_CELLS = 10 };

static const struct layout whole_width = {.columns = UINT_MAX, .has_transport = true};

/* ---- Memories ---- */

static void print_unless_zero(const char *name, uint64_t bytes, const char *meaning) {
    if (bytes > 0)
        printf("  %s %s: %s\n", name, BYTES(bytes), meaning);
}

static void print_memory(const Wire__MemoryStats *memory) {
    printf("\n%s%s%s", style(stdout, STYLE_BOLD), CLEAN(memory->name), style(stdout, STYLE_PLAIN));
    if (*memory->device)
        printf("  %s", CLEAN(memory->device));
    printf("\n  ");
    row_print_bar(stdout, memory, MEMORY_CELLS);
    printf("  %s of %s\n", BYTES(shares_of(memory).taken), BYTES(memory->capacity));
    row_print_shares(stdout, memory);
    putchar('\n');
    print_unless_zero("pending", memory->pending, "released, but the GPU is not done with it");
    print_unless_zero("retiring", memory->retiring, "on its way back to the driver");
    if (memory->published || memory->buffers)
        printf("  published %s: %" PRIu64 " named buffer%s\n", BYTES(memory->published),
               memory->buffers, memory->buffers == 1 ? "" : "s");
    print_unless_zero("withheld", memory->withheld,
                      "reserved and not in use; gpucachectl limit says for whom");
    print_unless_zero("orphaned", memory->orphaned, "held since before this daemon");
    if (memory->outside)
        printf("  outside %s: not from gpucache, of the device's %s\n", BYTES(memory->outside),
               BYTES(memory->total));
    print_unless_zero("unusable", excess(memory->unusable, memory->outside),
                      "taken by contexts, or by memories that share its budget");
    if (memory->asleep + memory->copied_out + memory->wakes > 0) {
        printf("  asleep %s: live, and in host memory; copied out %s, in %s", BYTES(memory->asleep),
               BYTES(memory->copied_out), BYTES(memory->copied_in));
        if (memory->wakes > 0)
            printf("; a wake has taken %" PRIu64 " ms on average", memory->wake_ms / memory->wakes);
        putchar('\n');
    }

    printf("  peak %s, leases %" PRIu64 " (%" PRIu64 " from the cache), reclaims %" PRIu64,
           BYTES(memory->peak_reserved), memory->leases, memory->cache_hits, memory->reclaims);
    row_print_warning_count(stdout, "refused", memory->refusals);
    row_print_warning_count(stdout, "waiting", memory->waiters);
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
    row_print_unlisted(stdout, stats);
    if (stats->n_waiters > 0) {
        putchar('\n');
        row_print_waiter_heading(stdout, whole_width);
    }
    for (size_t i = 0; i < stats->n_waiters; i++)
        row_print_waiter(stdout, stats->waiters[i], whole_width);
}

static json_t *stats_to_json(const Wire__Stats *stats) {
    static const char *const with_users[] = {"clients", "waiters", "buffers", "outsiders"};
    json_t *object = json_from_message(&stats->base);
    json_object_del(object, "more");
    for (size_t i = 0; i < LENGTH(with_users); i++)
        rows_add_users(json_object_get(object, with_users[i]));
    for (size_t i = 0; i < stats->n_memories; i++)
        json_object_set_new(json_array_get(json_object_get(object, "memories"), i), "free",
                            json_integer((json_int_t)shares_of(stats->memories[i]).free));
    return object;
}

static int no_memory(struct error *error) {
    return error_set(error, STATUS_FAILED, "no host memory for the output");
}

/* ---- By client ---- */

static int show_clients(const Wire__Stats *stats, const struct arguments *arguments,
                        struct error *error) {
    if (arguments->json)
        return json_print(stats_to_json(stats), error);
    size_t count;
    struct holding *holders = holdings_list(stats, &count);
    if (!holders)
        return no_memory(error);
    struct layout layout = whole_width;
    layout.largest_bytes = holding_bytes(holders);
    print_memories(stats);
    if (count > 0)
        row_print_holder_heading(stdout, layout);
    for (size_t i = 0; i < count; i++)
        row_print_holder(stdout, stats, &holders[i], layout);
    print_end(stats);
    free(holders);
    return STATUS_OK;
}

/* ---- By user or cgroup ---- */

static json_t *sums_to_json(const struct holding *sums, size_t count, enum grouping grouping) {
    json_t *array = json_array();
    for (const struct holding *sum = sums; sum < sums + count; sum++) {
        json_t *row = json_with(json_object(), "memory", json_from_text(sum->memory));
        row = grouping == BY_USER ? json_with_count(row, "uid", sum->uid)
                                  : json_with(row, "cgroup", json_from_text(sum->cgroup));
        row = json_with_count(json_with_count(row, "clients", sum->clients), "held", sum->held);
        row = json_with_count(json_with_count(row, "live", sum->live), "idle", sum->idle);
        row = json_with_count(json_with_count(row, "published", sum->published), "asleep",
                              sum->asleep);
        array = json_with_item(array, json_with_count(row, "outside", sum->outside));
    }
    if (grouping == BY_USER)
        rows_add_users(array);
    return array;
}

static void print_sums(const struct holding *sums, size_t count, enum grouping grouping) {
    if (count > 0)
        printf("%s%-7s %7s %9s %9s %9s %9s %9s  %*s  %s%s\n", style(stdout, STYLE_BOLD), "MEMORY",
               "CLIENTS", "HELD", "LIVE", "IDLE", "BUFFERS", "OUTSIDE", CLIENT_CELLS, "",
               grouping == BY_USER ? "USER" : "CGROUP", style(stdout, STYLE_PLAIN));
    for (const struct holding *sum = sums; sum < sums + count; sum++) {
        printf("%-7s %7" PRIu64 " %9s %9s %9s %9s %9s  ", CLEAN(sum->memory), sum->clients,
               BYTES(sum->held), BYTES(sum->live), BYTES(sum->idle), BYTES(sum->published),
               BYTES(sum->outside));
        row_print_holder_bar(stdout, sum, holding_bytes(sums), CLIENT_CELLS);
        puts(grouping == BY_USER ? holder_user(sum->uid) : *sum->cgroup ? CLEAN(sum->cgroup) : "?");
    }
}

static int show_sums(const Wire__Stats *stats, const struct arguments *arguments,
                     enum grouping grouping, struct error *error) {
    size_t count;
    struct holding *sums = holdings_of(stats, grouping, &count);
    int status = STATUS_OK;
    if (!sums) {
        status = no_memory(error);
    } else if (arguments->json) {
        status =
            json_print(json_with(stats_to_json(stats), grouping == BY_USER ? "users" : "cgroups",
                                 sums_to_json(sums, count, grouping)),
                       error);
    } else {
        print_memories(stats);
        print_sums(sums, count, grouping);
        print_end(stats);
    }
    free(sums);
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

/* Labels are of blocks, so these would be missing from the picture. */
static void print_unlabelled(const Wire__Stats *stats) {
    for (size_t i = 0; i < stats->n_buffers; i++) {
        const Wire__BufferStats *buffer = stats->buffers[i];
        printf("%s has %s of %s in the buffer \"%s\".\n", holder_user(buffer->uid),
               BYTES(buffer->bytes), CLEAN(buffer->memory), CLEAN(buffer->name));
    }
    for (size_t i = 0; i < stats->n_outsiders; i++) {
        const Wire__OutsiderStats *outsider = stats->outsiders[i];
        printf("pid %u (%s) has %s of %s outside gpucache.\n", outsider->pid, CLEAN(outsider->name),
               BYTES(outsider->bytes), CLEAN(outsider->memory));
    }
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
        print_unlabelled(stats);
        print_end(stats);
    }
    wire_message_free(answer);
    return status;
}

int command_stats(const struct arguments *arguments, struct error *error) {
    const char *by = arguments->by ? arguments->by : "client";
    const enum grouping grouping = grouping_named(by);
    if (grouping == BY_NOTHING && strcmp(by, "label") != 0)
        return error_set(error, STATUS_USAGE,
                         "--by takes client, user, cgroup or label, not \"%s\"", CLEAN(by));
    struct filter filter;
    Wire__Message *answer = NULL;
    int status = filter_read(&filter, arguments, error);
    if (status == STATUS_OK)
        status = filter_get_stats(&filter, arguments->socket, &answer, error);
    if (status == STATUS_OK)
        status = grouping == BY_NOTHING  ? show_labels(answer->stats, arguments, &filter, error)
                 : grouping == BY_CLIENT ? show_clients(answer->stats, arguments, error)
                                         : show_sums(answer->stats, arguments, grouping, error);
    wire_message_free(answer);
    return status;
}
