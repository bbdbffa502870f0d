/* Jobs: what gpucachectl run asks for. */
#pragma once

#include "daemon/broker/core/books.h"

int job_start(struct client *client, uint64_t request_id, const Wire__StartJob *request,
              struct error *error);
/* Makes the client the owner of that job, which need not exist yet. */
int job_open(struct client *client, uint64_t number, struct error *error);
/* The job lasts while one of its clients lives. */
void job_disown(struct client *client);
