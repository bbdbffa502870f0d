/* Named buffers, on host memory and on a GPU. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/api/node.h"
#include "tests/api/output.h"
#if WITH_CUDA
#include "tests/api/device.h"
#endif

enum { THREADS = 6, SOON_US = 30000 };
#define SIZE (3 * MIB + 1)

static struct gpucache_buffer_info info_of(gpucache_buffer *buffer) {
    struct gpucache_buffer_info info = {.size = sizeof info};
    OK(gpucache_buffer_describe(buffer, &info));
    return info;
}

static void copy(void *to, const void *from) {
#if WITH_CUDA
    if (!on_host()) {
        OK(cudaMemcpy(to, from, 1, cudaMemcpyDefault));
        return;
    }
#endif
    memcpy(to, from, 1);
}

static void set_last_byte(gpucache_buffer *buffer, char byte) {
    copy((char *)info_of(buffer).ptr + info_of(buffer).bytes - 1, &byte);
}

static char last_byte(gpucache_buffer *buffer) {
    char byte;
    copy(&byte, (char *)info_of(buffer).ptr + info_of(buffer).bytes - 1);
    return byte;
}

static gpucache_buffer *draft(const char *name, const char *options) {
    gpucache_buffer *buffer;
    OK(gpucache_buffer_create(&buffer, memory_name(), name, SIZE, options));
    return buffer;
}

static gpucache_buffer *published(const char *name, char byte, const char *options) {
    gpucache_buffer *buffer = draft(name, options);
    set_last_byte(buffer, byte);
    OK(gpucache_buffer_publish(buffer, NULL, NULL));
    return buffer;
}

static gpucache_buffer *opened(const char *name, const char *options) {
    gpucache_buffer *buffer;
    OK(gpucache_buffer_open(&buffer, memory_name(), name, options));
    return buffer;
}

static void note_users(const struct gpucache_buffer_info *info, void *users) {
    MUST(!info->ptr && strcmp(info->memory, memory_name()) == 0);
    *(int *)users = (int)info->users;
}

/* Of the only buffer; -1 if there is none. */
static int users_now(void) {
    int users = -1;
    OK(gpucache_buffer_list(note_users, &users));
    return users;
}

static void it_is_seen_only_once_it_is_published(void) {
    gpucache_buffer *writer = draft("a", "mode=0640,ttl_ms=1h,evictable=on"), *other;
    const void *address = info_of(writer).ptr;
    CHECK_EQ(last_byte(writer), 0);
    set_last_byte(writer, 'x');
    CHECK_FAILS(gpucache_buffer_open(&other, memory_name(), "a", NULL), -ENOENT, "being written");
    CHECK_EQ(gpucache_buffer_create(&other, memory_name(), "a", 1, NULL), -EEXIST);
    OK(gpucache_buffer_publish(writer, "f32", NULL));
    CU_ASSERT(info_of(writer).ptr == address && info_of(writer).is_published);
    CHECK_EQ(last_byte(writer), 'x');
    OK(gpucache_buffer_close(writer));

    gpucache_buffer *reader = opened("a", NULL);
    const struct gpucache_buffer_info info = info_of(reader);
    CHECK_EQ(last_byte(reader), 'x');
    CHECK_EQ(info.bytes, SIZE);
    CU_ASSERT_STRING_EQUAL(info.name, "a");
    CU_ASSERT_STRING_EQUAL(info.memory, memory_name());
    CU_ASSERT_STRING_EQUAL(info.metadata, "f32");
    CU_ASSERT(info.owner == geteuid() && info.mode == 0640 && info.is_evictable);
    CU_ASSERT(info.expires_in_ms > 0 && info.expires_in_ms <= 3600000);
}

static void handles_share_a_mapping_that_outlives_the_name(void) {
    gpucache_buffer *first = published("a", 'x', NULL), *second = opened("a", NULL);
    CU_ASSERT(info_of(first).ptr == info_of(second).ptr);
    OK(gpucache_buffer_close(first));
    CHECK_EQ(users_now(), 1);
    OK(gpucache_buffer_remove(memory_name(), "a", NULL));
    CHECK_EQ(users_now(), -1);
    gpucache_buffer *next = published("a", 'y', NULL);
    CHECK_EQ(last_byte(second), 'x');
    OK(gpucache_buffer_close(second));
    OK(gpucache_buffer_close(next));
    CHECK_EQ(users_now(), 0);
    CHECK_EQ(node_now().published, 4 * MIB);
}

