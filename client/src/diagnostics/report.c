#include "client/src/diagnostics/report.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/src/diagnostics/blocks.h"
#include "client/src/pool/pool.h"
#include "client/src/pool/stats.h"
#include "common/bytes.h"
#include "common/log.h"
#include "common/text.h"

enum { NEW_SIZES_MAX = 4096, LEAKS_LISTED_MAX = 100 };

struct new_size {
    struct map_entry size;
    uint64_t count;
};

void report_count_new(gpucache_pool *pool, uint64_t size) {
    pthread_mutex_lock(&pool->lock);
    pool->new_count++;
    struct new_size *entry = MAP_FIND(&pool->new_sizes, size, struct new_size, size);
    if (!entry && pool->new_sizes.count < NEW_SIZES_MAX && (entry = calloc(1, sizeof *entry)))
        map_insert(&pool->new_sizes, &entry->size, size);
    if (entry)
        entry->count++;
    pthread_mutex_unlock(&pool->lock);
}

void report_forget_news(gpucache_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    MAP_FOR_EACH (struct new_size, entry, &pool->new_sizes, size)
        free(entry);
    map_clear(&pool->new_sizes);
    pool->new_count = 0;
    pthread_mutex_unlock(&pool->lock);
}

/* The allocations of this size, or with 0 of any, that needed a new segment since the last print.
 */
static uint64_t news_of(gpucache_pool *pool, uint64_t size) {
    pthread_mutex_lock(&pool->lock);
    const struct new_size *entry = MAP_FIND(&pool->new_sizes, size, struct new_size, size);
    const uint64_t count = size == 0 ? pool->new_count : entry ? entry->count : 0;
    pthread_mutex_unlock(&pool->lock);
    return count;
}

/* ---- Lines ---- */

PRINTF_LIKE(2) static void print_line(struct printer *printer, const char *format, ...) {
    char raw[1536], line[2048];
    const int used = snprintf(raw, sizeof raw, "%.255s",
                              printer->how.prefix ? printer->how.prefix : "gpucache: ");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw + used, sizeof raw - (size_t)used, format, arguments);
    va_end(arguments);
    text_clean(line, sizeof line, raw);
    const size_t length = strlen(line) + 1;
    line[length - 1] = '\n';
    const int r = printer->out ? fwrite_quietly(printer->out, line, length)
                               : write_quietly(STDERR_FILENO, line, length);
    printer->failure = printer->failure ? printer->failure : -r;
}

struct amount_text {
    char text[96];
};

static struct amount_text in_unit(const struct printer *printer, uint64_t bytes) {
    const struct gpucache_print *how = &printer->how;
    struct amount_text amount;
    if (how->unit_bytes)
        snprintf(amount.text, sizeof amount.text, "%.2f %.63s",
                 (double)bytes / (double)how->unit_bytes,
                 how->unit_name ? how->unit_name : "units");
    else
        snprintf(amount.text, sizeof amount.text, "%s", BYTES(bytes));
    return amount;
}
#define AMOUNT(bytes) (in_unit(printer, bytes).text)

static struct amount_text counted(uint64_t count, const char *noun) {
    struct amount_text amount;
    snprintf(amount.text, sizeof amount.text, "%" PRIu64 " %s%s", count, noun,
             count == 1 ? "" : "s");
    return amount;
}
#define COUNT(count, noun) (counted(count, noun).text)

/* ---- Reports ---- */

int print_blocks(struct printer *printer, bool as_leaks, struct error *error) {
    struct block_copies live = {0};
    const int r = blocks_copy(printer->pool, false, &live, error);
    uint64_t bytes = 0;
    for (size_t i = 0; i < live.count; i++)
        bytes += live.items[i].requested;
    if (r == 0 && (live.count > 0 || !as_leaks))
        print_line(printer, "%s: %s%s, %s in all", printer->pool->name,
                   as_leaks ? "leak: closed with " : "live: ", COUNT(live.count, "block"),
                   AMOUNT(bytes));
    const size_t listed = as_leaks ? min_u64(live.count, LEAKS_LISTED_MAX) : live.count;
    for (const struct block_copy *block = live.items; block && block < live.items + listed; block++)
        print_line(printer, "  %p %12" PRIu64 " bytes  %s", block->ptr, block->requested,
                   block->label && *block->label ? block->label : "(no label)");
    if (listed < live.count)
        print_line(printer, "  and %zu more; gpucache_pool_print_blocks() lists all",
                   live.count - listed);
    blocks_clear(&live);
    return r;
}

