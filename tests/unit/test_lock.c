/* The biased lock keeps its owner and its visitors apart. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/src/base/lock.h"
#include "common/clock.h"
#include "tests/support/runner.h"

static struct lock lock;
static volatile uint64_t first, second; /* equal whenever the lock is free */
static atomic_bool is_over;
static atomic_uint overlaps;

static void step(void) {
    const uint64_t value = first;
    if (value != second)
        overlaps++;
    first = value + 1;
    for (volatile int i = 0; i < 20; i++)
        continue;
    second = value + 1;
}

static bool uses_pass;
static uint64_t entries_by_pass;

static lock_hold enter(struct lock_user *user) {
    if (uses_pass && lock_enter_by_pass(user, 0, &lock)) {
        entries_by_pass++;
        return &user->is_inside;
    }
    if (uses_pass)
        lock_take_pass(&lock, user, 0, &lock);
    return lock_enter(&lock, user);
}

static void *enter_until_over(void *steps) {
    struct lock_user *user = lock_user_begin();
    for (; !is_over; ++*(uint64_t *)steps) {
        lock_hold hold = enter(user);
        step();
        lock_leave(hold);
    }
    lock_user_end();
    return NULL;
}

static bool can_be_owned(void) {
    struct lock_user *user = lock_user_begin();
    struct lock own = {0};
    for (int i = 0; i <= LOCK_STREAK; i++)
        lock_leave(lock_enter(&own, user));
    lock_user_end();
    return own.owner;
}

static bool start(void) {
    lock = (struct lock){0};
    first = second = 0;
    overlaps = 0;
    uses_pass = false;
    is_over = false;
    locks_allow_bias();
    const bool has_barrier = syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
    if (!has_barrier)
        test_skip("the kernel has no membarrier()");
    return has_barrier;
}

static void visit_an_owner(unsigned visits, void (*once_owned)(void)) {
    uint64_t steps = 0;
    pthread_t owner;
    REQUIRE(pthread_create(&owner, NULL, enter_until_over, &steps) == 0);
    for (unsigned i = 0; i < visits; i++) {
        while (!lock.owner)
            sched_yield();
        if (once_owned)
            once_owned();
        lock_acquire(&lock);
        CU_ASSERT(!lock.owner);
        step();
        lock_release(&lock);
    }
    is_over = true;
    pthread_join(owner, NULL);
    CHECK_EQ(overlaps, 0);
    CHECK_EQ(first, steps + visits);
}

static void a_visitor_never_overlaps_the_owner(void) {
    if (!start())
        return;
    visit_an_owner(300 * test_scale(), NULL);
}

static void nor_one_that_enters_by_a_pass(void) {
    if (!start())
        return;
    uses_pass = true;
    visit_an_owner(300 * test_scale(), NULL);
    CU_ASSERT(entries_by_pass > 0);
}

static void a_pass_needs_the_lock_and_its_key_and_can_be_revoked(void) {
    if (!start())
        return;
    struct lock_user *user = lock_user_begin();
    CU_ASSERT(!lock_take_pass(&lock, user, 0, NULL) && !lock_enter_by_pass(user, 0, NULL));
    for (int i = 0; i <= LOCK_STREAK; i++)
        lock_leave(lock_enter(&lock, user));
    CU_ASSERT(lock_take_pass(&lock, user, 0, NULL));
    CU_ASSERT(!lock_enter_by_pass(user, 0, &lock) && !lock_enter_by_pass(user, 1, NULL));
    CU_ASSERT(!lock_is_held(&lock) && lock_enter_by_pass(user, 0, NULL) && lock_is_held(&lock));
    lock_leave(&user->is_inside);
    lock_users_revoke_passes();
    CU_ASSERT(!lock_enter_by_pass(user, 0, NULL));
    lock_user_end();
}

static void an_owner_keeps_the_lock_through_its_own_visits(void) {
    if (!start())
        return;
    struct lock_user *user = lock_user_begin();
    for (int i = 0; i <= LOCK_STREAK; i++)
        lock_leave(lock_enter(&lock, user));
    lock_acquire(&lock);
    lock_release(&lock);
    lock_hold hold = lock_enter(&lock, user);
    CU_ASSERT(hold == &user->is_inside && lock_is_held(&lock));
    lock_leave(hold);
    CU_ASSERT(!lock_is_held(&lock));
    lock_user_end();
}

static void *stay_in_gate(void *has_entered) {
    struct lock_user *user = lock_user_begin();
    user->is_in_gate = 1;
    *(atomic_bool *)has_entered = true;
    sleep_us(20000);
    is_over = true;
    lock_user_end(); /* as when the thread is cancelled there */
    return NULL;
}

static void a_thread_in_the_gate_is_waited_for_until_it_ends(void) {
    atomic_bool has_entered = false;
    pthread_t thread;
    is_over = false;
    REQUIRE(pthread_create(&thread, NULL, stay_in_gate, &has_entered) == 0);
    while (!has_entered)
        sched_yield();
    lock_users_await_gate();
    CU_ASSERT(is_over);
    pthread_join(thread, NULL);
}

static void forbid_membarrier(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_membarrier, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(steps), steps}),
             0);
}

/* It comes last, as the filter stays. */
static void no_lock_is_owned_once_the_program_forbids_the_barrier(void) {
    if (!start())
        return;
    CU_ASSERT(can_be_owned());
    visit_an_owner(1, forbid_membarrier);
    CU_ASSERT(!can_be_owned());
}

static const struct test tests[] = {
    TEST(a_visitor_never_overlaps_the_owner),
    TEST(nor_one_that_enters_by_a_pass),
    TEST(a_pass_needs_the_lock_and_its_key_and_can_be_revoked),
    TEST(an_owner_keeps_the_lock_through_its_own_visits),
    TEST(a_thread_in_the_gate_is_waited_for_until_it_ends),
    TEST(no_lock_is_owned_once_the_program_forbids_the_barrier),
};
TESTS_MAIN("lock", tests)