static void bad_arguments_change_nothing(void) {
    static char long_text[4098];
    memset(long_text, 'n', sizeof long_text - 1);
    const char *memory = memory_name();
    gpucache_buffer *buffer;
    int must_fill;
    CHECK_FAILS(gpucache_buffer_open(&buffer, memory, "", NULL), -EINVAL, "1 to 255");
    CHECK_FAILS(gpucache_buffer_open(&buffer, memory, long_text, NULL), -EINVAL, "1 to 255");
    CHECK_FAILS(gpucache_buffer_open(&buffer, memory, "a", "mode=0755"), -EINVAL, "0644");
    CHECK_FAILS(gpucache_buffer_open(&buffer, memory, "a", "policy=bins"), -EINVAL, "pool's");
    CHECK_FAILS(gpucache_buffer_open(&buffer, memory, "a", "owner=no one"), -EINVAL, "no user");
    CHECK_FAILS(gpucache_buffer_create(&buffer, memory, "a", 0, NULL), -EINVAL, "1 byte");
    CHECK_EQ(gpucache_buffer_create(&buffer, memory, "a", 2 * CAPACITY, NULL), -ENOMEM);
    CHECK_EQ(users_now(), -1);

    OK(gpucache_buffer_acquire(&buffer, &must_fill, memory, "a", NULL));
    CHECK_FAILS(gpucache_buffer_publish(buffer, NULL, NULL), -EINVAL, "allocate");
    OK(gpucache_buffer_allocate(buffer, SIZE));
    CHECK_FAILS(gpucache_buffer_allocate(buffer, SIZE), -EINVAL, "already");
    CHECK_FAILS(gpucache_buffer_publish(buffer, long_text, NULL), -EINVAL, "4096");
    set_last_byte(buffer, 'x');
    OK(gpucache_buffer_publish(buffer, long_text + 1, NULL));
    CHECK_FAILS(gpucache_buffer_publish(buffer, NULL, NULL), -EINVAL, "published");
    OK(gpucache_buffer_close(buffer));
    CHECK_FAILS(gpucache_buffer_close(buffer), -EINVAL, "not an open buffer");
    CHECK_EQ(last_byte(opened("a", NULL)), 'x');

    OK(sandbox_daemon_stop(SIGTERM));
    CHECK_FAILS(gpucache_buffer_open(&buffer, memory, "a", NULL), -ENODEV, "need a daemon");
}

static atomic_int writers;

/* The first writer gives up. */
static void *acquire_and_read(void *unused) {
    gpucache_buffer *buffer;
    int must_fill;
    OK(gpucache_buffer_acquire(&buffer, &must_fill, memory_name(), "a", NULL));
    const bool gives_up = must_fill && writers++ == 0;
    if (must_fill) {
        OK(gpucache_buffer_allocate(buffer, SIZE));
        set_last_byte(buffer, gives_up ? '?' : 'x');
    }
    if (must_fill && !gives_up)
        OK(gpucache_buffer_publish(buffer, NULL, GPUCACHE_STREAM_ANY));
    MUST(gives_up || last_byte(buffer) == 'x');
    OK(gpucache_buffer_close(buffer));
    return unused;
}

static void of_many_threads_one_writes(void) {
    gpucache_buffer *held = draft("b", NULL), *late;
    int must_fill;
    CHECK_EQ(gpucache_buffer_acquire(&late, &must_fill, memory_name(), "b", "wait_ms=1"),
             -ETIMEDOUT);
    OK(gpucache_buffer_close(held));

    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = start_thread(acquire_and_read, NULL);
    for (size_t i = 0; i < THREADS; i++)
        join_thread(threads[i]);
    CHECK_EQ(writers, 2);
    CHECK_EQ(users_now(), 0);
}

static atomic_bool is_waiting;

static int note_waiting(void *unused) {
    (void)unused;
    is_waiting = true;
    return 0;
}

static void *wait_for_c(void *unused) {
    (void)unused;
    return opened("c", "wait_ms=forever");
}

static void *close_it(void *buffer) {
    OK(gpucache_buffer_close(buffer));
    return NULL;
}

