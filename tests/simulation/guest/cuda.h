/* The program's side of the made-up GPUs. */
#pragma once

#include "client/src/gpu/gpu.h"
#include "tests/simulation/guest/guest.h"

/* The program has these streams on each device. They are numbered device by device. */
enum stream_kind { LEGACY, BLOCKING, ATTACHED, UNATTACHED, STREAM_KINDS };
_Static_assert(STREAMS == HOST * STREAM_KINDS, "a frontier has them all");

struct machine {
    int device_count;
    unsigned memories[HOST]; /* of each device */
    unsigned used;           /* the devices on which there may be a context */
    int resets;              /* only of a process's sole device */
    bool can_record_context, has_ended;
};
extern struct machine machine;

/* Begins a call that could fail, and returns its status. */
int cuda_begin_call(void);
/* The same for one of virtual memory, which belongs to no context. */
int cuda_begin_vmm_call(void);
/* In a world with faults it now and then turns 0 into an error. */
int cuda_may_fail(int status);
/* The device must be idle. */
void cuda_reset(void);
void cuda_shut_down(void);

/* Those of an earlier context are gone. */
void cuda_create_streams(void);
gpu_stream cuda_handle(unsigned stream);
/* What the next kernel on that stream will run after. */
const struct frontier *cuda_frontier(unsigned stream);
struct kernel cuda_launch(unsigned stream);
/* On a stream of the library's. No stream of the program's is ever ordered after it. */
struct kernel cuda_launch_copy(gpu_stream stream);
void cuda_order(unsigned first, unsigned then);
void cuda_await_device(void);
