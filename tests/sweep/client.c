/* The scenario of the sweep: a correct program, which carries on whatever fails. Prints each
 * result that it did not expect, and at the end what it still holds. */
#include <errno.h>
#include <stdlib.h>

#include "client/include/gpucache.h"
#include "common/bytes.h"
#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"
#include "tests/gpu/peer.h"
#include "tests/sweep/plan.h"

enum { PATTERN = 0x5eed5eed, STRIDE = 1 << 20, KERNEL_MS = 3 };
#define MOST (40 * MIB) /* two of these do not fit */

#define EXPECT(call, expected) expect(call, expected, #call)
#define TRY(call) EXPECT(call, 0)

static struct peer rival;
static cudaStream_t attached, unknown;

static bool expect(int result, int expected, const char *call) {
    if (result != expected)
        printf("unexpected: %s gave %d (%s)\n", call, result, gpucache_last_error());
    return result == expected;
}

static gpucache_pool *open_pool(const char *memory, const char *options) {
    gpucache_pool *pool = NULL;
    return TRY(gpucache_pool_open(&pool, memory, options)) ? pool : NULL;
}

static void *take(gpucache_pool *pool, size_t size, cudaStream_t stream) {
    void *block = NULL;
    TRY(gpucache_pool_alloc(pool, &block, size, stream));
    return block;
}

/* With work that lasts, so that the simulator sees any reuse that comes too early. */
static void *take_busy(gpucache_pool *pool, size_t size, cudaStream_t stream) {
    void *block = take(pool, size, stream);
    if (block) {
        TRY((int)kernel_delay(KERNEL_MS, stream));
        TRY((int)kernel_fill(block, size, STRIDE, PATTERN, stream));
    }
    return block;
}

static void give(gpucache_pool *pool, void *block, cudaStream_t stream) {
    TRY(gpucache_pool_free(pool, block, stream));
}

/* ---- A second process, in which nothing is made to fail ---- */

enum order { USE_AND_FREE, HOLD, FREE };

static void be_rival(int fd) {
    unsetenv("CUDASIM_FAIL");
    unsetenv("GPUCACHE_JOB");
    gpucache_pool *pool = NULL;
    void *block = NULL;
    for (enum order order; read(fd, &order, sizeof order) == sizeof order; peer_signal(fd)) {
        if (!pool)
            pool = open_pool("cuda:0", "transport=ipc");
        if (order != FREE && pool)
            block = take_busy(pool, MOST, NULL);
        if (order != HOLD && pool)
            give(pool, block, NULL);
    }
    gpucache_pool_close(pool);
    cudaDeviceSynchronize();
}

static void order_rival(enum order order) {
    PEER_SEND(rival.fd, order);
    peer_await(rival.fd);
}

static int release_rival(void *is_released) {
    if (!*(bool *)is_released)
        order_rival(FREE);
    *(bool *)is_released = true;
    return 0;
}

/* ---- The acts ---- */

static void use_streams(const char *memory, const char *options) {
    gpucache_pool *pool = open_pool(memory, options);
    if (!pool)
        return;
    void *small = take_busy(pool, KIB, NULL), *large = take_busy(pool, 2 * MIB, attached), *named;
    if (small)
        TRY(gpucache_record_stream(small, unknown));
    give(pool, small, NULL);
    give(pool, large, attached);
    give(pool, take_busy(pool, 2 * MIB, unknown), GPUCACHE_STREAM_OF_ALLOC);
    if (TRY(gpucache_pool_alloc_ex(pool, &named, KIB, NULL, 4 * KIB, "named")))
        give(pool, named, GPUCACHE_STREAM_ANY);
    give(pool, take_busy(pool, 2 * MIB, attached), attached);
    TRY(gpucache_pool_trim(pool));
    TRY(gpucache_pool_close(pool));
}

static void ignore_block(const struct gpucache_block *block, void *context) {
    (void)block, (void)context;
}

static void use_host_and_report(void) {
    gpucache_pool *pool = open_pool("host", "policy=bins");
    if (!pool)
        return;
    void *block = take(pool, KIB, NULL);
    size_t available, total;
    TRY(gpucache_pool_blocks(pool, ignore_block, NULL));
    TRY(gpucache_pool_print_stats(
        pool, stdout,
        &(struct gpucache_print){.size = sizeof(struct gpucache_print), .verbosity = 3}));
    TRY(gpucache_memory_available("host", &available, &total));
    give(pool, block, NULL);
    TRY(gpucache_pool_close(pool));
}

static void exceed_limit(void) {
    gpucache_pool *pool = open_pool("cuda:0", NULL);
    void *block;
    if (!pool)
        return;
    EXPECT(gpucache_pool_alloc(pool, &block, (LIMIT_MIB + 2) * MIB - MOST, NULL), -EDQUOT);
    give(pool, block, NULL);
    TRY(gpucache_pool_close(pool));
}