static void a_close_that_crosses_an_opening_does_not_undo_it(void) {
    gpucache_buffer *first = published("c", 'x', NULL);
    OK(gpucache_set_interrupt(note_waiting, NULL));
    OK(kill(sandbox_daemon(), SIGSTOP));
    MUST(waitpid(sandbox_daemon(), NULL, WUNTRACED) > 0);
    const pthread_t opener = start_thread(wait_for_c, NULL);
    AWAIT(is_waiting);
    const pthread_t closer = start_thread(close_it, first);
    sleep_us(SOON_US);
    OK(kill(sandbox_daemon(), SIGCONT));
    join_thread(closer);
    gpucache_buffer *second = join_thread(opener);
    CHECK_EQ(users_now(), 1);
    CHECK_EQ(last_byte(second), 'x');
    OK(gpucache_buffer_close(second));
    CHECK_EQ(users_now(), 0);
}

static void handles_and_waits_outlive_the_daemon(void) {
    gpucache_buffer *reader = published("a", 'x', NULL), *writer = draft("b", NULL);
    OK(gpucache_set_interrupt(note_waiting, NULL));
    const pthread_t waiter = start_thread(wait_for_c, NULL);
    AWAIT(is_waiting);
    sandbox_daemon_stop(SIGKILL);
    CHECK_EQ(last_byte(reader), 'x');
    start_daemon();
    AWAIT(node_now().orphaned == 8 * MIB);
    CHECK_FAILS(gpucache_buffer_publish(writer, NULL, NULL), -ENOENT, "daemon was lost");
    OK(gpucache_buffer_close(writer));
    OK(gpucache_buffer_close(reader));
    published("c", 'z', NULL);
    CHECK_EQ(last_byte(join_thread(waiter)), 'z');
    CHECK_EQ(node_now().orphaned, 0);
}

static void host_readers_copy_on_write(void) {
    if (!on_host())
        skip("it is about host memory");
    gpucache_buffer *writer = published("a", 'x', NULL);
    set_last_byte(writer, 'w');
    OK(gpucache_buffer_close(writer));
    for (int round = 0; round < 2; round++) {
        gpucache_buffer *reader = opened("a", NULL);
        CHECK_EQ(last_byte(reader), 'x');
        set_last_byte(reader, 'r');
        OK(gpucache_buffer_close(reader));
    }
}

static void opening_touches_no_page(void) {
    if (!on_host())
        skip("it is about host memory");
    OK(gpucache_buffer_close(published("a", 'x', NULL)));
    unsigned char is_resident = 1;
    OK(mincore(info_of(opened("a", NULL)).ptr, 1, &is_resident));
    CHECK_EQ(is_resident & 1, 0);
}

static void a_child_inherits_published_host_buffers(void) {
    if (!on_host())
        skip("a forked child cannot use CUDA");
    gpucache_buffer *writer = draft("a", NULL), *reader = published("b", 'x', NULL);
    void *unfinished = info_of(writer).ptr;
    int go[2];
    OK(pipe(go));
    const pid_t child = fork();
    if (child == 0) {
        unsigned char byte;
        if (mincore(unfinished, 1, &byte) == 0)
            _exit(EXIT_FAILURE); /* it could write to the buffer after it is published */
        struct gpucache_buffer_info info = {.size = sizeof info};
        const bool is_right = read(go[0], &byte, 1) == 1 && last_byte(reader) == 'x' &&
                              gpucache_buffer_describe(writer, &info) == -EINVAL &&
                              gpucache_buffer_close(writer) == 0 &&
                              gpucache_buffer_close(reader) == 0 &&
                              last_byte(opened("b", NULL)) == 'x';
        _exit(!is_right);
    }
    OK(gpucache_buffer_publish(writer, NULL, NULL));
    OK(gpucache_buffer_remove("host", "a", NULL));
    MUST(write(go[1], "", 1) == 1);
    CHECK_EQ(sandbox_wait(child), 0);
    AWAIT(users_now() == 1);
    CHECK_EQ(last_byte(reader), 'x');
}

static void a_handle_can_have_its_own_mapping(void) {
    gpucache_buffer *first = published("a", 'x', NULL), *own = opened("a", "own_mapping=on");
    CU_ASSERT(info_of(own).ptr != info_of(first).ptr);
    CHECK_EQ(users_now(), 1);
    OK(gpucache_buffer_close(first));
    gpucache_buffer *later = opened("a", NULL);
    CU_ASSERT(info_of(own).ptr != info_of(later).ptr);
    OK(gpucache_buffer_close(later));
    CHECK_EQ(users_now(), 1);
    CHECK_EQ(last_byte(own), 'x');
    if (on_host())
        CHECK_FAILS(gpucache_buffer_replace(own, draft("b", NULL)), -EINVAL, "on a GPU");
    OK(gpucache_buffer_close(own));
    CHECK_EQ(info_of(opened("a", NULL)).users, 1);
}

