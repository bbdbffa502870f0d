/* What a client says that it uses, and whether it gives the answers that it owes. */
#pragma once

#include "daemon/broker/core/books.h"

struct usage {
    uint64_t live, requested, idle;
};

struct usage account_usage(const struct account *account);
/* What it holds that is not idle. */
uint64_t account_busy(const struct account *account);
void account_activate(struct account *account);
/* With an answer overdue a client is one of these two: it does not even read, being stopped; or it
 * does, and a capture or a kernel holds the answer up. */
bool account_is_unresponsive(const struct account *account);
bool account_is_delayed(const struct account *account);
const char *account_state(const struct account *account);
bool account_cannot_unmap(const struct account *account);
/* After each answer, and before each question is sent. */
void account_update_owing(struct account *account);
void accounts_check_overdue(struct memory *memory);
/* The client has handed over these bytes, asked or not. */
void reclaim_count(struct account *account, uint64_t bytes);
