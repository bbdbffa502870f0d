/* An operator's request to give all idle memory back to the driver. */
#pragma once

#include "daemon/broker/core/books.h"

int trim_request(struct client *client, uint64_t request_id, const Wire__Trim *request);
void trims_advance(struct broker *broker);
void trim_cancel(struct client *client);
