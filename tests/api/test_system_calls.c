/* A hit makes no system call: a seccomp filter turns each into a signal, which is counted. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/api/fixture.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED 1
#else
#define IS_SANITIZED 0
#endif

static atomic_int trapped, trapped_in_hits;
static atomic_bool is_refused, is_done;

static void count_trap(int signal_number) {
    (void)signal_number;
    trapped++;
}

/* For this thread alone. It may yield or nap, as the background thread takes the heap's lock too.
 */
static bool trap_system_calls(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_yield, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_nanosleep, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {LENGTH(filter), filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

static void run_round(gpucache_pool *pool) {
    static const size_t sizes[] = {1, 5000, MIB, 7 * MIB, 40 * MIB};
    void *blocks[LENGTH(sizes)];
    for (size_t i = 0; i < LENGTH(sizes); i++)
        blocks[i] = new_block(pool, sizes[i], NULL);
    for (size_t i = 0; i < LENGTH(sizes); i++)
        free_block(pool, blocks[i], i % 2 ? GPUCACHE_STREAM_OF_ALLOC : NULL);
}

static void *hit_under_filter(void *pool) {
    run_round(pool);
    run_round(pool);
    is_refused = !trap_system_calls();
    for (int i = 0; i < 1000; i++)
        run_round(pool);
    trapped_in_hits = trapped;
    syscall(SYS_getppid); /* shows that the filter works */
    is_done = true;
    syscall(SYS_exit, 0); /* libc would make other calls on the way out */
    return NULL;
}

static void a_hit_makes_no_system_call(void) {
    if (IS_SANITIZED)
        skip("a sanitizer makes system calls of its own");
    OK(gpucache_stream_attach(NULL));
    OK(sigaction(SIGSYS, &(struct sigaction){.sa_handler = count_trap}, NULL));
    OK(pthread_detach(start_thread(hit_under_filter, new_pool(NULL))));
    while (!is_done)
        sleep_us(1000);
    if (is_refused)
        skip("this kernel has no seccomp filters");
    CHECK_EQ(trapped_in_hits, 0);
    CHECK_EQ(trapped, 1);
}

static const struct test tests[] = {TEST(a_hit_makes_no_system_call)};
API_TESTS_MAIN("system calls", tests, ON_HOST | ON_GPU)
