/* The driver's extras, for a program that links only the runtime. */
#include "runtime.h"
#include "tests/cudasim/cudasim.h"

static const struct cudasim *extras(void) {
    static _Atomic(const struct cudasim *) found;
    if (!found)
        found = runtime_find_symbol("cudasim_extras");
    return found;
}

static uint64_t calls(const char *function) {
    return extras()->calls(function);
}

static uint64_t thread_calls(const char *function) {
    return extras()->thread_calls(function);
}

static uint64_t node_calls(const char *function) {
    return extras()->node_calls(function);
}

static uint64_t bytes_in_use(int device) {
    return extras()->bytes_in_use(device);
}

static uint64_t violations(void) {
    return extras()->violations();
}

static unsigned leaks(struct cudasim_leaks *out) {
    return extras()->leaks(out);
}

static void fail(const char *function, unsigned nth, int error, bool onwards) {
    extras()->fail(function, nth, error, onwards);
}

static void stall(const char *function, int ms) {
    extras()->stall(function, ms);
}

static unsigned contexts(int device) {
    return extras()->contexts(device);
}

static bool has_context(int device, pid_t pid) {
    return extras()->has_context(device, pid);
}

static bool is_mps_client(pid_t pid) {
    return extras()->is_mps_client(pid);
}

static void spoil_digests(void) {
    extras()->spoil_digests();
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
    .spoil_digests = spoil_digests,
};
