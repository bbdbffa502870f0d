/* Plays scripts against the allocator, a thread for each. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "tests/bench/worker.h"

enum { HOT_BYTES = 4096 };

static struct member {
    _Alignas(128) struct script *script;
    cudaStream_t *streams;
    void **blocks;
    uint64_t start_ns, end_ns;
} members[TEAM_MAX];
static unsigned member_count;
static bool uses_default_stream;
static pthread_barrier_t barrier;
static atomic_uint arrivals;
static cpu_set_t processors;

static void play_hot_loop(size_t pairs, cudaStream_t stream) {
    const struct allocator calls = *allocator;
    for (void *block; pairs > 0; pairs--) {
        check(calls.allocate(&block, HOT_BYTES, stream));
        check(calls.free(block, stream, HOT_BYTES));
    }
}

static void play(const struct member *member, size_t begin, size_t end) {
    const struct allocator calls = *allocator;
    const struct trace_operation *operations = member->script->trace.operations;
    cudaStream_t *streams = member->streams;
    void **blocks = member->blocks;
    for (const struct trace_operation *next = operations + begin; next < operations + end; next++)
        check(next->is_free
                  ? calls.free(blocks[next->slot], streams[next->stream], next->size)
                  : calls.allocate(&blocks[next->slot], next->size, streams[next->stream]));
}

/* Left alone, the scheduler may keep two threads on one processor for all of a short run. */
static void take_a_processor(unsigned index) {
    index %= (unsigned)CPU_COUNT(&processors);
    cpu_set_t one;
    CPU_ZERO(&one);
    for (size_t processor = CPU_SETSIZE; processor-- > 0;)
        if (CPU_ISSET(processor, &processors) && index-- == 0)
            CPU_SET(processor, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void prepare(struct member *member) {
    const struct trace *trace = &member->script->trace;
    if (member_count > 1)
        take_a_processor((unsigned)(member - members));
    member->blocks = zeroed(trace->slot_count, sizeof *member->blocks);
    member->streams = zeroed(trace->stream_count, sizeof *member->streams);
    for (uint32_t i = 1; i < trace->stream_count && !uses_default_stream; i++) {
        const cudaError_t status =
            cudaStreamCreateWithFlags(&member->streams[i], cudaStreamNonBlocking);
        if (status != cudaSuccess)
            fail("no stream: %s", cudaGetErrorString(status));
        if (allocator->attach)
            check(allocator->attach(member->streams[i]));
    }
    if (uses_default_stream && allocator->attach)
        check(allocator->attach(NULL));
    /* One block stays live, so that the loop never empties the allocator. */
    if (member->script->is_hot_loop)
        check(allocator->allocate(member->blocks, HOT_BYTES, member->streams[1]));
}

/* A barrier would let its last arrival run while the others are still waking. */
static void start_together(void) {
    const unsigned all = (atomic_fetch_add(&arrivals, 1) / member_count + 1) * member_count;
    while (atomic_load(&arrivals) < all)
        sched_yield();
}

struct usage {
    uint64_t processor_ns;
    long sleeps, preemptions;
};

static struct usage usage_now(void) {
    struct rusage usage = {0};
    struct timespec time = {0};
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (struct usage){(uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec,
                          usage.ru_nvcsw, usage.ru_nivcsw};
}

/* A lone thread that never slept is not charged for the time that other programs had its processor,
 * which would fall most on the slowest allocators. */
static void leave_out_preemptions(struct member *member, const struct usage *before) {
    const struct usage after = usage_now();
    if (member_count == 1 && after.sleeps == before->sleeps &&
        after.preemptions > before->preemptions)
        member->end_ns = member->start_ns + after.processor_ns - before->processor_ns;
}

static void run_once(struct member *member) {
    struct script *script = member->script;
    pthread_barrier_wait(&barrier);
    if (script->advance)
        script->advance(script);
    start_together();
    const struct usage before = usage_now();
    member->start_ns = clock_ns();
    if (script->is_hot_loop)
        play_hot_loop(script->pairs, member->streams[1]);
    else
        play(member, 0, script->trace.count);
    member->end_ns = clock_ns();
    leave_out_preemptions(member, &before);
    pthread_barrier_wait(&barrier);
}

static void *serve(void *member) {
    prepare(member);
    for (;;)
        run_once(member);
    return NULL;
}

void team_start(struct script *scripts, unsigned count, bool on_default_stream) {
    member_count = count;
    uses_default_stream = on_default_stream;
    sched_getaffinity(0, sizeof processors, &processors);
    pthread_barrier_init(&barrier, NULL, count);
    for (unsigned i = 0; i < count; i++) {
        pthread_t thread;
        members[i].script = &scripts[i];
        if (i > 0 && pthread_create(&thread, NULL, serve, &members[i]) != 0)
            fail("cannot start a thread");
    }
    prepare(&members[0]);
}

uint64_t team_run(void) {
    run_once(&members[0]);
    uint64_t start_ns = UINT64_MAX, end_ns = 0;
    for (unsigned i = 0; i < member_count; i++) {
        start_ns = min_u64(start_ns, members[i].start_ns);
        end_ns = max_u64(end_ns, members[i].end_ns);
    }
    return end_ns - start_ns;
}

uint64_t team_run_part(size_t begin, size_t end) {
    const uint64_t start_ns = clock_ns();
    play(&members[0], begin, end);
    return clock_ns() - start_ns;
}
