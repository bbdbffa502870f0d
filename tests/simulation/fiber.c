/* A checked longjmp() refuses to change stacks, and swapcontext() costs a system call. */
#undef _FORTIFY_SOURCE
#include "tests/simulation/fiber.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "tests/simulation/module.h"
#include "tests/simulation/world.h"

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10 };

struct context {
    sigjmp_buf registers;
    void *stack;
    size_t stack_bytes;
};

struct fiber {
    struct list link;
    struct context context;
    void (*run)(void *);
    void *argument;
    const void *awaited;
    uint64_t ready_ms;
    bool has_begun, was_woken;
    int saved_errno;
    char locals[MODULE_LOCALS_BYTES_MAX];
};

static struct context scheduler;
static struct fiber *current;
static struct list spares = LIST_INIT(spares);
static void (*afterwards)(struct process *);

/* ---- Changing stacks ---- */

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

/* Such frames could not be freed for a fiber that is killed. */
const char *__asan_default_options(void) {
    return "detect_stack_use_after_return=0";
}

static void announce_switch(const struct context *to) {
    __sanitizer_start_switch_fiber(NULL, to->stack, to->stack_bytes);
}

static void confirm_switch(void) {
    const void *stack;
    size_t bytes;
    __sanitizer_finish_switch_fiber(NULL, &stack, &bytes);
    if (!scheduler.stack) {
        scheduler.stack = (void *)stack;
        scheduler.stack_bytes = bytes;
    }
}
#else
#define announce_switch(to) (void)0
#define confirm_switch() (void)0
#endif

static void switch_to_scheduler(void) {
    if (!sigsetjmp(current->context.registers, 0)) {
        announce_switch(&scheduler);
        siglongjmp(scheduler.registers, 1);
    }
    confirm_switch();
}

static void end_current(struct process *process) {
    (void)process;
    list_move(&spares, &current->link);
}

static void begin(void) {
    confirm_switch();
    current->has_begun = true;
    current->run(current->argument);
    fiber_leave(end_current);
}

static void switch_to_current(void) {
    static ucontext_t first;
    if (!current->has_begun) {
        EXPECT(getcontext(&first) == 0);
        first.uc_stack = (stack_t){.ss_sp = current->context.stack, .ss_size = STACK_BYTES};
        makecontext(&first, begin, 0);
    }
    if (!sigsetjmp(scheduler.registers, 0)) {
        announce_switch(&current->context);
        if (!current->has_begun)
            setcontext(&first);
        siglongjmp(current->context.registers, 1);
    }
    confirm_switch();
}

/* ---- For the scheduler ---- */

static struct fiber *new_fiber(void) {
    struct fiber *fiber = world_new(sizeof *fiber);
    char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    EXPECT(guard != MAP_FAILED && mprotect(guard, GUARD_BYTES, PROT_NONE) == 0);
    fiber->context.stack = guard + GUARD_BYTES;
    fiber->context.stack_bytes = STACK_BYTES;
    return fiber;
}

void fiber_start(struct process *process, void (*run)(void *), void *argument) {
    struct fiber *fiber = LIST_POP(&spares, struct fiber, link);
    fiber = fiber ? fiber : new_fiber();
    *fiber = (struct fiber){.context = fiber->context, .run = run, .argument = argument};
    memcpy(fiber->locals, process->module->first_locals, process->module->locals_bytes);
    list_append(&process->fibers, &fiber->link);
}

static void wake(struct fiber *fiber) {
    fiber->awaited = NULL;
    fiber->ready_ms = 0;
    fiber->was_woken = true;
}

bool fibers_wake(struct process *process, const void *awaited, bool wakes_all) {
    struct fiber *chosen = NULL;
    unsigned count = 0;
    LIST_FOR_EACH (struct fiber, fiber, &process->fibers, link) {
        if (fiber->awaited == awaited && (wakes_all || below(++count) == 0))
            chosen = fiber;
        if (chosen && wakes_all)
            wake(chosen);
    }
    if (chosen)
        wake(chosen);
    return chosen;
}

bool fibers_run(struct process *process) {
    unsigned count = 0;
    LIST_FOR_EACH (struct fiber, fiber, &process->fibers, link)
        if (!process->is_stopped && fiber->ready_ms <= world.now_ms && below(++count) == 0)
            current = fiber;
    if (count == 0)
        return false;

    /* All fibers have the same thread-local variables, so their values are moved in and out. */
    const struct module *module = process->module;
    memcpy(module->locals, current->locals, module->locals_bytes);
    errno = current->saved_errno;
    world.running = process;
    switch_to_current();
    world.running = NULL;
    current->saved_errno = errno;
    memcpy(current->locals, module->locals, module->locals_bytes);

    world.has_news = true; /* on its page */
    void (*then)(struct process *) = afterwards;
    afterwards = NULL;
    if (then)
        then(process);
    return true;
}

uint64_t fibers_ready_ms(const struct process *process) {
    uint64_t ready_ms = TIME_NEVER;
    LIST_FOR_EACH (struct fiber, fiber, &process->fibers, link)
        ready_ms = min_u64(ready_ms, fiber->ready_ms);
    return process->is_stopped ? TIME_NEVER : ready_ms;
}

void fibers_end(struct process *process) {
    LIST_FOR_EACH (struct fiber, fiber, &process->fibers, link)
        list_move(&spares, &fiber->link);
}

/* ---- For the one that runs ---- */

bool fiber_wait(const void *awaited, uint64_t deadline_ms) {
    current->awaited = awaited;
    current->ready_ms = deadline_ms;
    current->was_woken = false;
    switch_to_scheduler();
    current->awaited = NULL;
    return current->was_woken;
}

void fiber_yield(void) {
    fiber_wait(NULL, 0);
}

void fiber_may_be_preempted(void) {
    if (below(world.slice) == 0)
        fiber_yield();
}

void fiber_leave(void (*then)(struct process *)) {
    afterwards = then;
    switch_to_scheduler();
    abort();
}
