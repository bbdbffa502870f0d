// The adapter, PyTorch's real libc10_cuda and a real daemon, on the simulator. tests/torch/run
// builds this, and runs it with one device and with two.
#include <c10/util/ThreadLocalDebugInfo.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>

#include "tests/torch/rig.hpp"

extern "C" {
const char *gpucache_torch_install(const char *options, int (*should_stop)(void *context));
const char *gpucache_torch_available(int device, size_t *available, size_t *total);
bool gpucache_torch_bypass(bool is_on);
}

// How libtorch_cuda, which is not here, lets libc10_cuda ask the driver. No header declares it.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*function)(DeviceIndex));
}

static size_t available() {
    size_t bytes = 0, total = 0;
    CU_ASSERT(!gpucache_torch_available(0, &bytes, &total));
    return bytes;
}

static void start_daemon() {
    // With no cache in the daemon, a test gets no oversized segment from the one before.
    const char *const settings[] = {"cuda.capacity=256MiB", "cuda.headroom=0", "max_cached_bytes=1",
                                    nullptr};
    if (!sandbox_daemon())
        sandbox_daemon_start(settings);
}

static void start_cuda() {
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    caching::init(c10::cuda::device_count());
}

static void start() {
    start_daemon();
    CU_ASSERT(!gpucache_torch_install("daemon=require", nullptr));
    CHECK_EQ(cudasim()->calls("any"), 0);
    CHECK_HAS(gpucache_torch_install("", nullptr), "already uses the allocator \"gpucache\"");

    start_cuda();
    CHECK_EQ(kernels_load(), cudaSuccess);
    CHECK_EQ(kernel_word_new(&mismatches), cudaSuccess);
    CHECK_EQ(kernel_word_new(&gate), cudaSuccess);
}

// Each test begins with nothing, and must leave nothing, no wrong byte and no misuse of CUDA.
template <void (*body)()> static void checked() {
    if (!gate)
        start();
    caching::resetPeakStats(0);
    caching::resetAccumulatedStats(0);
    const std::string error = thrown<c10::Error>(body);
    if (!error.empty())
        CHECK_HAS(error.c_str(), "no exception");
    CHECK_EQ(cudaDeviceSynchronize(), cudaSuccess);
    caching::emptyCache();
    CHECK_EQ(allocated(), 0);
    CHECK_EQ(reserved(), 0);
    CHECK_EQ(std::exchange(*mismatches, 0), 0);
    CHECK_EQ(cudasim()->violations(), 0);
}

// ---- Sending ----

// On PyTorch's own allocator. Returns the number of what went wrong.
static int receive(int from_sender) {
    std::string text(4096, 0);
    const ssize_t length = read(from_sender, text.data(), text.size());
    ptrdiff_t offset = 0;
    if (length <= static_cast<ssize_t>(sizeof offset))
        return 1;
    std::memcpy(&offset, text.data(), sizeof offset);
    start_cuda();
    const auto base = caching::getIpcDevPtr(text.substr(sizeof offset, length - sizeof offset));
    char *block = static_cast<char *>(base.get()) + offset;
    uint32_t *differences = nullptr;
    if (kernels_load() || kernel_word_new(&differences) ||
        kernel_check(block, 20 * MiB, MiB, 1, differences, nullptr) ||
        kernel_fill(block, 20 * MiB, MiB, 2, nullptr) || cudaDeviceSynchronize())
        return 2;
    return *differences ? 3 : 0;
}

static int send_and_read_back(const char *options) {
    int channel[2];
    const pid_t receiver = pipe(channel) == 0 ? fork() : -1;
    if (receiver == 0) {
        close(channel[1]);
        _exit(receive(channel[0]));
    }
    if (gpucache_torch_install(options, nullptr))
        return 4;
    start_cuda();
    const DataPtr before = allocate(3 * MiB), block = allocate(20 * MiB);
    if (kernels_load() || kernel_word_new(&mismatches) ||
        kernel_fill(block.get(), 20 * MiB, MiB, 1, nullptr) || cudaDeviceSynchronize())
        return 5;
    const auto [offset, handle] = caching::shareIpcHandle(block.get());
    const std::string text =
        std::string(reinterpret_cast<const char *>(&offset), sizeof offset) + handle;
    if (write(channel[1], text.data(), text.size()) < 0)
        return 6;
    if (const int status = sandbox_wait(receiver))
        return status;
    return kernel_check(block.get(), 20 * MiB, MiB, 2, mismatches, nullptr) ||
                   cudaDeviceSynchronize() || *mismatches
               ? 7
               : 0;
}

