#include "client/src/api/shim_swap.h"

#include <errno.h>
#include <string.h>

#include "client/src/api/call.h"
#include "client/src/remote/activity.h"
#include "client/src/runtime/tab.h"
#include "client/src/swap/swap.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"

enum { CUDA_UNKNOWN = 999, TELL_AFTER_MS = 10000, RETRY_US = 20000 };

static const struct gate_calls *_Atomic gate;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for setting these two */
static struct swap_set *_Atomic set;
static const char *_Atomic held_for;

static void start(const struct gate_calls *calls) {
    gate = calls;
    activity_set_watcher(calls->on_tick);
}

bool shim_has_gate(void) {
    return gate;
}

static void note_activity(void) {
    API_CALL(call);
    activity_note();
}

/* ---- The set ---- */

static void pause_gate(void *owner, uint64_t idle_ms, uint64_t drain_ms, struct error *why_not) {
    (void)owner;
    gate->pause(idle_ms, drain_ms, why_not);
}

static int open_set(struct error *error) {
    static const struct swap_front front = {.pause = pause_gate};
    const struct options options = shim_options();
    struct swap_set *opened = NULL;
    pthread_mutex_lock(&lock);
    const int r = set ? 0 : swap_set_open(&opened, &front, NULL, &options, error);
    if (opened && held_for)
        swap_set_hold(opened, held_for);
    if (opened)
        set = opened;
    pthread_mutex_unlock(&lock);
    return r;
}

static void hold(const char *reason) {
    API_CALL(call);
    pthread_mutex_lock(&lock);
    if (!held_for && set)
        swap_set_hold(set, reason);
    if (!held_for)
        held_for = reason;
    pthread_mutex_unlock(&lock);
}

static void quiet(void) {
    if (set)
        swap_set_quiet(set);
}

static bool is_quiet(void) {
    return set && swap_set_is_quiet(set);
}

/* The program knows nothing of the wait, so it is not asked whether to stop. */
static int wake_within(uint64_t wait_ms, struct error *error) {
    struct deadline deadline = deadline_start(wait_ms);
    deadline.next_poll_ms = TIME_NEVER;
    swap_begin_wait();
    const int r = set ? swap_wake(set, &deadline, error) : 0;
    swap_end_wait();
    return r;
}

static int wake(bool must) {
    API_CALL_NAMED(call, "wake");
    const uint64_t tell_ms = clock_ms() + TELL_AFTER_MS;
    bool has_told = false;
    int r = wake_within(must ? TELL_AFTER_MS : shim_options().wait_ms, &call.error);
    while (must && r < 0 && r != -EIO) {
        if (!has_told && clock_ms() >= tell_ms) {
            log_warning("this process waits for room to wake in: %s", call.error.text);
            has_told = true;
        }
        sleep_us(RETRY_US);
        r = wake_within(TELL_AFTER_MS, &call.error);
    }
    return api_result(&call, r) == 0 ? 0 : r == -EIO ? CUDA_UNKNOWN : GPU_OUT_OF_MEMORY;
}

static void sleep_all(void) {
    API_CALL(call);
    for (int device = 0; device < GPU_DEVICES_MAX; device++)
        if (tab_memory(device))
            swap_sleep(tab_memory(device), BYTES_MAX, &call.error);
}

/* ---- Pieces ---- */

static int create(int device, uint64_t size, const void *properties, bool only_if_spare,
                  struct piece **piece) {
    API_CALL_NAMED(call, "allocation");
    struct gpu_properties given;
    const struct options options = shim_options();
    struct deadline deadline = only_if_spare ? deadline_start(0) : deadline_of_allocation(&options);
    struct piece_request request = {
        .size = size, .deadline = &deadline, .only_if_spare = only_if_spare};
    if (properties)
        request.properties = memcpy(&given, properties, sizeof given);
    int r = shim_open_tab(device, &request.memory, &call.error);
    if (r == 0 && (r = open_set(&call.error)) == 0)
        r = piece_create(set, &request, piece, &call.error);
    return api_result(&call, r) == 0 ? 0 : request.status ? request.status : GPU_OUT_OF_MEMORY;
}

static int map(struct piece *piece, uint64_t address, uint64_t size) {
    return piece_map(piece, (void *)address, size);
}

static int set_access(struct piece *piece, uint64_t address, uint64_t devices, uint64_t readers,
                      uint64_t writers) {
    return piece_set_access(piece, (void *)address, devices, (struct gpu_access){readers, writers});
}

static int unmap(struct piece *piece, uint64_t address) {
    return piece_unmap(piece, (void *)address);
}

/* The caller of these two is inside the gate, so the set is not quiet. */
static void pin(struct piece *piece, const char *reason) {
    piece_pin(piece, reason);
}

static void pin_range(uint64_t address, uint64_t size, const char *reason) {
    swap_pin_range((const void *)address, size, reason);
}

const struct shim_swap shim_swap = {
    .start = start,
    .note_activity = note_activity,
    .quiet = quiet,
    .is_quiet = is_quiet,
    .wake = wake,
    .hold = hold,
    .sleep = sleep_all,
    .stop_moves = swap_stop_moves,
    .resume_moves = swap_resume_moves,
    .piece_size_for = piece_size_for,
    .create = create,
    .free = piece_abandon,
    .map = map,
    .set_access = set_access,
    .unmap = unmap,
    .handle = piece_handle,
    .pin = pin,
    .pin_range = pin_range,
};
