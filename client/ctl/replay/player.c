#include "client/ctl/replay/player.h"

#include <errno.h>
#include <gpucache.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/gpu.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/memory_name.h"

enum { BATCH_OPERATIONS = 1024, NO_DEVICE = -1 }; /* a batch runs between two looks at the clock */

/* A real thread. Lane 0 is the caller's. Exactly one lane holds the baton at any time, and only
 * that one touches the player; the others sleep on their semaphores. */
struct lane {
    struct player *player;
    pthread_t thread;
    sem_t baton;
};

struct player {
    const struct trace *trace;
    gpucache_pool *pool;
    int device;
    void **blocks;            /* by slot */
    gpucache_stream *streams; /* all NULL on host memory */
    struct lane lanes[PLAYER_THREADS_MAX];
    unsigned lane_count;
    bool closing, is_plotted;

    size_t next, end;
    struct progress *progress;
    int result; /* the first failure, with its words in `error` */
    struct error error;
    struct player_totals totals;
};

static struct lane *lane_of(struct player *player, const struct trace_operation *operation) {
    return &player->lanes[operation->thread % PLAYER_THREADS_MAX];
}

static void lane_wait(struct lane *lane) {
    while (sem_wait(&lane->baton) < 0 && errno == EINTR)
        continue;
}

static void run_batch(struct lane *lane) {
    struct player *player = lane->player;
    const struct trace_operation *first = player->trace->operations + player->next;
    const struct trace_operation *end =
        first + min_u64(player->end - player->next, BATCH_OPERATIONS);
    const struct trace_operation *operation = first;
    int r = 0;

    const uint64_t start_ns = clock_ns();
    for (; operation < end && lane_of(player, operation) == lane; operation++) {
        void **block = &player->blocks[operation->slot];
        gpucache_stream stream = player->streams[operation->stream];
        if (operation->is_free) {
            r = gpucache_pool_free(player->pool, *block, stream);
            *block = NULL;
        } else {
            r = gpucache_pool_alloc(player->pool, block, operation->size, stream);
        }
        if (r < 0)
            break;
    }
    player->totals.elapsed_ns += clock_ns() - start_ns;

    const size_t done = (size_t)(operation - first);
    player->next += done;
    player->totals.operations += done;
    progress_advance(player->progress, done);
    if (r < 0)
        player->result = error_set(&player->error, r, "line %u: cannot %s %s: %s", operation->line,
                                   operation->is_free ? "free" : "allocate", BYTES(operation->size),
                                   library_error());
}

static bool has_work(const struct player *player) {
    return player->next < player->end && player->result == 0;
}

/* Runs the lane's next operations. Returns the lane that gets the baton: lane 0 at the end. */
static struct lane *lane_run(struct lane *lane) {
    struct player *player = lane->player;
    while (has_work(player)) {
        struct lane *owner = lane_of(player, &player->trace->operations[player->next]);
        if (owner != lane)
            return owner;
        run_batch(lane);
    }
    return &player->lanes[0];
}

static void *lane_main(void *context) {
    struct lane *lane = context;
    struct player *player = lane->player;
    lane_wait(lane);
    if (!player->closing && player->device != NO_DEVICE)
        player->result = gpu_select(player->device, &player->error);
    for (; !player->closing; lane_wait(lane))
        sem_post(&lane_run(lane)->baton);
    return NULL;
}

int player_run(struct player *player, size_t begin, size_t end, struct progress *progress,
               struct error *error) {
    player->next = begin;
    player->end = end;
    player->progress = progress;
    player->result = 0;
    if (player->is_plotted) {
        player->totals = player_totals(player);
        gpucache_pool_reset_peaks(player->pool);
    }
    struct lane *own = &player->lanes[0];
    for (struct lane *next; (next = lane_run(own)) != own; lane_wait(own))
        sem_post(&next->baton);
    if (player->result < 0)
        *error = player->error;
    return status_of(player->result);
}

int player_rewind(struct player *player, struct error *error) {
    for (uint32_t slot = 0; slot < player->trace->slot_count; slot++) {
        const int r =
            gpucache_pool_free(player->pool, player->blocks[slot], GPUCACHE_STREAM_OF_ALLOC);
        player->blocks[slot] = NULL;
        if (r < 0)
            return library_result(r, error);
    }
    return STATUS_OK;
}