// The handles' form is PyTorch's own, and differs between its releases. This must come first, since
// a child can use CUDA only if its parent had not.
static void pytorchs_allocator_opens_what_is_sent() {
    start_daemon();
    for (const char *options :
         {"policy=linear,initial_size=64MiB", "transport=vmm", "transport=local", "policy=paged",
          "policy=paged,transport=local"}) {
        const pid_t sender = fork();
        if (sender == 0)
            _exit(send_and_read_back(options));
        CHECK_EQ(sandbox_wait(sender), 0);
    }
}

// ---- Waiting ----

static std::atomic<int> signals_handled, times_python_was_asked;

static void handle_signal(int) {
    signals_handled++;
}

static int ask_python(void *) {
    return ++times_python_was_asked;
}

// In a process of its own, while another holds the memory. Returns the number of what went wrong.
static int wait_under_ctrl_c() {
    const char *const options = "daemon=require,wait_ms=30s";
    std::signal(SIGINT, handle_signal);
    if (gpucache_torch_install(options, ask_python))
        return 1;
    start_cuda();
    // Not on the main thread, as in a backward pass.
    auto error = std::async(std::launch::async,
                            [] { return thrown<c10::Error>([] { allocate(CAPACITY); }); });
    int sent = 0;
    while (error.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready)
        sent += raise(SIGINT) == 0;
    if (error.get().find("interrupted") == std::string::npos)
        return 2;
    if (times_python_was_asked != 0) // which would take the GIL
        return 3;
    if (signals_handled != sent || std::signal(SIGINT, SIG_DFL) != handle_signal)
        return 4;
    gpucache_pool *pool = nullptr;
    void *ptr = nullptr;
    if (gpucache_pool_open(&pool, "cuda:0", options) != 0 ||
        gpucache_pool_alloc(pool, &ptr, CAPACITY, nullptr) != -EINTR)
        return 5;
    return 0;
}

// It must come next, for the same reason.
static void ctrl_c_ends_a_wait_without_python() {
    start_daemon();
    int go[2];
    char byte = 0;
    CHECK_EQ(pipe(go), 0);
    const pid_t waiter = fork();
    if (waiter == 0) {
        close(go[1]);
        _exit(read(go[0], &byte, 1) == 1 ? wait_under_ctrl_c() : 6);
    }
    start();
    const DataPtr held = allocate(100 * MiB);
    CHECK_EQ(write(go[1], &byte, 1), 1);
    CHECK_EQ(sandbox_wait(waiter), 0);
    close(go[0]);
    close(go[1]);
}

// ---- Blocks and streams ----

static void memory_comes_from_the_daemon() {
    const uint64_t mallocs = cudasim()->calls("cudaMalloc");
    const DataPtr block = allocate(40 * MiB);
    CHECK_EQ(library_stats().live, 40 * MiB);
    CHECK_EQ(library_stats().local, 0);
    CHECK_EQ(cudasim()->calls("cudaMalloc"), mallocs); // however many devices are visible
    CU_ASSERT(!allocate(0).get());
    caching::get()->raw_deallocate(caching::get()->raw_allocate(1));
}

static void a_hit_touches_no_stream_or_event() {
    for (const CUDAStream stream : {getDefaultCUDAStream(), getStreamFromPool()}) {
        const DataPtr kept = allocate(1, stream);
        allocate(1000, stream);
        const auto calls = [] {
            return cudasim()->thread_calls("any") - cudasim()->thread_calls("cudaGetDevice") -
                   cudasim()->thread_calls("cudaGetLastError");
        };
        const uint64_t before = calls();
        for (unsigned i = 0; i < 2000; i++)
            allocate(1000, stream);
        CHECK_EQ(calls(), before);
    }
}

static void a_busy_block_is_reused_only_on_its_stream() {
    const CUDAStream own = getStreamFromPool(), other = getStreamFromPool();
    const Stall stall(own);
    DataPtr block = allocate(40 * MiB, own);
    void *address = block.get();
    fill(block, 1, own);
    block.clear();
    CU_ASSERT(allocate(40 * MiB, other).get() != address);
    CU_ASSERT(allocate(40 * MiB, own).get() == address);
}

static void check_record_stream(CUDAStream side) {
    DataPtr block = allocate(40 * MiB);
    void *address = block.get();
    caching::recordStream(block, side); // before the work, as PyTorch allows
    {
        const Stall stall(side);
        fill(block, 1, side);
        block.clear();
        block = allocate(40 * MiB);
        CU_ASSERT(block.get() != address);
        fill(block, 2, nullptr);
    }
    caching::recordStream(DataPtr(&block, block.device()), side); // not ours, so ignored
}

