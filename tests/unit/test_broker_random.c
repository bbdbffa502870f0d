/* Seeded runs of every event in any order. The rig checks safety and deadlines after each step. */
#include <string.h>

#include "tests/unit/rig.h"

enum { PEERS = 5, RUNS = 24, STEPS = 2500 };

static uint64_t state;
static unsigned grants, refusals, reclaims;

static uint64_t below(uint64_t bound) {
    return test_random(&state, bound);
}

static void lease(struct peer *peer) {
    static const uint64_t waits_ms[] = {0, 0, 0, 30, 2000};
    const uint64_t units = 1 + below(below(4) ? 8 : 40);
    peer_lease(peer, (Wire__Lease){.size = units * SEGMENT_UNIT,
                                   .min_size = below(4) ? 0 : (1 + below(units)) * SEGMENT_UNIT,
                                   .wait_ms = waits_ms[below(LENGTH(waits_ms))],
                                   .only_if_spare = below(10) == 0});
}

static void use_a_segment(struct peer *peer) {
    struct chunk *open[CHUNKS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < CHUNKS_MAX; i++)
        if (peer->views[i].use != CLOSED && (peer->views[i].use != SPARE || peer->views[i].is_old))
            open[count++] = &rig.chunks[i];
    if (count == 0)
        return;
    struct chunk *chunk = open[below(count)];
    const struct view *view = peer_view(peer, chunk);
    if (view->use == LIVE) {
        if (peer->memory == GPU && below(2))
            chunk->kernel = peer;
        peer_set_use(peer, chunk, IDLE);
    } else if (view->is_old || below(20) == 0) {
        peer_close(peer, chunk);
    } else if (below(3) == 0) {
        peer_set_use(peer, chunk, LIVE);
    } else {
        peer_release(peer, chunk);
    }
}

static void finish_a_kernel(void) {
    struct chunk *chunk = &rig.chunks[below(24)];
    if (chunk->kernel && chunk->kernel->alive)
        chunk->kernel = NULL;
}

static void cause_a_fault(struct peer *peer) {
    switch (below(8)) {
    case 0:
        peer_kill(peer);
        break;
    case 1:
        peer_disconnect(peer);
        break;
    case 2:
        peer->stopped = true;
        break;
    case 3:
        peer->stingy = !peer->stingy;
        break;
    case 4:
        rig.driver_stalled = true;
        break;
    case 5:
        rig.allocation_error = below(2) ? -EIO : -ENOMEM;
        break;
    case 6:
        rig.outsiders = (GPU_MIB - below(140)) * MIB;
        break;
    default:
        rig_trim("", below(2));
    }
}

static void recover(struct peer *peer) {
    rig.driver_stalled = false;
    rig.allocation_error = 0;
    peer->stopped = false;
    if (peer->alive && !peer->connected)
        peer_connect(peer);
    else if (!peer->alive && peer->connected && below(2))
        peer_disconnect(peer); /* as in exec(), which signals no pidfd */
    else if (!peer->alive)
        peer_bury(peer);
}

static void step(void) {
    struct peer *peer = &rig.peers[below(PEERS)];
    const uint64_t dice = below(100);
    const bool runs = peer->alive && !peer->stopped;
    if (!peer->client)
        peer_join(below(5) ? GPU : HOST);
    else if (dice < 12 && runs && peer->connected)
        lease(peer);
    else if (dice < 40 && runs)
        use_a_segment(peer);
    else if (dice < 60)
        peer_read(peer);
    else if (dice < 75)
        rig_run_job(below(4) ? GPU : HOST);
    else if (dice < 84)
        finish_a_kernel();
    else if (dice < 86)
        cause_a_fault(peer);
    else if (dice < 92)
        recover(peer);
    else if (dice < 94)
        rig_pass(below(4) ? below(20) : below(1500));
    else if (rig_advance(), rig.wake_ms != TIME_NEVER)
        broker_set_time(rig.broker, rig.now_ms = rig.wake_ms);
    else
        return;
    /* The daemon often takes in several events before it decides. */
    if (dice >= 94 || below(3))
        rig_advance();
    broker_check(rig.broker);
}

/* Whatever happened, one request can have all the memory once the others have let go. */
static void check_that_nothing_is_lost(void) {
    rig.driver_stalled = false;
    rig.allocation_error = 0;
    rig.outsiders = 0;
    for (struct peer *peer = rig.peers; peer < rig.peers + PEERS; peer++) {
        peer->stopped = peer->stingy = false;
        if (peer->client && !peer->alive)
            peer_bury(peer);
        else if (peer->client && !peer->connected)
            peer_connect(peer);
    }
    for (size_t i = 0; i < CHUNKS_MAX; i++)
        if (rig.chunks[i].kernel && rig.chunks[i].kernel->alive)
            rig.chunks[i].kernel = NULL;
    rig_pass(2000 + LEASE_MS);
    for (struct peer *peer = rig.peers; peer < rig.peers + PEERS; peer++) {
        for (size_t i = 0; i < CHUNKS_MAX; i++) {
            if (peer->views[i].is_old)
                peer_close(peer, &rig.chunks[i]);
            else if (peer->views[i].use == LIVE)
                peer_set_use(peer, &rig.chunks[i], IDLE);
        }
    }
    for (unsigned memory = 0; memory < MEMORIES; memory++)
        peer_take(peer_join(memory), 100);

    for (struct peer *peer = rig.peers; peer < rig.peers + PEERS_MAX; peer++)
        if (peer->client)
            peer_bury(peer);
    rig_settle();
    CHECK_EQ(rig_driver_bytes(GPU) + rig_driver_bytes(HOST), 0);
    CHECK_EQ(rig_event_count(), 0);
    CHECK_EQ(rig.wake_ms, TIME_NEVER);
}

static void any_order_of_events_is_safe(void) {
    static const char *const options[] = {"", "headroom=16MiB", "idle_ms=50,cache_idle_ms=300",
                                          "max_cached_bytes=12MiB"};
    state = test_seed();
    for (unsigned run = 0; run < RUNS * test_scale(); run++) {
        rig_start(options[run % LENGTH(options)]);
        for (unsigned i = 0; i < STEPS; i++)
            step();
        check_that_nothing_is_lost();
        const Wire__MemoryStats *stats = GPU_STATS;
        grants += (unsigned)stats->leases;
        refusals += (unsigned)stats->refusals;
        reclaims += (unsigned)stats->reclaims;
    }
    printf("%u grants, %u refusals, %u reclaims\n", grants, refusals, reclaims);
    CU_ASSERT(grants > 10 * RUNS && refusals > RUNS && reclaims > RUNS);
}

static const struct test tests[] = {TEST(any_order_of_events_is_safe)};
TESTS_MAIN("broker_random", tests)
