/* Experiments on what CUDA leaves undocumented. Each probe runs in a process of its own, which
 * has not yet used CUDA, and ends by giving a verdict. */
#pragma once

#include "common/driver.h"
#include "tests/cudasim/cudasim.h"
#include "tests/gpu/kernels.h"
#include "tests/gpu/peer.h"

#include <stdlib.h>
#include <unistd.h>

#define SEGMENT_BYTES ((size_t)2 << 20)
/* No kernel outlasts this, whatever becomes of its process. */
enum { KERNEL_MS_MAX = 10000 };

struct probe {
    const char *name;
    const char *assumption;
    bool is_vital; /* gpucache is unsafe where the assumption does not hold */
    void (*run)(void);
};

/* Each ends with an entry that has no name. */
extern const struct probe context_probes[], fence_probes[], import_probes[], memory_probes[],
    event_probes[], capture_probes[], process_probes[], mps_probes[], driver_probes[], vmm_probes[],
    tenant_probes[], library_probes[], sleep_probes[];

/* These work in the probe's peers too. */
__attribute__((format(printf, 1, 2))) void observe(const char *format, ...);
/* Notes the call's result, and returns it. */
cudaError_t observe_code(const char *what, cudaError_t code);
/* Notes nothing on the simulator, whose times say nothing about a GPU. */
void observe_time(const char *what, double us);
_Noreturn void conclude(bool agrees);
_Noreturn void skip(const char *why);
/* For steps that only set the scene. A failure ends the probe as broken. */
#define MUST(call) must((int)(call), #call)
void must(int code, const char *call);

double now_us(void);
void skip_on_simulator(const char *why);
void skip_unless_root(void);
enum { FIRST_USER = 65534, SECOND_USER = 65533 };
void become_user(uid_t user);
/* Skips the probe if this process cannot use the GPU. */
void need_context(void);
/* Returns in a child that has pid 1. */
void become_pid_one(void);
/* The first is what the runtime says. The second also errs on the safe side. */
bool is_mps_client(void);
bool is_under_mps(void);
size_t free_bytes(void);
/* Waits a while for that much memory to be free, and returns how much is. */
size_t await_free_bytes(size_t wanted);

/* A new segment, whose handle goes to the peer. */
void *send_segment(int fd, size_t size);
cudaError_t open_segment(cudaIpcMemHandle_t handle, void **segment);
void *receive_segment(int fd);
cudaEvent_t new_ipc_event(void);
cudaEvent_t send_event(int fd);
cudaEvent_t receive_event(int fd);
cudaStream_t new_stream(void);
/* Holds the stream until the returned gate is opened, or for `ms`. */
uint32_t *hold_stream(cudaStream_t stream, unsigned ms);
/* Whether kernels can write the segment and read the same back. */
bool segment_works(void *segment);
/* Whether a kernel on the current device reads that fill. */
bool block_holds(const void *block, size_t size, uint32_t pattern);
/* Zeroed memory that peers started later share. */
void *new_shared_page(void);

/* These skip the probe if the driver lacks the calls. The second is for those that gpucache does
 * not use, and writes to a function pointer. */
const struct driver *load_driver(void);
void find_driver_call(const char *name, void *function);
/* For one that came with that version of CUDA, such as 12050. */
void find_newer_driver_call(const char *name, int version, void *function);

/* VMM memory, on the current device. A refusal by the driver ends the probe as broken. */
CUmemAllocationProp shareable_properties(void);
CUmemGenericAllocationHandle new_vmm(size_t size);
int export_vmm(CUmemGenericAllocationHandle handle);
void *map_vmm(CUmemGenericAllocationHandle handle, size_t size);
CUresult import_vmm(CUmemGenericAllocationHandle *handle, int descriptor);
/* New memory, whose descriptor goes to the peer. */
void send_vmm(int fd, size_t size);
/* Keeps only the mapping: neither the descriptor nor the handle. */
void *receive_vmm(int fd, size_t size);
