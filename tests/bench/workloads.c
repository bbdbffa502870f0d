/* The workloads. All are seeded, so every allocator gets the same operations. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/replay/rmm_log.h"
#include "common/bytes.h"
#include "tests/bench/worker.h"

enum { EVENT_STREAMS = 4, EVENT_MODULES = 24, MESH_FIELDS = 4 };

static double random_fraction(struct script *script) {
    script->random = script->random * 6364136223846793005U + 1442695040888963407U;
    return (double)(script->random >> 11) * 0x1p-53;
}

static uint32_t random_below(struct script *script, uint32_t limit) {
    return (uint32_t)(random_fraction(script) * limit);
}

static uint64_t log_uniform(struct script *script, uint64_t least, uint64_t most) {
    return (uint64_t)((double)least * pow((double)most / (double)least, random_fraction(script)));
}

static void append(struct script *script, struct trace_operation operation) {
    struct trace *trace = &script->trace;
    if (trace->count >= script->capacity) {
        script->capacity = 2 * trace->count + 1024;
        trace->operations = realloc(trace->operations, script->capacity * sizeof operation);
        if (!trace->operations)
            fail("no host memory for the workload");
    }
    trace->operations[trace->count++] = operation;
}

static void vacate(struct script *script, uint32_t slot, uint16_t stream) {
    const uint64_t size = script->sizes[slot];
    if (size)
        append(script, (struct trace_operation){
                           .size = size, .slot = slot, .stream = stream, .is_free = true});
    script->sizes[slot] = 0;
}

static void occupy(struct script *script, uint32_t slot, uint16_t stream, uint64_t size) {
    append(script, (struct trace_operation){.size = size, .slot = slot, .stream = stream});
    script->sizes[slot] = size;
}

/* Empties the script. Returns whether this is its first run, which fills the slots. */
static bool restart(struct script *script) {
    script->trace.count = 0;
    return !script->trace.operations;
}

static bool is_full(const struct script *script) {
    return script->trace.count >= 2 * script->pairs;
}

/* The streams are numbered from 1, since 0 is the default one. */
static void begin(struct script *script, void (*advance)(struct script *), uint64_t pairs,
                  uint32_t slots, uint32_t streams) {
    *script = (struct script){.trace = {.slot_count = slots, .stream_count = streams + 1},
                              .advance = advance,
                              .pairs = pairs,
                              .sizes = zeroed(slots, sizeof *script->sizes)};
}

void script_hot(struct script *script, uint64_t pairs) {
    begin(script, NULL, pairs, 1, 1);
    script->is_hot_loop = true;
    script->trace.count = 2 * pairs;
}

/* Each pair replaces a random block with one of a random size. */
static void advance_mix(struct script *script) {
    const uint32_t live = script->trace.slot_count;
    if (restart(script))
        for (uint32_t slot = 0; slot < live; slot++)
            occupy(script, slot, 1, log_uniform(script, 256, script->largest));
    while (!is_full(script)) {
        const uint32_t slot = random_below(script, live);
        vacate(script, slot, 1);
        occupy(script, slot, 1, log_uniform(script, 256, script->largest));
    }
}

void script_mix(struct script *script, uint64_t pairs, uint32_t live, uint64_t largest) {
    begin(script, advance_mix, pairs, live, 1);
    script->largest = largest;
}

/* Runs the next module of the event on `stream`. A module makes a product, which lives until the
 * event ends, with the help of a scratch block. Sizes vary by module, and from event to event. */
static void run_module(struct script *script, uint16_t stream) {
    const uint32_t first = (stream - 1U) * (EVENT_MODULES + 1), scratch = first + EVENT_MODULES;
    uint32_t slot = first;
    while (slot < scratch && script->sizes[slot])
        slot++;
    if (slot == scratch) {
        for (slot = first; slot < scratch; slot++)
            vacate(script, slot, stream);
        return;
    }
    const uint64_t typical = (uint64_t)512 << (slot - first) % 12;
    occupy(script, scratch, stream, log_uniform(script, typical, 4 * typical));
    occupy(script, slot, stream, log_uniform(script, typical / 2, 2 * typical));
    vacate(script, scratch, stream);
}

static void advance_events(struct script *script) {
    restart(script);
    while (!is_full(script))
        run_module(script, (uint16_t)(1 + random_below(script, EVENT_STREAMS)));
}

void script_events(struct script *script, uint64_t pairs, uint64_t seed) {
    begin(script, advance_events, pairs, EVENT_STREAMS * (EVENT_MODULES + 1), EVENT_STREAMS);
    script->random = seed;
}

/* A patch has a few fields, all with its number of cells. */
static void remake_patches(struct script *script, uint32_t first, uint32_t count) {
    for (uint32_t slot = first * MESH_FIELDS; slot < (first + count) * MESH_FIELDS; slot++)
        vacate(script, slot, 1);
    for (uint32_t patch = first; patch < first + count; patch++) {
        const uint64_t cells = log_uniform(script, 8, 512);
        for (uint32_t field = 0; field < MESH_FIELDS; field++)
            occupy(script, patch * MESH_FIELDS + field, 1, cells * (field % 2 ? 8 : 4));
    }
}

/* Each refinement remakes a run of a twentieth of the patches. */
static void advance_mesh(struct script *script) {
    const uint32_t patches = script->trace.slot_count / MESH_FIELDS, refined = patches / 20 + 1;
    if (restart(script))
        remake_patches(script, 0, patches);
    while (!is_full(script))
        remake_patches(script, random_below(script, patches - refined), refined);
}

void script_mesh(struct script *script, uint64_t pairs, uint32_t live) {
    begin(script, advance_mesh, pairs, live + MESH_FIELDS, 1);
}

static void read_trace(struct trace *trace, const char *path) {
    struct error error;
    FILE *file = fopen(path, "rbe");
    if (!file)
        fail("%s: %s", path, strerror(errno));
    if (rmm_log_read(trace, file, &error) < 0)
        fail("%s: %s", path, error.text);
    fclose(file);
}

size_t script_trace(struct script *script, const char *path, double scale) {
    struct trace read;
    read_trace(&read, path);
    begin(script, NULL, 0, read.slot_count, read.stream_count);
    uint16_t *streams = zeroed(read.slot_count, sizeof *streams);
    uint64_t bytes = 0;
    for (size_t i = 0; i < read.count; i++) {
        struct trace_operation *operation = &read.operations[i];
        if (operation->size == 0)
            continue;
        operation->stream++; /* a stream of our own stands for the default one too */
        operation->size = (uint64_t)ceil((double)operation->size * scale);
        if (operation->is_free)
            vacate(script, operation->slot, operation->stream);
        else
            occupy(script, operation->slot, operation->stream, operation->size);
        streams[operation->slot] = operation->stream;
        bytes = trace_use_after(operation, bytes);
        script->trace.peak_bytes = max_u64(script->trace.peak_bytes, bytes);
    }
    const size_t count = script->trace.count;
    for (uint32_t slot = 0; slot < read.slot_count; slot++)
        vacate(script, slot, streams[slot]);
    free(streams);
    trace_clear(&read);
    return count;
}