static void record_stream_covers_all_work_before_the_free() {
    check_record_stream(getStreamFromPool());
    cudaStream_t handle{};
    CHECK_EQ(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), cudaSuccess);
    check_record_stream(c10::cuda::getStreamFromExternal(handle, 0));
    CHECK_EQ(cudaStreamDestroy(handle), cudaSuccess);
}

static void a_block_may_outlive_its_external_stream() {
    cudaStream_t handle{};
    CHECK_EQ(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), cudaSuccess);
    const CUDAStream stream = c10::cuda::getStreamFromExternal(handle, 0);
    const uint64_t waits = cudasim()->calls("cudaDeviceSynchronize");
    {
        const c10::cuda::CUDAStreamGuard guard(stream);
        allocate(MiB, stream);
    }
    CHECK_EQ(cudasim()->calls("cudaDeviceSynchronize"), waits);
    const DataPtr block = allocate(MiB, stream);
    void *raw = caching::raw_alloc_with_stream(MiB, handle);
    fill(block, 1, handle);
    CHECK_EQ(cudaStreamDestroy(handle), cudaSuccess);
    caching::raw_delete(raw);
}

static void threads_free_each_others_blocks() {
    std::mutex mutex;
    DataPtr passed;
    std::vector<std::thread> threads;
    for (uint32_t number = 0; number < 4; number++)
        threads.emplace_back([&, number] {
            const CUDAStream stream = getStreamFromPool();
            for (size_t i = 0; i < 100; i++) {
                DataPtr block = allocate(MiB + i % 7 * 4096, stream);
                kernel_fill(block.get(), 4096, 0, number, stream);
                kernel_check(block.get(), 4096, 0, number, mismatches, stream);
                const std::lock_guard lock(mutex);
                std::swap(block, passed);
            }
        });
    for (std::thread &thread : threads)
        thread.join();
    CHECK_EQ(caching::getDeviceStats(0).allocation[0].allocated, 400);
}

static void devices_are_kept_apart() {
    if (c10::cuda::device_count() < 2)
        return test_skip("it needs two devices");
    DataPtr block = allocate(3 * MiB, getDefaultCUDAStream(1));
    CHECK_EQ(block.device().index(), 1);
    CHECK_EQ(caching::getDeviceStats(1).allocated_bytes[0].current, 3 * MiB);
    CHECK_EQ(allocated(), 0);
    caching::recordStream(block, getStreamFromPool(false, 0));
    block.clear();
    caching::emptyCache();
    CHECK_EQ(caching::getDeviceStats(1).reserved_bytes[0].current, 0);
}

static void a_forked_child_frees_nothing() {
    DataPtr block = allocate(MiB);
    const pid_t child = fork();
    if (child == 0) {
        block.clear();
        _exit(allocated() != MiB);
    }
    CHECK_EQ(sandbox_wait(child), 0);
}

// ---- Limits and figures ----

static void running_out_throws_and_can_be_survived() {
    static int observed;
    caching::attachOutOfMemoryObserver([](int64_t, size_t, size_t, size_t) { observed++; });
    DataPtr block = allocate(200 * MiB);
    for (const size_t size : {100 * MiB, size_t{1} << 50, SIZE_MAX})
        CHECK_HAS(thrown<c10::OutOfMemoryError>([size] { allocate(size); }).c_str(),
                  "CUDA out of memory. Tried to allocate");
    CHECK_EQ(caching::getDeviceStats(0).num_ooms, 3);
    CHECK_EQ(observed, 3);
    block.clear();
    CU_ASSERT(fits(CAPACITY));
}

static void the_fraction_limits_live_memory() {
    caching::setMemoryFraction(1.0 / 16, 0); // of 1 GiB
    const DataPtr block = allocate(24 * MiB);
    size_t largest = 0;
    caching::cacheInfo(0, &largest);
    CHECK_EQ(largest, 40 * MiB);
    CU_ASSERT(fits(40 * MiB) && !fits(40 * MiB + 1));
    caching::setMemoryFraction(1, 0);
    CU_ASSERT(fits(41 * MiB));
}

static void idle_memory_is_counted_once() {
    DataPtr block = allocate(100 * MiB);
    CHECK_EQ(available(), CAPACITY - 100 * MiB);
    block.clear();
    CHECK_EQ(reserved(), 100 * MiB);
    CHECK_EQ(available() + reserved() - allocated(), CAPACITY);
    size_t ignored = 0;
    CHECK_HAS(gpucache_torch_available(256, &ignored, &ignored), "Invalid device");
}

