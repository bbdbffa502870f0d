/* An operator's request for the clients' live bytes by label, which only the clients know.
 *
 * A client has at most one survey open, however many operators ask and however long it is stopped.
 * Its answer is kept only while an operator waits. */
#pragma once

#include "daemon/broker/core/books.h"

void survey_request(struct client *asker, uint64_t request_id);
int survey_receive(struct client *client, uint64_t id, const Wire__Surveyed *answer,
                   struct error *error);
void survey_end_session(struct client *client);
void surveys_advance(struct broker *broker);
