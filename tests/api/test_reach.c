/* MPI, NCCL and peer access need the process's own memory, and get it with no option. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "tests/api/device.h"
#include "tests/api/node.h"

/* The fixture has used both GPUs. */
static void use_one_gpu(void) {
    OK(cudaSetDevice(1));
    OK(cudaDeviceReset());
    OK(cudaSetDevice(0));
}

/* As MPI does with a buffer that it is given. */
static bool can_be_exported(const void *block) {
    struct gpucache_segment segment = {.size = sizeof segment};
    OK(gpucache_export(block, &segment));
    if (segment.descriptor >= 0)
        return close(segment.descriptor) < 0;
    /* Exporting an import is a misuse, so the daemon is asked first. */
    cudaIpcMemHandle_t handle;
    return strcmp(node_now().transport, "local") == 0 &&
           cudaIpcGetMemHandle(&handle, segment.base) == cudaSuccess;
}

/* Any library will do, under that name. */
static void load_library_as(const char *path) {
    Dl_info library;
    MUST(dladdr(dlsym(RTLD_DEFAULT, "protobuf_c_version"), &library));
    const int from = open(library.dli_fname, O_RDONLY), to = creat(path, 0755);
    MUST(sendfile(to, from, NULL, GIB) > 0);
    OK(close(from) | close(to));
    MUST(dlopen(path, RTLD_NOW | RTLD_LOCAL));
}

static void one_gpu_gets_ipc_segments_and_event_releases(void) {
    use_one_gpu();
    load_library_as("./libnccl.so.2");
    load_library_as("./libmpir.so.23");
    setenv("WORLD_SIZE", "1", 1);
    gpucache_pool *pool = new_pool("trim_wait_ms=0");
    fenced_block(pool, WHOLE, new_stream());
    CHECK_HAS(node_now().transport, "ipc");
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(node_now().pending, WHOLE);
    open_gates();
}

static void check_launched_by(const char *variable, const char *value) {
    use_one_gpu();
    setenv(variable, value, 1);
    CU_ASSERT(can_be_exported(new_block(new_pool(NULL), KIB, NULL)));
    new_block(new_pool("transport=ipc"), KIB, NULL);
    CHECK_HAS(node_now().transport, "ipc");
}

static void ranks_of_open_mpi_get_their_own_memory(void) {
    check_launched_by("OMPI_COMM_WORLD_SIZE", "2");
}

static void so_do_those_of_mpich(void) {
    check_launched_by("PMI_SIZE", "16");
}

static void so_do_those_of_torchrun(void) {
    check_launched_by("WORLD_SIZE", "8");
}

static void so_do_those_that_a_program_starts_itself(void) {
    check_launched_by("MASTER_ADDR", "localhost");
}

static void with_mpi_a_block_lies_in_one_allocation(void) {
    use_one_gpu();
    load_library_as("./libmpi.so.40");
    CU_ASSERT(can_be_exported(new_block(new_pool("policy=paged"), WHOLE, NULL)));
}

static void after_ucx_is_loaded_no_block_comes_from_an_import(void) {
    use_one_gpu();
    gpucache_pool *pool = new_pool(NULL);
    char *old = new_block(pool, KIB, NULL);
    fill(old, KIB, 1, NULL);
    free_block(pool, new_block(pool, WHOLE, NULL), NULL);
    load_library_as("./libucp.so.0");
    new_block(pool, 3 * WHOLE, NULL);
    CU_ASSERT(can_be_exported(new_block(pool, KIB, NULL)));
    CU_ASSERT(can_be_exported(new_block(pool, WHOLE, NULL)));
    verify(old, KIB, 1, NULL);
    CHECK_EQ(mismatches(), 0);
    free_block(pool, old, NULL);
}

static void check_peer_reads(const char *block, uint32_t pattern) {
    OK(cudaDeviceSynchronize());
    OK(cudaSetDevice(1));
    verify(block, KIB, pattern, NULL);
    CHECK_EQ(mismatches(), 0);
    OK(cudaSetDevice(0));
}

static void a_second_gpu_reaches_old_blocks_and_new(void) {
    use_one_gpu();
    void *old, *new, *on_second;
    OK(gpucache_malloc(&old, KIB, NULL));
    CHECK_HAS(node_now().transport, "ipc");
    fill(old, KIB, 1, NULL);

    OK(cudaSetDevice(1));
    OK(kernels_load());
    OK(gpucache_malloc(&on_second, KIB, NULL));
    CHECK_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaSuccess);
    OK(cudaSetDevice(0));
    OK(gpucache_malloc(&new, KIB, NULL));
    fill(new, KIB, 2, NULL);
    check_peer_reads(old, 1);
    check_peer_reads(new, 2);
    CU_ASSERT(can_be_exported(new));

    gpucache_pool *pool;
    OK(gpucache_free(old, NULL));
    OK(gpucache_default_pool(&pool));
    OK(gpucache_pool_trim(pool));
    CHECK_EQ(node_now().reserved, 2 * MIB);
}

static void a_peer_reaches_what_is_imported_on_request(void) {
    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    OK(cudaSetDevice(0));
    char *block = new_block(new_pool("transport=ipc"), KIB, NULL);
    fill(block, KIB, 1, NULL);
    check_peer_reads(block, 1);
    OK(cudaSetDevice(1));
    CHECK_EQ(cudaDeviceEnablePeerAccess(0, 0), cudaErrorPeerAccessAlreadyEnabled);
}

/* Alone, cudaFree() would wait for the kernels of each GPU that has the block mapped. */
static void check_waits_for_the_peer(const char *options, cudaStream_t named_at_free) {
    gpucache_pool *pool = new_pool(options);
    char *block = new_block(pool, WHOLE, NULL);
    OK(cudaSetDevice(1));
    OK(cudaDeviceEnablePeerAccess(0, 0));
    keep_busy(block, WHOLE, new_stream());
    OK(cudaSetDevice(0));
    const pthread_t opener = open_gates_late();
    free_block(pool, block, named_at_free);
    overwritten_block(pool, WHOLE, new_stream());
    join_thread(opener);
    OK(cudaSetDevice(1));
    CHECK_EQ(mismatches(), 0);
}

static void a_context_fence_covers_a_peers_kernels(void) {
    check_waits_for_the_peer("fence=context", NULL);
}

static void so_does_a_free_for_any_stream(void) {
    check_waits_for_the_peer(NULL, GPUCACHE_STREAM_ANY);
}

static const struct test tests[] = {
    TEST(one_gpu_gets_ipc_segments_and_event_releases),
    TEST(ranks_of_open_mpi_get_their_own_memory),
    TEST(so_do_those_of_mpich),
    TEST(so_do_those_of_torchrun),
    TEST(so_do_those_that_a_program_starts_itself),
    TEST(with_mpi_a_block_lies_in_one_allocation),
    TEST(after_ucx_is_loaded_no_block_comes_from_an_import),
    TEST(a_second_gpu_reaches_old_blocks_and_new),
    TEST(a_peer_reaches_what_is_imported_on_request),
    TEST(a_context_fence_covers_a_peers_kernels),
    TEST(so_does_a_free_for_any_stream),
};
API_TESTS_MAIN("reach", tests, ON_TWO_GPUS | NEEDS_DAEMON)
