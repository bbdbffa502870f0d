/* The functions behind cudasim.h. */
#include "context.h"
#include "event.h"
#include "faults.h"
#include "graph.h"
#include "region.h"
#include "stream.h"
#include "tests/cudasim/cudasim.h"
#include "twins.h"
#include "vmm.h"
#include "vram.h"

static void enter(void) {
    pthread_mutex_lock(&sim_lock);
    sim_start();
}

static uint64_t leave(uint64_t result) {
    pthread_mutex_unlock(&sim_lock);
    return result;
}

static uint64_t calls(const char *function) {
    enter();
    return leave(api_calls(function_named(function)));
}

static uint64_t thread_calls(const char *function) {
    enter();
    return leave(api_thread_calls(function_named(function)));
}

static uint64_t node_calls(const char *function) {
    enter();
    return leave(*node_counter(function_named(function)));
}

static uint64_t bytes_in_use(int device) {
    enter();
    return leave(vram_used(device));
}

static uint64_t violations(void) {
    enter();
    return leave(node_violations());
}

static unsigned leaks(struct cudasim_leaks *out) {
    enter();
    struct cudasim_leaks found = {.streams = streams_alive(),
                                  .events = events_alive(),
                                  .graphs = graphs_alive(),
                                  .handles = vmm_handles_alive(),
                                  .reservations = vmm_reservations_alive()};
    unsigned regions = 0;
    for (; region_at(regions); regions++) {
        found.imports += region_at(regions)->kind == REGION_IMPORT;
        found.mappings += region_at(regions)->kind == REGION_MAPPING;
        found.registrations += region_at(regions)->kind == REGION_REGISTERED;
    }
    found.allocations = regions - found.imports - found.registrations - found.mappings;
    if (out)
        *out = found;
    return (unsigned)leave(regions + found.streams + found.events + found.graphs + found.handles +
                           found.reservations);
}

static void fail(const char *function, unsigned nth, int error, bool onwards) {
    enter();
    faults_set_error(function_named(function), nth, (cudaError_t)error, onwards);
    leave(0);
}

static void stall(const char *function, int ms) {
    enter();
    faults_set_stall(function_named(function), ms);
    leave(0);
}

static unsigned contexts(int device) {
    enter();
    return (unsigned)leave(context_count(device, CONTEXT_ANY_PID));
}

static bool has_context(int device, pid_t pid) {
    enter();
    return leave(context_count(device, pid));
}

static bool is_mps_client(pid_t pid) {
    enter();
    return leave(context_is_mps_client(pid));
}

const struct cudasim cudasim_extras = {
    .calls = calls,
    .node_calls = node_calls,
    .bytes_in_use = bytes_in_use,
    .violations = violations,
    .leaks = leaks,
    .fail = fail,
    .stall = stall,
    .contexts = contexts,
    .has_context = has_context,
    .is_mps_client = is_mps_client,
    .thread_calls = thread_calls,
    .spoil_digests = twin_spoil_digests,
};
