/* A segment's life, and the imports of the clients that may have it open. */
#pragma once

#include "daemon/broker/core/books.h"

/* A local one needs no work item: the caller goes on to lease_allocated(). */
struct segment *segment_allocate(const struct waiter *waiter);
/* Makes a segment of a descriptor that an earlier daemon has left. */
struct segment *segment_adopt(struct memory *memory, uint64_t size, int descriptor);
void segment_publish(struct segment *segment);
struct segment *segment_by_id(struct broker *broker, uint64_t id);
void segment_delete(struct segment *segment);
int segment_lease(struct segment *segment, struct account *account);
/* The same for the newest segment, a local one, which is first cut into pages with consecutive ids.
 * After a failure only the segment itself is left. */
int segment_lease_as_pages(struct segment *segment, struct account *account, uint64_t page_size);
void segment_await(struct segment *segment, struct slot *slot);
void segment_cache(struct segment *segment);
void segment_retire(struct segment *segment);
void segment_abandon(struct segment *segment);
/* Whether a client that cannot be reached has it open. It can be leased, but not freed. */
bool segment_is_pinned(const struct segment *segment);
struct import *import_find(const struct segment *segment, const struct account *account);
struct import *import_by_id(struct client *client, uint64_t id);
void import_close(struct import *import);
void import_clear(struct import *import);
