/* How much a client could allocate. */
#pragma once

#include "daemon/broker/core/books.h"

void room_send(struct account *account, uint64_t request_id, const Wire__GetRoom *request);
