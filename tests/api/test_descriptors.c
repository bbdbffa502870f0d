/* A program may run with its standard descriptors closed, and still print to them. */
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/api/fixture.h"

static int count_standard(void) {
    int count = 0;
    for (int i = 0; i <= STDERR_FILENO; i++)
        count += fcntl(i, F_GETFD) >= 0 && !(fcntl(i, F_GETFL) & O_PATH);
    return count;
}

static _Atomic bool is_done;

/* By a raw call, as ThreadSanitizer takes a write to a closed descriptor for a race. */
static void *print_all_the_time(void *unused) {
    (void)unused;
    uintptr_t printed = 0;
    while (!is_done)
        for (int i = 0; i <= STDERR_FILENO; i++)
            printed += syscall(SYS_write, i, "a line\n", 7) >= 0;
    return (void *)printed;
}

static void none_of_ours_takes_their_numbers(void) {
    int saved[STDERR_FILENO + 1];
    for (int i = 0; i <= STDERR_FILENO; i++)
        saved[i] = fcntl(i, F_DUPFD_CLOEXEC, 10);
    for (int i = 0; i <= STDERR_FILENO; i++)
        close(i);
    const pthread_t printer = start_thread(print_all_the_time, NULL);
    gpucache_pool *pool = new_pool("trace=trace.csv,policy=exact");
    gpucache_buffer *buffer = NULL;
    for (int i = 0; i < 100; i++)
        new_block(pool, 2 * MIB, NULL);
    if (with_daemon())
        OK(gpucache_buffer_create(&buffer, "host", "draft", MIB, NULL));
    const int taken = count_standard();
    is_done = true;
    const void *printed = join_thread(printer);
    for (int i = 0; i <= STDERR_FILENO; i++)
        dup2(saved[i], i);
    CHECK_EQ(taken, 0);
    CHECK_EQ(printed, 0);
    OK(gpucache_buffer_close(buffer));
}

static const struct test tests[] = {TEST(none_of_ours_takes_their_numbers)};
API_TESTS_MAIN("descriptors", tests, ON_HOST)
