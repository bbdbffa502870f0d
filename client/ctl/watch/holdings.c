#include "client/ctl/watch/holdings.h"

#include <stdlib.h>
#include <string.h>

static int compare_numbers(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static int by_holder(const void *left, const void *right) {
    const struct holding *a = left, *b = right;
    int order = strcmp(a->memory, b->memory);
    order = order ? order : compare_numbers(a->uid, b->uid);
    order = order ? order : compare_numbers(a->pid, b->pid);
    return order ? order : strcmp(a->name, b->name);
}

static int largest_first(const void *left, const void *right) {
    const struct holding *a = left, *b = right;
    return a->held != b->held ? compare_numbers(b->held, a->held) : by_holder(a, b);
}

/* A process is several clients if it has several copies of the library. */
struct holding *holdings_of(const Wire__Stats *stats, enum grouping grouping, size_t *count) {
    struct holding *all = calloc(stats->n_clients + 1, sizeof *all);
    *count = 0;
    if (!all || grouping == BY_NOTHING)
        return all;
    for (size_t i = 0; i < stats->n_clients; i++) {
        const Wire__ClientStats *client = stats->clients[i];
        all[i] = (struct holding){.memory = client->memory,
                                  .name = grouping == BY_CLIENT ? client->name : "",
                                  .uid = client->uid,
                                  .pid = grouping == BY_CLIENT ? client->pid : 0,
                                  .held = client->leased + client->pending + client->orphaned,
                                  .live = client->live,
                                  .idle = client->idle,
                                  .clients = 1};
    }
    qsort(all, stats->n_clients, sizeof *all, by_holder);
    for (const struct holding *one = all; one < all + stats->n_clients; one++) {
        if (*count == 0 || by_holder(&all[*count - 1], one) != 0) {
            all[(*count)++] = *one;
            continue;
        }
        struct holding *sum = &all[*count - 1];
        sum->held += one->held;
        sum->live += one->live;
        sum->idle += one->idle;
        sum->clients++;
    }
    qsort(all, *count, sizeof *all, largest_first);
    return all;
}
