// The tests of graphs and private pools. They are compiled with test_allocator.cpp, since reading
// PyTorch's headers a second time would double the wait.
#pragma once

#include "tests/torch/rig.hpp"

static void a_graph_keeps_its_memory_until_it_is_gone() {
    const CUDAStream stream = getStreamFromPool();
    DataPtr output;
    {
        Graph graph(stream);
        fill(allocate(40 * MiB, stream), 1, stream);
        output = allocate(60 * MiB, stream);
        fill(output, 2, stream);
        CHECK_EQ(graph.end(), cudaSuccess);
        caching::emptyCache();
        CHECK_EQ(library_stats().live, 100 * MiB);
        CHECK_EQ(allocated(), 60 * MiB);
        CHECK_EQ(reserved(), 100 * MiB);

        const DataPtr other = allocate(40 * MiB);
        fill(other, 3, nullptr);
        graph.replay();
        expect(other, 3, nullptr);
        expect(output, 2, nullptr);
    }
    CHECK_EQ(library_stats().live, 60 * MiB);
    output.clear();
    CHECK_EQ(library_stats().live, 0);
}

static void joined_streams_and_other_threads_use_the_graphs_pool() {
    const CUDAStream stream = getStreamFromPool(), side = getStreamFromPool();
    Graph graph(stream);
    DataPtr shared = allocate(MiB, stream), result;
    void *address = shared.get();
    fill(shared, 1, stream);
    order_after(side, stream);
    std::thread([&] {
        const c10::cuda::CUDAStreamGuard guard(side); // as autograd does
        result = allocate(MiB, side);
        expect(shared, 1, side);
        fill(result, 2, side);
        caching::recordStream(shared, side);
        shared.clear();
    }).join();
    CU_ASSERT(allocate(MiB, stream).get() != address);
    order_after(stream, side);
    CHECK_EQ(graph.end(), cudaSuccess);
    CU_ASSERT(caching::checkPoolLiveAllocations(0, graph.pool, {result.get()}));
    graph.replay();
    expect(result, 2, nullptr);
}

static void a_capture_survives_misses_frees_and_trims() {
    const CUDAStream stream = getStreamFromPool();
    DataPtr early = allocate(40 * MiB, stream), plain = allocate(40 * MiB);
    caching::recordStream(plain, stream);
    fill(allocate(50 * MiB, stream), 1, stream); // idle now, with no event behind it yet
    Graph graph(stream);
    fill(early, 2, stream);
    fill(plain, 3, stream);
    early.clear();
    plain.clear();
    std::thread([] { allocate(20 * MiB); }).join();
    caching::emptyCache();
    const DataPtr output = allocate(30 * MiB, stream);
    fill(output, 4, stream);
    CHECK_EQ(graph.end(), cudaSuccess);

    const DataPtr first = allocate(40 * MiB), second = allocate(40 * MiB);
    fill(first, 5, nullptr);
    fill(second, 5, nullptr);
    graph.replay();
    expect(first, 5, nullptr);
    expect(second, 5, nullptr);
    expect(output, 4, nullptr);
}

static void graphs_share_a_pool() {
    const CUDAStream stream = getStreamFromPool();
    auto first = std::make_unique<Graph>(stream);
    void *address = allocate(40 * MiB, stream).get();
    CHECK_EQ(first->end(), cudaSuccess);
    Graph second(stream, first->pool);
    CU_ASSERT(allocate(40 * MiB, stream).get() == address);
    CHECK_EQ(second.end(), cudaSuccess);
    CHECK_EQ(caching::getPoolUseCount(0, second.pool), 2);
    first.reset();
    caching::emptyCache();
    CHECK_EQ(library_stats().live, 40 * MiB);
}

static void a_workspace_is_held_while_a_graph_may_use_it() {
    const CUDAStream stream = getStreamFromPool();
    DataPtr workspace = allocate(40 * MiB, stream);
    {
        Graph graph(stream);
        fill(workspace, 1, stream);
        CHECK_EQ(graph.end(), cudaSuccess);
        workspace.clear();
        allocate(50 * MiB, stream); // a later block is not held
        CHECK_EQ(library_stats().live, 40 * MiB);
        graph.replay();
    }
    CHECK_EQ(library_stats().live, 0);
}

static void a_dead_graphs_memory_is_taken_before_running_out() {
    const CUDAStream stream = getStreamFromPool();
    Graph living(stream);
    CHECK_HAS(thrown<c10::OutOfMemoryError>([&] { allocate(2 * CAPACITY, stream); }).c_str(),
              "gpucache: ");
    CHECK_EQ(living.end(), cudaSuccess);
    {
        Graph dead(stream);
        allocate(200 * MiB, stream);
        CHECK_EQ(dead.end(), cudaSuccess);
        CU_ASSERT(!fits(100 * MiB));
    }
    CHECK_EQ(library_stats().live, 200 * MiB);
    CU_ASSERT(fits(100 * MiB));
}

// As torch.compile does before it records a new branch of its tree of graphs.
static void a_pool_returns_to_a_checkpoint() {
    const CUDAStream stream = getStreamFromPool();
    Graph first(stream);
    DataPtr earlier = allocate(40 * MiB, stream);
    void *address = earlier.get();
    CHECK_EQ(first.end(), cudaSuccess);
    const auto checkpoint = caching::getCheckpointState(0, first.pool);
    earlier.clear();
    Graph second(stream, first.pool);
    void *stale = allocate(1000, stream).release_context();
    CHECK_EQ(second.end(), cudaSuccess);

    const caching::CheckpointDelta delta = caching::setCheckpointPoolState(0, checkpoint);
    CU_ASSERT(delta.ptrs_freed == std::vector<void *>{stale});
    CHECK_EQ(delta.dataptrs_allocd.size(), 1);
    CU_ASSERT(delta.dataptrs_allocd.at(0).get() == address);
    CU_ASSERT(delta.dataptrs_allocd.at(0).get_deleter() == caching::get()->raw_deleter());
    CU_ASSERT(caching::checkPoolLiveAllocations(0, first.pool, {address}));
    CHECK_EQ(allocated(), 40 * MiB);
}

// The second needs the first one's segment closed, which gpucache does not do during a capture.
static bool memory_moves() {
    return fits(150 * MiB) && fits(200 * MiB);
}

static void a_pool_with_no_capture_lets_memory_move() {
    const CUDAStream stream = getStreamFromPool();
    const MempoolId_t pool = new_pool();
    caching::createOrIncrefPool(0, pool);
    {
        const c10::cuda::CUDAStreamGuard guard(stream);
        caching::beginAllocateToPool(0, pool, [stream](cudaStream_t s) { return s == stream; });
    }
    std::thread([] { CU_ASSERT(memory_moves()); }).join();
    const DataPtr block = allocate(40 * MiB, stream);
    caching::endAllocateToPool(0, pool);
    caching::releasePool(0, pool);
    CHECK_EQ(caching::getPoolUseCount(0, pool), 1);
    CHECK_EQ(caching::snapshot(pool).segments.size(), 1);
    CHECK_EQ(library_stats().live, 40 * MiB);
    caching::releasePool(0, pool);
}

static void a_failed_capture_lets_memory_move() {
    const CUDAStream stream = getStreamFromPool();
    Graph graph(stream);
    CU_ASSERT(cudaStreamSynchronize(stream) != cudaSuccess);
    CHECK_EQ(graph.end(), cudaErrorStreamCaptureInvalidated);
    CU_ASSERT(memory_moves());
    caching::endAllocateToPool(0, graph.pool); // for the next test's sake
    caching::releasePool(0, graph.pool);
}
