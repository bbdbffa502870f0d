/* Holds a request for the statistics until the GPUs have been measured, for a moment at most. */
#pragma once

#include "daemon/broker/core/books.h"

int fresh_stats_request(struct client *client, uint64_t request_id);
void fresh_stats_advance(struct broker *broker);
