/* The requests about buffers. */
#pragma once

#include "daemon/broker/core/books.h"

/* Each returns 0, or an error that ends the session. */
int naming_open(struct client *client, uint64_t request_id, const Wire__OpenBuffer *request,
                struct error *error);
int naming_size(struct client *client, uint64_t request_id, const Wire__SizeBuffer *request);
void naming_publish(struct client *client, uint64_t request_id, const Wire__PublishBuffer *request);
void naming_close(struct client *client, uint64_t id);
int naming_remove(struct client *client, uint64_t request_id, const Wire__BufferName *name,
                  struct error *error);
int naming_list(struct client *client, uint64_t request_id);
