#include "tests/api/node.h"

#include <string.h>
#include <unistd.h>

#include "proto/dial.h"

static Wire__Message *ask_for_stats(void) {
    struct socket_paths paths;
    struct error error;
    struct dial dial;
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.is_first = true;
    hello.control = true;
    OK(socket_paths_find(&paths, SANDBOX_SOCKET, &error));
    OK(dial_open(&dial, &paths, &hello, &error));
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer;
    int descriptor;
    OK(wire_send(dial.socket, &WIRE_MESSAGE(GET_STATS, get_stats, 1, &empty)));
    OK(wire_receive(&dial.reader, dial.socket, 60000, &answer, &descriptor));
    dial_close(&dial);
    MUST(answer->body_case == WIRE__MESSAGE__BODY_STATS);
    return answer;
}

struct node node_now(void) {
    Wire__Message *answer = ask_for_stats();
    const Wire__Stats *stats = answer->stats;
    struct node node = {0};
    for (size_t i = 0; i < stats->n_memories; i++) {
        const Wire__MemoryStats *m = stats->memories[i];
        if (strcmp(m->name, memory_name()) == 0)
            node = (struct node){m->reserved,  m->leased,   m->pending, m->cached,
                                 m->published, m->orphaned, m->waiters, .buffers = m->buffers};
    }
    for (size_t i = 0; i < stats->n_clients; i++) {
        const Wire__ClientStats *client = stats->clients[i];
        if (client->pid != (uint32_t)getpid() || strcmp(client->memory, memory_name()) != 0)
            continue;
        node.own_leased = client->leased;
        node.own_idle = client->idle;
        snprintf(node.transport, sizeof node.transport, "%s", client->transport);
        node.asleep = client->asleep;
        node.copied_out = client->copied_out;
        node.copied_in = client->copied_in;
        snprintf(node.awake_reason, sizeof node.awake_reason, "%s", client->awake_reason);
    }
    node.backups = stats->backups;
    wire_message_free(answer);
    return node;
}

void node_limit_clients(const char *limit) {
    OK(CTL_AS(AS(0), "limit", "--each-client", "--memory", memory_name(), "--limit", limit));
}

void node_trim(void) {
    OK(CTL_AS(AS(0), "trim"));
}

int node_set_asleep(bool is_asleep) {
    char pid[16];
    snprintf(pid, sizeof pid, "%d", getpid());
    return CTL_AS(AS(0), is_asleep ? "sleep" : "wake", "--pid", pid);
}

int rival_takes(uint64_t size) {
    sandbox_write("rival", "");
    OK(truncate("rival", (off_t)size));
    return CTL_AS(AS(0), "put", "--memory", memory_name(), "rival", "rival");
}
