/* Its threads, what they do with a turn, and its exit. */
#include "tests/simulation/guest/program.h"

#include <inttypes.h>
#include <string.h>

static struct pool pools[MEMORIES];
static unsigned pool_count, extra_threads;
static bool is_resetting;
static __thread unsigned long interruptions;

/* ---- Results ---- */

static int should_stop(void *unused) {
    if (!world.running->is_interrupted)
        return 0;
    world.running->is_interrupted = false;
    interruptions++;
    return 1;
}

struct before program_note(void) {
    return (struct before){world.running->refusals, interruptions};
}

void program_expect_reason(int result, struct before before) {
    if (result < 0)
        TRACE("place %u is told %s", world.running->place, gpucache_last_error());
    if (result == -ENOMEM || result == -EDQUOT || result == -EDEADLK)
        EXPECT(world.running->refusals > before.refusals ||
               (world.has_faults && world.has_rules &&
                strstr(gpucache_last_error(), "Only the daemon can allow")));
    else if (result == -EINTR)
        EXPECT(interruptions > before.interruptions);
    else if (result == -ENODEV)
        EXPECT(world.has_faults || world.running->is_exiting);
    else if (result < 0 && !(world.has_faults && result == -EIO))
        world_fail(gpucache_last_error(), __FILE__, __LINE__);
}

/* ---- Turns ---- */

struct option_list program_wait_option(uint64_t wait_ms) {
    struct option_list list = {"wait_ms=forever"};
    if (wait_ms != TIME_NEVER)
        snprintf(list.text, sizeof list.text, "wait_ms=%" PRIu64, wait_ms);
    return list;
}

unsigned program_any_stream(int device) {
    return (unsigned)device * STREAM_KINDS + (unsigned)(below(3) ? below(STREAM_KINDS) : ATTACHED);
}

static gpu_stream attached_stream(int device) {
    return cuda_handle((unsigned)device * STREAM_KINDS + ATTACHED);
}

static void reattach(int device) {
    EXPECT(gpucache_stream_detach(attached_stream(device)) == 0);
    EXPECT(gpucache_stream_attach(attached_stream(device)) == 0);
}

static void use_pool(struct pool *pool) {
    const uint64_t dice = below(100);
    pool->users++;
    if (pool->can_sleep && pool->users == 1 && below(5) == 0)
        (pool->is_asleep ? program_wake : program_sleep)(pool);
    else if (dice < 42 && !pool->is_asleep)
        program_allocate(pool);
    else if (dice < (pool->is_asleep ? 15 : 86))
        program_free(pool);
    else if (dice < 93 && !pool->is_asleep)
        program_use_block(pool);
    else if (dice < 95)
        program_check_stats(pool);
    else if (dice < 96 && extra_threads == 0)
        reattach(pool->target.device);
    else if (dice < 99 || pool->users > 1 || pool->is_default)
        program_trim(pool);
    else
        program_close_pool(pool);
    pool->users--;
}

static void exit_process(void) {
    struct process *process = world.running;
    TRACE("place %u exits", process->place);
    world.disturbances++;
    const struct calm calm = returns_begin();
    process->is_exiting = true;
    guest_run_exit_handlers();
    if (process->calls > 1) /* it is not for the library to make those survive CUDA's end */
        fiber_leave(process_kill);
    if (below(4))
        cuda_shut_down();
    guest_run_destructors();
    if (machine.has_ended)
        returns_judge_exit(calm);
    seen.exit++;
    fiber_leave(process_kill);
}

static void reset_device(int device) {
    TRACE("place %u resets its device", world.running->place);
    is_resetting = true;
    cuda_await_device();
    for (struct pool *pool = pools; pool < pools + pool_count; pool++)
        if (pool->target.memory < HOST) /* pinned blocks survive */
            program_abandon_blocks(pool);
    cuda_reset();
    EXPECT(gpucache_stream_attach(attached_stream(device)) == 0);
    is_resetting = false;
    seen.device_reset++;
}

static void leave(void) {
    for (struct pool *pool = pools; pool < pools + pool_count; pool++) {
        guest_thread.device = pool->target.device;
        for (uint64_t frees = below(8); pool->handle && frees > 0; frees--)
            program_free(pool);
        if (pool->handle && below(2))
            program_trim(pool);
    }
    exit_process();
}

static void act(void) {
    struct pool *pool = &pools[below(3) ? 0 : below(pool_count)];
    guest_thread.device = pool->target.device;
    guest_thread.naps = 0;
    if (below(150) == 0)
        exit_process();
    else if (below(100) == 0 && world.running->calls == 1 && !pools[0].can_sleep &&
             __builtin_popcount(machine.used) == 1)
        reset_device(pool->target.device);
    else if (world.has_buffers && pool->target.memory != PINNED && below(3) == 0)
        program_use_buffers(&pool->target);
    else if (pool->handle && !pool->is_busy)
        use_pool(pool);
    else if (!pool->is_busy)
        program_open_pool(pool);
}

static void *work(void *unused) {
    struct process *process = world.running;
    do {
        fiber_wait(&process->calls, TIME_NEVER);
        process->calls++;
        process->turns++;
        if (process->must_leave)
            leave();
        for (uint64_t count = 1 + below(4); count > 0 && !process->is_exiting && !is_resetting;
             count--)
            act();
        process->calls--;
    } while (below(50));
    /* Another takes over, with the same blocks. */
    pthread_create(&(pthread_t){0}, NULL, work, NULL);
    return NULL;
}

/* ---- The start ---- */

static void add_pool(const char *name, unsigned memory, int device) {
    struct target *target = &pools[pool_count++].target;
    *target = (struct target){.memory = memory, .device = device};
    snprintf(target->name, sizeof target->name, memory < HOST ? "%s:%d" : "%s", name, device);
}

/* Most processes use the first GPU alone, and some see the two in the other order. */
static void choose_devices(void) {
    const unsigned main_memory = below(5) == 0;
    machine.device_count = 1 + (below(3) == 0);
    const int main_device = (int)below((uint64_t)machine.device_count);
    machine.memories[main_device] = main_memory;
    machine.memories[!main_device] = !main_memory;
    machine.used = BIT(main_device);
    machine.can_record_context = below(4);
    add_pool("cuda", main_memory, main_device);
    if (machine.device_count > 1 && below(3)) {
        machine.used |= BIT(!main_device);
        add_pool("cuda", !main_memory, !main_device);
    }
    add_pool("host", HOST, main_device);
    add_pool("pinned", PINNED, main_device);
}

static void *start(void *unused) {
    struct process *process = world.running;
    process->calls++;
    choose_devices();
    cuda_create_streams();
    EXPECT(gpucache_set_interrupt(should_stop, NULL) == 0);
    for (unsigned i = pool_count; i-- > 0;) {
        guest_thread.device = pools[i].target.device;
        EXPECT(gpucache_stream_attach(attached_stream(guest_thread.device)) == 0);
    }
    if (below(2))
        program_open_default_pool(&pools[0]);
    process->calls--;
    for (; below(2) && extra_threads < 2; extra_threads++)
        pthread_create(&(pthread_t){0}, NULL, work, NULL);
    return work(NULL);
}

void program_main(void *unused) {
    guest_run_thread(start, NULL);
}
