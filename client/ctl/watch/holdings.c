#include "client/ctl/watch/holdings.h"

#include <stdlib.h>
#include <string.h>

#include "common/accounts.h"
#include "common/bytes.h"
#include "common/macros.h"

static const char *const grouping_names[] = {
    [BY_NOTHING] = "", [BY_CLIENT] = "client", [BY_USER] = "user", [BY_CGROUP] = "cgroup"};

enum grouping grouping_named(const char *name) {
    for (enum grouping grouping = 0; grouping < LENGTH(grouping_names); grouping++)
        if (strcmp(grouping_names[grouping], name) == 0)
            return grouping;
    return BY_NOTHING;
}

const char *grouping_name(enum grouping grouping) {
    return grouping_names[grouping];
}

/* Each look-up may be a call over the network, and a few users have most rows. */
const char *holder_user(uint32_t uid) {
    static _Thread_local struct {
        uint32_t uid;
        struct clean_text name;
    } known[61];
    if (uid == UID_NOT_KNOWN)
        return "?";
    const size_t i = uid % LENGTH(known);
    if (known[i].uid != uid || !*known[i].name.text) {
        known[i].uid = uid;
        known[i].name = user_name(uid);
    }
    return known[i].name.text;
}

static int by_holder(const void *left, const void *right) {
    const struct holding *a = left, *b = right;
    int order = strcmp(a->memory, b->memory);
    order = order ? order : COMPARE(a->uid, b->uid);
    order = order ? order : COMPARE(a->pid, b->pid);
    order = order ? order : COMPARE(a->kind, b->kind);
    order = order ? order : strcmp(a->cgroup, b->cgroup);
    return order ? order : strcmp(a->name, b->name);
}

int holdings_compare_sizes(const struct holding *a, const struct holding *b) {
    const int order = COMPARE(holding_bytes(b), holding_bytes(a));
    return order ? order : by_holder(a, b);
}

static int largest_first(const void *left, const void *right) {
    return holdings_compare_sizes(left, right);
}

/* ---- One by one ---- */

static struct holding of_client(const Wire__ClientStats *client) {
    return (struct holding){.memory = client->memory,
                            .name = client->name,
                            .cgroup = client->cgroup,
                            .uid = client->uid,
                            .pid = client->pid,
                            .held = client_held(client),
                            .live = client->live,
                            .idle = client->idle,
                            .published = client->published,
                            .asleep = client->asleep,
                            .clients = 1,
                            .idle_ms = client->idle_ms,
                            .priority = client->priority,
                            .client = client};
}

static struct holding of_buffer(const Wire__BufferStats *buffer) {
    return (struct holding){.memory = buffer->memory,
                            .name = buffer->name,
                            .cgroup = buffer->cgroup,
                            .uid = buffer->uid,
                            .kind = HOLDER_BUFFER,
                            .held = buffer->bytes,
                            .published = buffer->bytes,
                            .buffer = buffer};
}

static struct holding of_outsider(const Wire__OutsiderStats *outsider) {
    return (struct holding){.memory = outsider->memory,
                            .name = outsider->name,
                            .cgroup = "",
                            .uid = outsider->uid,
                            .pid = outsider->pid,
                            .kind = HOLDER_OUTSIDER,
                            .outside = outsider->bytes};
}

static void give_ranks(const Wire__Stats *stats, struct holding *all, size_t count) {
    for (size_t position = 0; position < stats->n_memories; position++) {
        size_t rank = 0;
        for (struct holding *one = all; one < all + count; one++) {
            if (strcmp(one->memory, stats->memories[position]->name) == 0) {
                one->position = position;
                one->rank = rank++;
            }
        }
    }
}

struct holding *holdings_list(const Wire__Stats *stats, size_t *count) {
    struct holding *all =
        calloc(stats->n_clients + stats->n_buffers + stats->n_outsiders + 1, sizeof *all);
    *count = 0;
    if (!all)
        return NULL;
    for (size_t i = 0; i < stats->n_clients; i++)
        all[(*count)++] = of_client(stats->clients[i]);
    for (size_t i = 0; i < stats->n_buffers; i++)
        if (!stats->buffers[i]->has_maker)
            all[(*count)++] = of_buffer(stats->buffers[i]);
    for (size_t i = 0; i < stats->n_outsiders; i++)
        all[(*count)++] = of_outsider(stats->outsiders[i]);
    qsort(all, *count, sizeof *all, largest_first);
    give_ranks(stats, all, *count);
    return all;
}

/* ---- Added up ---- */

static void keep_only_group(struct holding *one, enum grouping grouping) {
    if (grouping != BY_CGROUP)
        one->cgroup = "";
    else
        one->uid = 0;
    if (grouping != BY_CLIENT) {
        one->name = "";
        one->pid = 0;
        one->kind = HOLDER_CLIENT;
    }
}

static void add(struct holding *sum, const struct holding *one) {
    sum->held += one->held;
    sum->live += one->live;
    sum->idle += one->idle;
    sum->published += one->published;
    sum->outside += one->outside;
    sum->asleep += one->asleep;
    sum->clients += one->clients;
    sum->idle_ms = min_u64(sum->idle_ms, one->idle_ms);
}

/* A process is several clients if it has several copies of the library. */
struct holding *holdings_of(const Wire__Stats *stats, enum grouping grouping, size_t *count) {
    size_t total;
    struct holding *all = holdings_list(stats, &total);
    *count = 0;
    if (!all || grouping == BY_NOTHING)
        return all;
    for (size_t i = 0; i < total; i++)
        keep_only_group(&all[i], grouping);
    qsort(all, total, sizeof *all, by_holder);
    for (const struct holding *one = all; one < all + total; one++) {
        if (*count > 0 && by_holder(&all[*count - 1], one) == 0)
            add(&all[*count - 1], one);
        else
            all[(*count)++] = *one;
    }
    qsort(all, *count, sizeof *all, largest_first);
    return all;
}