static void compete(const char *options) {
    gpucache_pool *pool = open_pool("cuda:0", options);
    if (!pool)
        return;
    /* Each reclaims from the other, behind a kernel. */
    order_rival(USE_AND_FREE);
    give(pool, take_busy(pool, MOST, attached), attached);
    order_rival(HOLD);

    bool is_released = false;
    gpucache_set_interrupt(release_rival, &is_released);
    void *block = take_busy(pool, MOST, NULL);
    gpucache_set_interrupt(NULL, NULL);
    TRY(!is_released); /* it did wait */
    release_rival(&is_released);
    exceed_limit();
    give(pool, block, NULL);
    TRY(gpucache_pool_close(pool));
}

/* A wrong byte ends the process, whatever has failed. */
static void check_pattern(const char *block, size_t size) {
    for (size_t offset = 0; offset < size; offset += STRIDE) {
        uint32_t found;
        if (TRY((int)cudaMemcpy(&found, block + offset, sizeof found, cudaMemcpyDeviceToHost)) &&
            found != PATTERN)
            abort();
    }
}

/* The rival's block fits only if a page sleeps. */
static void sleep_for_rival(const char *options) {
    const size_t size = CAPACITY_MIB * MIB - MOST + 2 * MIB;
    char all[64];
    snprintf(all, sizeof all, "swap=on,%s", options ? options : "");
    gpucache_pool *pool = open_pool("cuda:0", all);
    void *block = pool ? take(pool, size, NULL) : NULL;
    const bool is_filled = block && TRY((int)kernel_fill(block, size, STRIDE, PATTERN, NULL)) &&
                           TRY(gpucache_mark(block, GPUCACHE_CONSTANT));
    if (is_filled && TRY(gpucache_pool_sleep(pool))) {
        order_rival(USE_AND_FREE);
        bool is_awake = false;
        for (int tries = 0; tries < 2 && !is_awake; tries++)
            is_awake = TRY(gpucache_pool_wake(pool));
        if (is_awake)
            check_pattern(block, size);
    }
    if (pool)
        give(pool, block, NULL);
    TRY(gpucache_pool_close(pool));
}

static void ignore_buffer(const struct gpucache_buffer_info *info, void *context) {
    (void)info, (void)context;
}

static void share_buffer(const char *memory, bool is_on_gpu) {
    gpucache_buffer *writer = NULL, *reader = NULL;
    struct gpucache_buffer_info info = {.size = sizeof info};
    int must_fill = 0;
    if (TRY(gpucache_buffer_acquire(&writer, &must_fill, memory, "weights", "wait_ms=300")) &&
        TRY(gpucache_buffer_allocate(writer, MIB)) &&
        TRY(gpucache_buffer_describe(writer, &info))) {
        if (is_on_gpu)
            TRY((int)kernel_fill(info.ptr, MIB, STRIDE, PATTERN, unknown));
        TRY(gpucache_buffer_publish(writer, "metadata", unknown));
    }
    TRY(gpucache_buffer_close(writer));
    TRY(gpucache_buffer_open(&reader, memory, "weights", NULL));
    TRY(gpucache_buffer_list(ignore_buffer, NULL));
    TRY(gpucache_buffer_remove(memory, "weights", NULL));
    TRY(gpucache_buffer_close(reader));
}

static cudaStream_t stream_or_legacy(void) {
    cudaStream_t stream;
    return TRY((int)cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) ? stream : NULL;
}

/* The argument is the options of the pool that has to wait. */
int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    rival = peer_start(be_rival);
    attached = stream_or_legacy();
    unknown = stream_or_legacy();
    TRY(gpucache_stream_attach(attached));

    use_streams("cuda:0", "transport=ipc");
    use_streams("cuda:0", "transport=vmm");
    use_streams("cuda:0", "transport=local");
    use_streams("pinned", "guard=on,poison=on");
    use_host_and_report();
    compete(argc > 1 ? argv[1] : NULL);
    sleep_for_rival(argc > 1 ? argv[1] : NULL);
    share_buffer("host", false);
    share_buffer("cuda:0", true);
    TRY(gpucache_stream_detach(attached));

    close(rival.fd);
    rival.fd = -1;
    const int rival_status = peer_join(rival);
    /* The sweep now looks at what this process still holds. */
    puts("done");
    struct cudasim_leaks leaks;
    for (char byte; read(STDIN_FILENO, &byte, 1) == 1;) {
        cudasim()->leaks(&leaks);
        if (leaks.allocations + leaks.imports + leaks.registrations + leaks.handles +
                leaks.mappings + leaks.reservations ==
            0)
            puts("holds no memory");
    }
    return rival_status;
}
