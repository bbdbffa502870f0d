/* The threads of all processes, as coroutines. One runs at a time, until it waits or chance
 * preempts it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct process;

/* ---- For the scheduler ---- */

void fiber_start(struct process *process, void (*run)(void *), void *argument);
/* Wakes one of those that wait for `awaited`, or all. Returns whether there was any. */
bool fibers_wake(struct process *process, const void *awaited, bool wakes_all);
/* Runs one that is ready, if there is one. */
bool fibers_run(struct process *process);
/* When the next one is ready without being woken. */
uint64_t fibers_ready_ms(const struct process *process);
void fibers_end(struct process *process);

/* ---- For the one that runs ---- */

/* Returns false if the time came first. */
bool fiber_wait(const void *awaited, uint64_t deadline_ms);
void fiber_yield(void);
void fiber_may_be_preempted(void);
/* Has the scheduler call `then`, which must end this fiber or the test. */
_Noreturn void fiber_leave(void (*then)(struct process *));
