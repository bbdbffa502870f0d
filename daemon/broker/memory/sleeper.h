/* The books of live memory that sleeps in its process's host memory.
 *
 *    awake ── sleep, and unmapped for each page ──► asleep ── leases with wake_bytes ──► awake */
#pragma once

#include "daemon/broker/core/books.h"

void sleeper_receive(struct account *account, const Wire__Sleeper *said);
void sleeper_set_asleep(struct account *account, uint64_t bytes);
/* Live bytes that could go to sleep. */
uint64_t sleeper_movable(const struct account *account);

/* With an `idle_ms` of 0 even if it is busy. */
void sleeper_ask(struct account *account, uint64_t bytes, uint64_t idle_ms, enum cause cause);
/* Whether it has been asked, and is still at work on that. */
bool sleeper_is_answering(const struct account *account);
/* Whether since that time it has been silent for lease_timeout_ms, or has refused for so long that
 * its kernel or capture may be waiting for the asker. */
bool sleeper_is_stuck(const struct account *account, uint64_t since_ms);
/* It has given up a page of that size, which sleeps. */
void sleeper_count(struct account *account, uint64_t bytes);
void sleeper_finish(struct account *account, const char *excuse);

/* It goes on if the client has one. */
void sleeper_begin_turn(struct account *account);
/* A piece of a wake has been granted. */
void sleeper_note_woken(const struct waiter *waiter);
/* What is kept for the next piece of a wake. */
uint64_t sleepers_kept(struct memory *memory);

void sleepers_end_session(struct client *client);
void sleepers_forget(struct client *client);
