/* The budget of host memory in which clients keep what sleeps. A copy is kept after a wake, since
 * it spares the next sleep, and is shed when another client needs the room. */
#pragma once

#include "daemon/broker/core/books.h"

uint64_t backups_capacity(struct broker *broker);
/* How much more could sleep, if all copies of what is awake were shed. */
uint64_t backups_room(struct broker *broker);
void backup_receive(struct client *client, uint64_t request_id, const Wire__Backup *backup);
void backup_set(struct client *client, uint64_t bytes);
void backups_advance(struct broker *broker);
