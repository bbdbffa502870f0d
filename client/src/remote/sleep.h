/* The messages of sleep: what the daemon has ordered, and what it is told. */
#pragma once

#include "client/src/remote/connection.h"

struct sleep_order {
    uint64_t id; /* 0 if there is none */
    uint64_t session, bytes, idle_ms, drain_ms;
    struct memory *memory;
};

/* Work for the engine's thread. Under the lock. */
extern struct sleep_orders {
    pthread_cond_t arrived;
    struct sleep_order sleeps[GPU_DEVICES_MAX];
    struct sleep_order current; /* until it is answered */
    uint64_t begun_ms, reassured_ms;
    bool must_shed, must_wake;
    bool must_report, must_prepare;
    uint64_t changed_ms;
    uint64_t backup_bytes; /* as the daemon was last told */
} sleep_orders;

/* Also for a forked child. */
void sleep_orders_init(void);
/* For the reader, with the lock held. `memory` is that of an order to sleep. */
void sleep_orders_take(const Wire__Message *message, struct memory *memory);

/* With the lock held. */
bool sleep_is_in_use(void);
void sleep_report(struct memory *memory, struct sleep_figures figures);
/* With the lock held: makes the next order the current one, if there is any. */
bool sleep_begin(void);
void sleep_answer(const char *reason);
/* For the sweeper: while an order takes long, as when the driver compiles the digest kernel, tells
 * the daemon that it is being worked on. Returns whether it must be called again soon. */
bool sleep_reassure(const struct memory *memory);
/* These two need send_lock. The second is for a new session. */
void sleep_report_locked(uint64_t session, const struct memory *memory);
void sleep_report_all(uint64_t session);

/* Asks to have that much host memory in copies, and returns how much it may have. */
uint64_t backup_ask(uint64_t bytes, bool is_early);
void backup_tell(uint64_t bytes);