static int by_size(const void *a, const void *b) {
    const uint64_t x = ((const struct block_copy *)a)->size,
                   y = ((const struct block_copy *)b)->size;
    return (x > y) - (x < y);
}

static int print_sizes(struct printer *printer, struct error *error) {
    struct block_copies all = {0};
    const int r = blocks_copy(printer->pool, true, &all, error);
    if (all.count > 1)
        qsort(all.items, all.count, sizeof *all.items, by_size);
    for (size_t first = 0, end = 0; first < all.count; first = end) {
        const uint64_t size = all.items[first].size;
        size_t live = 0;
        for (; end < all.count && all.items[end].size == size; end++)
            live += all.items[end].is_live;
        print_line(printer, "  %12" PRIu64 " bytes (%s): %zu live, %zu free, +%" PRIu64 " new",
                   size, AMOUNT(size), live, end - first - live, news_of(printer->pool, size));
    }
    blocks_clear(&all);
    return r;
}

int print_stats(struct printer *printer, struct error *error) {
    gpucache_pool *pool = printer->pool;
    struct gpucache_stats s;
    stats_of_pool(pool, &s);
    print_line(printer, "%s: %s live in %s, %s free, %s leased in %s, +%" PRIu64 " new", pool->name,
               AMOUNT(s.live), COUNT(s.blocks, "block"), AMOUNT(s.free), AMOUNT(s.leased),
               COUNT(s.segments, "segment"), news_of(pool, 0));
    if (printer->how.verbosity >= 1) {
        print_line(printer, "  requested %s, idle %s, capacity %s", AMOUNT(s.requested),
                   AMOUNT(s.idle), AMOUNT(s.capacity));
        print_line(printer, "  high-water mark %s live, %s requested, %s leased",
                   AMOUNT(s.peak_live), AMOUNT(s.peak_requested), AMOUNT(s.peak_leased));
        print_line(printer, "  space efficiency %.1f%% now, %.1f%% at the high-water mark",
                   100 * s.efficiency, 100 * s.efficiency_at_peak);
        print_line(printer, "  %s, %s, %s", COUNT(s.allocations, "allocation"),
                   COUNT(s.frees, "free"), COUNT(s.leases, "lease"));
        if (s.allocate_ns + s.free_ns > 0)
            print_line(printer, "  %.3f ms allocating, %.3f ms freeing",
                       (double)s.allocate_ns / 1e6, (double)s.free_ns / 1e6);
    }
    int r = printer->how.verbosity >= 2 ? print_sizes(printer, error) : 0;
    if (r == 0 && printer->how.verbosity >= 3)
        r = print_blocks(printer, false, error);
    report_forget_news(pool);
    return r;
}

void print_settings(struct printer *printer) {
    gpucache_pool *pool = printer->pool;
    pthread_mutex_lock(&pool->lock);
    const struct options options = pool->options;
    pthread_mutex_unlock(&pool->lock);
    print_line(printer, "%s: settings", pool->name);
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++) {
        char value[OPTION_TEXT_BYTES];
        option_format(&options, spec, value, sizeof value);
        if (spec->scopes & SCOPE_POOL)
            print_line(printer, "  %s=%s", spec->name, value);
    }
    print_line(printer, "  limit on idle segments: %s",
               pool->idle_limit == UINT64_MAX ? "none" : BYTES(pool->idle_limit));
    for (unsigned i = 0; i < pool->sizing.bin_count; i++)
        print_line(printer, "  bin %2" PRIu64 ": %14" PRIu64 " bytes (%s)", options.min_bin + i,
                   pool->sizing.bins[i], BYTES(pool->sizing.bins[i]));
}

void report_at_end(gpucache_pool *pool, bool is_closing) {
    struct printer printer = {.pool = pool, .how.verbosity = 1};
    struct error ignored;
    if (pool->options.stats_at_close)
        print_stats(&printer, &ignored);
    if (is_closing && pool->options.leak_report)
        print_blocks(&printer, true, &ignored);
}
