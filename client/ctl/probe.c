/* gpucachectl probe. It leases a segment and never opens it, so it needs no context of its own. */
#include <stdio.h>

#include "client/ctl/command.h"
#include "client/ctl/control.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/memory_name.h"
#include "common/text.h"
#include "proto/nodes.h"

static int join(struct dial *dial, struct socket_paths *paths, const char *socket,
                struct error *error) {
    if (socket_paths_find(paths, socket, error) < 0)
        return STATUS_USAGE;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.name = program_invocation_short_name;
    hello.token = clock_ns();
    if (dial_open(dial, paths, &hello, error) < 0)
        return STATUS_NO_DAEMON;
    Wire__Kept kept = WIRE__KEPT__INIT;
    wire_send(dial->socket, &WIRE_MESSAGE(KEPT, kept, 0, &kept));
    return STATUS_OK;
}

/* Each export of a vmm segment opens a device node, and so shows that the daemon still may. */
static Wire__Transport choose_transport(uint32_t offered) {
    return offered & WIRE__TRANSPORT__TRANSPORT_VMM ? WIRE__TRANSPORT__TRANSPORT_VMM
                                                    : (Wire__Transport)(offered & -offered);
}

/* A memory that is full is in good health. A failed send shows as a missing answer. */
static int allocate(struct dial *dial, uint32_t index, struct error *error) {
    const Wire__Welcome *welcome = dial->welcome->welcome;
    const Wire__Memory *memory = welcome->memories[index];
    nodes_show(dial->socket, welcome, index);
    Wire__Lease lease = WIRE__LEASE__INIT;
    lease.memory = index;
    lease.size = SEGMENT_UNIT;
    lease.is_exact = true;
    lease.only_if_spare = true;
    lease.transport = choose_transport(memory->transports);
    wire_send(dial->socket, &WIRE_MESSAGE(LEASE, lease, index + 1, &lease));
    Wire__Message *answer;
    int status = control_receive(dial, control_timeout_ms(dial), &answer, error);
    if (status != STATUS_OK)
        return status;
    status = control_check(dial, answer, WIRE__MESSAGE__BODY_GRANT, error);
    if (status == STATUS_OK) {
        Wire__Unmapped unmapped = WIRE__UNMAPPED__INIT;
        unmapped.instance = welcome->instance;
        unmapped.segment = answer->grant->segment;
        wire_send(dial->socket, &WIRE_MESSAGE(UNMAPPED, unmapped, 0, &unmapped));
    }
    wire_message_free(answer);
    if (status != STATUS_OK && status != STATUS_OUT_OF_MEMORY)
        return status;
    printf("%s: %s\n", CLEAN(memory->name), status == STATUS_OK ? "allocates" : "is full");
    return STATUS_OK;
}

/* By default the GPUs where it costs no new context, or else the first. */
static bool is_chosen(const Wire__Stats *stats, size_t index, const char *name) {
    const Wire__MemoryStats *memory = stats->memories[index];
    if (name)
        return memory_name_covers(name, memory->name, memory->uuid);
    bool has_any = false;
    for (size_t i = 0; i < stats->n_memories; i++)
        has_any |= stats->memories[i]->has_context;
    return memory->uuid[0] && (has_any ? memory->has_context : index == 0);
}

static int probe(struct dial *dial, const Wire__Stats *stats, const char *name,
                 struct error *error) {
    const Wire__Welcome *welcome = dial->welcome->welcome;
    int status = STATUS_OK;
    bool has_tried = false;
    for (uint32_t i = 0; i < min_u64(stats->n_memories, welcome->n_memories) && !status; i++) {
        if (is_chosen(stats, i, name)) {
            has_tried = true;
            status = allocate(dial, i, error);
        }
    }
    if (has_tried)
        return status;
    return error_set(error, STATUS_NO_DAEMON, "the daemon serves no %s: %s",
                     name ? CLEAN(name) : "GPU",
                     welcome->no_gpu_reason[0] ? CLEAN(welcome->no_gpu_reason)
                                               : "gpucachectl stats shows what it has");
}

int command_probe(const struct arguments *arguments, struct error *error) {
    Wire__Message *answer;
    int status = control_get_stats(arguments->socket, &answer, error);
    if (status != STATUS_OK)
        return status;
    struct socket_paths paths;
    struct dial dial;
    if ((status = join(&dial, &paths, arguments->socket, error)) == STATUS_OK) {
        status = probe(&dial, answer->stats, arguments->memory, error);
        dial_close(&dial);
    }
    wire_message_free(answer);
    return status;
}
