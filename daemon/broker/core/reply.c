#include "daemon/broker/core/reply.h"

#include <errno.h>

void client_refuse(const struct client *client, uint64_t request_id, int code, const char *report) {
    Wire__Refuse refuse = WIRE__REFUSE__INIT;
    refuse.error = (uint32_t)-code;
    refuse.report = (char *)report;
    client_send(client, &WIRE_MESSAGE(REFUSE, refuse, request_id, &refuse), -1);
}

void client_confirm(const struct client *client, uint64_t request_id) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    client_send(client, &WIRE_MESSAGE(DONE, done, request_id, &empty), -1);
}

bool client_is_admin(const struct client *client, uint64_t request_id, const char *what) {
    if (client->payer.identity->is_admin)
        return true;
    struct error report;
    error_set(&report, 0,
              "only its admin_group, and root and the daemon's user in its own PID namespace, may "
              "%s; this is uid %u%s",
              what, client->payer.identity->uid,
              client->payer.identity->pid_namespace == NAMESPACE_OURS ? ""
                                                                      : ", in another namespace");
    client_refuse(client, request_id, -EPERM, report.text);
    return false;
}

struct account *account_in(struct client *client, uint32_t memory, struct error *error) {
    if (memory < client->broker->memory_count)
        return &client->accounts[memory];
    error_set(error, 0, "there is no memory %u", memory);
    return NULL;
}