static int open_pool(struct player *player, const struct arguments *arguments, bool needs_daemon,
                     struct error *error) {
    const char *usual = !arguments->memory && gpu_is_present() ? "cuda:0" : "host";
    const char *memory = arguments->memory ? arguments->memory : usual;
    const struct memory_name named = memory_name_parse(memory);
    if (named.kind == NAMED_CUDA && named.device < 0)
        memory = "cuda:0";
    snprintf(player->totals.memory, sizeof player->totals.memory, "%s", memory);

    /* A replay that fails closes its pool with blocks live, and they are no leak. */
    char *options;
    if (library_use_socket(arguments->socket, error) ||
        asprintf(&options, "leak_report=off,%s%s", needs_daemon ? "daemon=require," : "",
                 arguments->options ? arguments->options : "") < 0)
        return error_set(error, STATUS_FAILED, "no host memory for the pool's options");
    const int r = gpucache_pool_open(&player->pool, memory, options);
    free(options);
    if (r < 0)
        return library_result(r, error);

    if (named.kind != NAMED_HOST)
        player->device = named.device < 0 ? 0 : named.device;
    return STATUS_OK;
}

static int open_streams(struct player *player, struct error *error) {
    int r = gpu_select(player->device, error);
    gpucache_stream_attach(NULL);
    for (uint32_t i = 1; r == 0 && i < player->trace->stream_count; i++) {
        r = gpu_stream_create(&player->streams[i], error);
        if (r < 0)
            break;
        r = gpucache_stream_attach(player->streams[i]);
        if (r < 0)
            error_set(error, r, "%s", library_error());
    }
    return status_of(r);
}

static int start_lanes(struct player *player, struct error *error) {
    while (player->lane_count < min_u64(player->trace->thread_count, PLAYER_THREADS_MAX)) {
        struct lane *lane = &player->lanes[player->lane_count];
        lane->player = player;
        sem_init(&lane->baton, 0, 0);
        const int r = player->lane_count ? pthread_create(&lane->thread, NULL, lane_main, lane) : 0;
        if (r != 0)
            return error_set(error, STATUS_FAILED, "cannot start a thread: %s", strerror(r));
        player->lane_count++;
    }
    return STATUS_OK;
}

int player_open(struct player **playerp, const struct trace *trace,
                const struct arguments *arguments, bool needs_daemon, struct error *error) {
    struct player *player = calloc(1, sizeof *player);
    if (!player)
        return error_set(error, STATUS_FAILED, "no host memory for the replay");
    player->trace = trace;
    player->device = NO_DEVICE;
    player->is_plotted = arguments->plot != NULL;
    player->blocks = calloc(trace->slot_count, sizeof *player->blocks);
    player->streams = calloc(trace->stream_count, sizeof *player->streams);

    int status = STATUS_FAILED;
    if (player->blocks && player->streams)
        status = open_pool(player, arguments, needs_daemon, error);
    else
        error_set(error, status, "no host memory for the replay");
    if (status == STATUS_OK && player->device != NO_DEVICE)
        status = open_streams(player, error);
    if (status == STATUS_OK)
        status = start_lanes(player, error);
    if (status == STATUS_OK)
        *playerp = player;
    else
        player_close(player);
    return status;
}

void player_close(struct player *player) {
    player->closing = true;
    for (unsigned i = 1; i < player->lane_count; i++) {
        sem_post(&player->lanes[i].baton);
        pthread_join(player->lanes[i].thread, NULL);
    }
    for (unsigned i = 0; i < player->lane_count; i++)
        sem_destroy(&player->lanes[i].baton);
    gpucache_pool_close(player->pool);
    for (uint32_t i = 1; player->streams && i < player->trace->stream_count; i++) {
        if (player->streams[i]) {
            gpucache_stream_detach(player->streams[i]);
            gpu_stream_destroy(player->streams[i]);
        }
    }
    free(player->streams);
    free(player->blocks);
    free(player);
}

struct player_totals player_totals(const struct player *player) {
    struct gpucache_stats stats = {.size = sizeof stats};
    gpucache_pool_stats(player->pool, &stats);
    struct player_totals totals = player->totals;
    totals.leases = stats.leases;
    totals.peak_leased = max_u64(totals.peak_leased, stats.peak_leased);
    totals.failure = player->result;
    totals.now = (struct use){stats.requested, stats.leased};
    totals.recent_peak = (struct use){stats.peak_requested, stats.peak_leased};
    totals.used_local_memory = stats.local > 0;
    return totals;
}

double player_ns_per_operation(const struct player_totals *totals) {
    return (double)totals->elapsed_ns / (double)max_u64(totals->operations, 1);
}

json_t *json_with_totals(json_t *object, const struct player_totals *totals) {
    object = json_with(object, "memory", json_from_text(totals->memory));
    object = json_with(object, "local", json_boolean(totals->used_local_memory));
    object = json_with_count(object, "peak_leased", totals->peak_leased);
    object = json_with_count(object, "leases", totals->leases);
    return json_with(object, "ns_per_operation", json_real(player_ns_per_operation(totals)));
}