#if WITH_CUDA
static void need_gpu(void) {
    if (on_host())
        skip("it is about a GPU");
}

static void publishing_and_closing_wait_for_the_gpu(void) {
    need_gpu();
    cudaStream_t stream = new_stream();
    gpucache_buffer *buffer = draft("a", NULL);
    void *address = info_of(buffer).ptr;
    close_gate(stream);
    fill(address, 2 * MIB, 7, stream);
    pthread_t opener = open_gates_soon();
    OK(gpucache_buffer_publish(buffer, NULL, stream));
    CU_ASSERT(gates_are_open());
    join_thread(opener);

    close_gate(stream);
    verify(address, 2 * MIB, 7, stream);
    opener = open_gates_soon();
    OK(gpucache_buffer_close(buffer));
    CU_ASSERT(gates_are_open());
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);
}

static void a_close_in_a_capture_is_put_off(void) {
    need_gpu();
    gpucache_buffer *writer = draft("b", NULL), *reader = published("a", 'x', NULL);
    cudaStream_t stream = new_stream();
    gpucache_graph memory = 0;
    cudaGraph_t graph;
    OK(gpucache_capture_begin(stream, &memory));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK_FAILS(gpucache_buffer_publish(writer, NULL, stream), -EBUSY, "capture");
    OK(gpucache_buffer_remove("cuda:0", "b", NULL));
    OK(gpucache_buffer_close(reader));
    CHECK_EQ(users_now(), 1);
    reader = opened("a", NULL);
    CHECK_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    OK(gpucache_capture_end(stream));
    CHECK_EQ(last_byte(reader), 'x');
    OK(gpucache_buffer_close(reader));
    AWAIT(users_now() == 0);
}

static void a_copy_takes_the_address(void) {
    need_gpu();
    gpucache_buffer *buffer = published("a", 'x', NULL), *twin = draft("b", NULL);
    void *address = info_of(buffer).ptr;
    cudaStream_t stream = new_stream();
    close_gate(stream);
    verify(address, 2 * MIB, 0, stream);
    pthread_t opener = open_gates_soon();
    OK(gpucache_buffer_replace(buffer, twin));
    CU_ASSERT(gates_are_open());
    join_thread(opener);
    CHECK_EQ(mismatches(), 0);

    CU_ASSERT(info_of(twin).ptr == address && !info_of(buffer).ptr);
    CHECK_EQ(last_byte(twin), 'x');
    set_last_byte(twin, 'y');
    CHECK_EQ(last_byte(opened("a", NULL)), 'x');
    CHECK_FAILS(gpucache_buffer_replace(buffer, draft("c", NULL)), -EINVAL, "only once");
    CHECK_FAILS(gpucache_buffer_replace(opened("a", "own_mapping=on"), twin), -EINVAL,
                "a new buffer");
    OK(gpucache_buffer_close(buffer));
    OK(gpucache_buffer_publish(twin, NULL, NULL));
    OK(gpucache_buffer_close(twin));
    CHECK_EQ(last_byte(opened("b", NULL)), 'y');
}

static void a_refused_replacement_changes_nothing(void) {
    need_gpu();
    gpucache_buffer *buffer = published("a", 'x', NULL), *other = opened("a", NULL);
    gpucache_buffer *twin = draft("b", NULL), *unfit;
    CHECK_FAILS(gpucache_buffer_replace(buffer, twin), -EBUSY, "own_mapping");
    gpucache_buffer *later = opened("a", NULL);
    CU_ASSERT(info_of(later).ptr == info_of(buffer).ptr);
    OK(gpucache_buffer_close(later));
    CHECK_FAILS(gpucache_buffer_replace(buffer, other), -EINVAL, "published");
    CHECK_FAILS(gpucache_buffer_replace(twin, twin), -EINVAL, "only a published");
    OK(gpucache_buffer_close(other));
    CHECK_FAILS(gpucache_buffer_replace(buffer, NULL), -EINVAL, "not an open buffer");
    OK(gpucache_buffer_create(&unfit, memory_name(), "c", SIZE - 1, NULL));
    CHECK_FAILS(gpucache_buffer_replace(buffer, unfit), -EINVAL, "bytes in cuda:0");
    OK(gpucache_buffer_create(&unfit, "host", "c", SIZE, NULL));
    CHECK_FAILS(gpucache_buffer_replace(buffer, unfit), -EINVAL, "bytes in cuda:0");

    cudaStream_t stream = new_stream();
    gpucache_graph memory = 0;
    cudaGraph_t graph;
    OK(gpucache_capture_begin(stream, &memory));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK_FAILS(gpucache_buffer_replace(buffer, twin), -EBUSY, "capture");
    CHECK_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    OK(gpucache_capture_end(stream));

    OK(cudaStreamCreate(&stream)); /* The capture of a blocking one shows unannounced. */
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK_FAILS(gpucache_buffer_replace(buffer, twin), -EBUSY, "capture");
    CHECK_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    CHECK_EQ(last_byte(buffer), 'x');
    CHECK_EQ(last_byte(twin), 0);
}

