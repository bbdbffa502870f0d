#include "daemon/broker/requests/command.h"

#include <errno.h>

#include "daemon/broker/core/reply.h"

void command_pass_on(struct client *client, const Wire__Message *request) {
    const struct broker_host *host = &client->broker->host;
    const bool is_stop = request->body_case == WIRE__MESSAGE__BODY_STOP;
    if (!client_is_admin(client, request->id,
                         is_stop ? "stop the daemon" : "reload the daemon's settings"))
        return;
    if (host->command)
        host->command(host->context, client->session, request);
    else
        client_refuse(client, request->id, -EOPNOTSUPP, "this daemon takes no commands");
}
