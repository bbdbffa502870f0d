/* Streams, gates and patterns for tests that run on a GPU or on the simulator. */
#pragma once

#include "tests/api/fixture.h"
#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"

/* The fixture calls this. It skips the test on a machine with fewer GPUs. */
void devices_prepare(int count);
/* Skips the test on a real GPU. */
const struct cudasim *need_simulator(void);

/* Neither orders itself with the legacy stream. */
cudaStream_t new_stream(void);
cudaStream_t new_attached_stream(void);
/* This one does. */
cudaStream_t new_blocking_stream(void);
/* Makes later work on `waiter` follow the work now on `first`. In a capture it forks or joins. */
void order_after(cudaStream_t waiter, cudaStream_t first);

void fill(void *block, size_t size, uint32_t pattern, cudaStream_t stream);
void verify(const void *block, size_t size, uint32_t pattern, cudaStream_t stream);
/* Waits for the current device. Returns how many chunks any verify() so far has found changed. */
uint32_t mismatches(void);

/* Holds the stream until the gates are opened. */
void close_gate(cudaStream_t stream);
/* Opens all. Fails if one had timed out, which means that some call waited for it. */
void open_gates(void);
/* Opens them from another thread, once the caller has had time to start waiting. Join it. */
pthread_t open_gates_soon(void);
/* The same, after a daemon with SHORT_LEASES has given up on a request several times over. */
#define SHORT_LEASES "lease_timeout_ms=300"
pthread_t open_gates_late(void);
bool gates_are_open(void);

/* Keeps the block in use until the gates open: a write to it before then is a mismatch. */
void keep_busy(void *block, size_t size, cudaStream_t stream);
/* Allocates a block, keeps it busy and frees it. */
char *fenced_block(gpucache_pool *pool, size_t size, cudaStream_t stream);
/* Allocates on the stream, overwrites the block and waits for that. */
char *overwritten_block(gpucache_pool *pool, size_t size, cudaStream_t stream);
/* That `other` gets a freed block of WHOLE bytes only once the gates are open. */
void check_fenced(gpucache_pool *pool, const char *block, cudaStream_t other);