static void a_failed_replacement_can_be_tried_again(void) {
    need_gpu();
    const struct cudasim *simulator = need_simulator();
    gpucache_buffer *buffer = published("a", 'x', NULL), *twin = draft("b", NULL);
    const void *address = info_of(buffer).ptr;
    const char *const calls[] = {"cuMemRetainAllocationHandle", "cuMemUnmap",
                                 "cuMemImportFromShareableHandle", "cuMemMap", "cuMemSetAccess"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        simulator->fail(calls[i], 1, cudaErrorMemoryAllocation, false);
        CU_ASSERT(gpucache_buffer_replace(buffer, twin) < 0);
        CU_ASSERT_FATAL(info_of(buffer).ptr == address);
        CHECK_EQ(last_byte(buffer), 'x');
    }
    OK(gpucache_buffer_replace(buffer, twin));
    set_last_byte(twin, 'y');
    CHECK_EQ(last_byte(opened("a", NULL)), 'x');

    OK(gpucache_buffer_close(buffer));
    OK(gpucache_buffer_close(twin));
    struct cudasim_leaks leaks;
    simulator->leaks(&leaks);
    CHECK_EQ(leaks.handles, 0);
}

static gpucache_buffer *left_open;

static void close_at_exit(void) {
    const uint64_t calls = cudasim()->calls("any");
    OK(gpucache_buffer_close(left_open));
    MUST(cudasim()->calls("any") == calls);
}

static void a_close_at_exit_leaves_cuda_alone(void) {
    need_gpu();
    need_simulator();
    OK(atexit(close_at_exit)); /* so it runs after the library's handler */
    left_open = published("a", 'x', NULL);
    CHECK_EQ(users_now(), 1);
}

/* The simulator reports a kernel's write to it, which is what this test must find. */
static void a_gpu_buffer_is_read_only(void) {
    need_gpu();
    const struct cudasim *simulator = need_simulator();
    OK(gpucache_buffer_close(published("a", 'x', NULL)));
    void *address = info_of(opened("a", NULL)).ptr;
    capture_stderr();
    (void)kernel_fill(address, KIB, 0, 7, NULL);
    CHECK_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
    captured_stderr();
    CHECK_EQ(simulator->violations(), 1);
    OK(unlink("violations"));
}
#endif

static const struct test tests[] = {
    TEST(it_is_seen_only_once_it_is_published),
    TEST(handles_share_a_mapping_that_outlives_the_name),
    TEST(bad_arguments_change_nothing),
    TEST(of_many_threads_one_writes),
    TEST(a_close_that_crosses_an_opening_does_not_undo_it),
    TEST(handles_and_waits_outlive_the_daemon),
    TEST(host_readers_copy_on_write),
    TEST(opening_touches_no_page),
    TEST(a_child_inherits_published_host_buffers),
    TEST(a_handle_can_have_its_own_mapping),
#if WITH_CUDA
    TEST(publishing_and_closing_wait_for_the_gpu),
    TEST(a_close_in_a_capture_is_put_off),
    TEST(a_copy_takes_the_address),
    TEST(a_refused_replacement_changes_nothing),
    TEST(a_failed_replacement_can_be_tried_again),
    TEST(a_close_at_exit_leaves_cuda_alone),
    TEST(a_gpu_buffer_is_read_only),
#endif
};
API_TESTS_MAIN("buffers", tests, ON_HOST | ON_GPU | NEEDS_DAEMON)
