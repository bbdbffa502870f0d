/* gpucachectl sleep and wake. Each is answered when its processes have done what they can. */
#pragma once

#include "daemon/broker/core/books.h"

void sleep_command(struct client *asker, uint64_t request_id, const Wire__SetAsleep *command);
void sleep_commands_advance(struct broker *broker);
