/* The simulator's state lasts as long as a process, so each of its tests is a scenario that runs
 * in a child, on a fresh node with devices of 64 and 32 MiB. */
#pragma once

#include "common/driver.h"
#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"
#include "tests/gpu/peer.h"
#include "tests/support/runner.h"

#include <stdlib.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

/* Defines a test that passes if its body returns, and the simulator has recorded violations that
 * all mention `violation`, or none if that is NULL. */
#define SCENARIO(name, violation)                                                                  \
    static void name##_body(void);                                                                 \
    static void name(void) {                                                                       \
        scenario_run(name##_body, violation);                                                      \
    }                                                                                              \
    static void name##_body(void)
void scenario_run(void (*body)(void), const char *violation);

/* These end the process, and so fail the scenario, on a mismatch. */
#define EXPECT(actual, expected)                                                                   \
    scenario_expect((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define OK(call) EXPECT(call, cudaSuccess)
void scenario_expect(long long actual, long long expected, const char *what, const char *file,
                     int line);

char *new_block(size_t size);
cudaStream_t new_stream(unsigned flags);
cudaEvent_t new_event(unsigned flags);
uint32_t *new_word(void);
/* Holds a stream until the returned gate is opened. */
uint32_t *hold(cudaStream_t stream);
/* Checks a block on the legacy stream and waits. Returns the number of chunks that differ. */
uint32_t mismatches(const void *block, size_t size, uint32_t pattern);
/* Long enough for any work that is free to finish to do so. */
void settle(void);

/* A call of the driver, with the type that cuda.h gives it. */
#define DRIVER(name) ((__typeof__(&(name)))entry_point(#name, CUDART_VERSION))
/* NULL if the driver has no such call in that version. */
void (*entry_point(const char *name, unsigned version))(void);

/* VMM memory on device 0. */
CUmemAllocationProp shareable(int device);
CUmemGenericAllocationHandle new_handle(size_t size);
char *map_handle(CUmemGenericAllocationHandle handle, size_t size);
/* Filled memory that nothing but the descriptor holds. */
int new_descriptor(size_t size, uint32_t pattern);
CUresult import_descriptor(CUmemGenericAllocationHandle *handle, int descriptor);
/* Keeps no handle. */
char *map_descriptor(int descriptor, size_t size);

/* Each pair makes something in one process and opens it in another. */
char *export_block(int fd, size_t size);
char *import_block(int fd);
cudaEvent_t export_event(int fd);
cudaEvent_t import_event(int fd);