static void statistics_follow_the_blocks() {
    const DataPtr small = allocate(1000);
    allocate(40 * MiB);
    auto stats = caching::getDeviceStats(0);
    CHECK_EQ(stats.allocated_bytes[0].current, 1024);
    CHECK_EQ(stats.allocated_bytes[0].peak, 40 * MiB + 1024);
    CHECK_EQ(stats.requested_bytes[1].current, 1000);
    CHECK_EQ(stats.allocation[2].freed, 1);
    CHECK_EQ(stats.reserved_bytes[0].current, 42 * MiB);
    CHECK_EQ(stats.segment[0].current, 2);
    const auto segments = caching::snapshot().segments;
    CU_ASSERT(segments.size() == 1 && segments[0].blocks.at(0).requested_size == 1000);

    allocate(100 * MiB); // no query sees its segment
    caching::emptyCache();
    CHECK_EQ(caching::getDeviceStats(0).reserved_bytes[0].peak, 142 * MiB);
    caching::resetPeakStats(0);
    stats = caching::getDeviceStats(0);
    CHECK_EQ(stats.allocated_bytes[0].peak, 1024);
    CHECK_EQ(stats.reserved_bytes[0].peak, 2 * MiB);
}

static void the_profiler_sees_each_change() {
    struct Profiler : c10::MemoryReportingInfoBase {
        std::vector<int64_t> seen;
        void reportMemoryUsage(void *, int64_t change, size_t live, size_t, c10::Device) override {
            seen.insert(seen.end(), {change, static_cast<int64_t>(live)});
        }
        bool memoryProfilingEnabled() const override {
            return true;
        }
    };
    const auto profiler = std::make_shared<Profiler>();
    const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, profiler);
    allocate(512);
    CU_ASSERT((profiler->seen == std::vector<int64_t>{512, 512, -512, 0}));
}

static void a_block_of_any_owner_can_be_sent() {
    const auto refusal = [](const DataPtr &block) {
        return thrown<c10::Error>([&] { caching::shareIpcHandle(block.get()); });
    };
    CU_ASSERT(refusal(allocate(MiB)).empty());
    const MempoolId_t pool = new_pool();
    caching::beginAllocateToPool(0, pool, [](cudaStream_t) { return true; });
    CU_ASSERT(refusal(allocate(MiB)).empty());
    caching::endAllocateToPool(0, pool);
    caching::releasePool(0, pool);

    caching::emptyCache();
    CU_ASSERT(!gpucache_torch_bypass(true));
    const DataPtr block = allocate(40 * MiB);
    CU_ASSERT(gpucache_torch_bypass(false));
    CU_ASSERT(refusal(block).empty());
    CHECK_EQ(library_stats().leased, 0);
    CHECK_EQ(reserved(), 40 * MiB);
}

#include "tests/torch/test_graphs.hpp"

#define CHECKED(function)                                                                          \
    { #function, checked < function> }

static const test tests[] = {
    TEST(pytorchs_allocator_opens_what_is_sent),
    TEST(ctrl_c_ends_a_wait_without_python),
    CHECKED(memory_comes_from_the_daemon),
    CHECKED(a_hit_touches_no_stream_or_event),
    CHECKED(a_busy_block_is_reused_only_on_its_stream),
    CHECKED(record_stream_covers_all_work_before_the_free),
    CHECKED(a_block_may_outlive_its_external_stream),
    CHECKED(threads_free_each_others_blocks),
    CHECKED(devices_are_kept_apart),
    CHECKED(a_forked_child_frees_nothing),
    CHECKED(running_out_throws_and_can_be_survived),
    CHECKED(the_fraction_limits_live_memory),
    CHECKED(idle_memory_is_counted_once),
    CHECKED(statistics_follow_the_blocks),
    CHECKED(the_profiler_sees_each_change),
    CHECKED(a_block_of_any_owner_can_be_sent),
    CHECKED(a_graph_keeps_its_memory_until_it_is_gone),
    CHECKED(joined_streams_and_other_threads_use_the_graphs_pool),
    CHECKED(a_capture_survives_misses_frees_and_trims),
    CHECKED(graphs_share_a_pool),
    CHECKED(a_workspace_is_held_while_a_graph_may_use_it),
    CHECKED(a_dead_graphs_memory_is_taken_before_running_out),
    CHECKED(a_pool_returns_to_a_checkpoint),
    CHECKED(a_pool_with_no_capture_lets_memory_move),
    CHECKED(a_failed_capture_lets_memory_move),
};
TESTS_MAIN("torch", tests)
