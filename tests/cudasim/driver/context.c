#include "context.h"

#include "allocation.h"
#include "capture.h"
#include "device.h"
#include "event.h"
#include "peer.h"
#include "settings.h"

#include <sys/mman.h>
#include <unistd.h>

enum { STACK_MAX = 32 };

static struct CUctx_st contexts[CONTEXTS_MAX];
static uint64_t ids;
static _Thread_local uint8_t stack[STACK_MAX]; /* of indices */
static _Thread_local unsigned depth;

CUcontext context_current(void) {
    return depth ? &contexts[stack[depth - 1]] : NULL;
}

CUcontext context_at(int index) {
    return contexts[index].id ? &contexts[index] : NULL;
}

static bool is_handle(CUcontext context) {
    const uintptr_t offset = (uintptr_t)context - (uintptr_t)contexts;
    return offset < sizeof contexts && offset % sizeof *contexts == 0;
}

static bool is_primary(CUcontext context) {
    return is_handle(context) && context - contexts < DEVICES_MAX;
}

cudaError_t context_check(CUcontext context) {
    if (!is_handle(context))
        return cudaErrorDeviceUninitialized;
    return context->id ? cudaSuccess : cudaErrorContextIsDestroyed;
}

cudaError_t context_check_current(uint64_t id) {
    const cudaError_t error = context_check(context_current());
    return error || context_current()->id == id ? error : cudaErrorContextIsDestroyed;
}

bool context_exists(int device) {
    for (int i = 0; i < CONTEXTS_MAX; i++)
        if (contexts[i].id && contexts[i].device == device)
            return true;
    return false;
}

/* ---- Beginning and ending ---- */

/* What shows in /proc of a process that has had a context. */
static void map_device_node(void) {
    static bool is_mapped;
    const int file = is_mapped ? -1 : memfd_create("/dev/nvidia-uvm", MFD_CLOEXEC);
    if (file < 0)
        return;
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    is_mapped = page != MAP_FAILED && madvise(page, 1, MADV_DONTFORK) == 0;
    close(file);
}

static cudaError_t begin(CUcontext context, int device) {
    const int physical = settings.physical[device];
    if (settings.exclusive && !context_exists(device) &&
        !node_take_device(physical, settings.is_mps_client))
        return cudaErrorDevicesUnavailable;
    map_device_node();
    context->id = ++ids;
    context->index = (int)(context - contexts);
    context->device = device;
    context->record = record_add(TABLE_CONTEXTS, (uint64_t[RECORD_FIELDS]){(uint64_t)physical});
    return cudaSuccess;
}

static void end(CUcontext context, bool is_abrupt) {
    streams_reset(context);
    events_reset(context);
    allocations_reset(context, is_abrupt);
    peers_reset(context->device);
    record_drop(TABLE_CONTEXTS, context->record);
    context->id = 0;
    if (!context_exists(context->device))
        node_give_device_back(settings.physical[context->device]);
}

/* Its work is dropped, and its memory goes whoever has it open. */
static void abandon(CUcontext context) {
    context->id = 0; /* so that no thread adds to it while the lock is free */
    queue_drop(context);
    end(context, true);
}

void contexts_abandon(void) {
    for (int i = 0; i < CONTEXTS_MAX; i++)
        if (contexts[i].id)
            abandon(&contexts[i]);
}

static cudaError_t synchronize(CUcontext context) {
    const cudaError_t error = context_check(context);
    if (error)
        return error;
    if (capture_spoil_context(context, false))
        return cudaErrorStreamCaptureUnsupported;
    queue_wait_context(context);
    return sticky_error;
}

FORM(cuCtxSynchronize, (void)) {
    API(DeviceSynchronize, NEEDS_NO_CAPTURE, synchronize(context_current()));
}

FORM(cuCtxSynchronize_v2, (CUcontext context)) {
    CONTEXT_FREE_API(DeviceSynchronize, NEEDS_NO_CAPTURE,
                     synchronize(context ? context : context_current()));
}

static cudaError_t finish_and_end(CUcontext context) {
    cudaError_t error = sticky_error ? sticky_error : capture_check_unsafe_call();
    if (!error)
        error = synchronize(context);
    if (!error) {
        context->id = 0;
        queue_drop(context); /* what other threads queued during the wait */
        end(context, false);
    }
    return error;
}

static cudaError_t retain(CUcontext *out, int device) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    if (!out)
        return cudaErrorInvalidValue;
    const cudaError_t error = contexts[device].id ? cudaSuccess : begin(&contexts[device], device);
    if (!error) {
        contexts[device].retains++;
        *out = &contexts[device];
    }
    return error;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    API(cuDevicePrimaryCtxRetain, NEEDS_DRIVER, retain(pctx, dev));
}

static cudaError_t release(int device) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    if (contexts[device].retains == 0)
        return cudaErrorDeviceUninitialized;
    if (--contexts[device].retains == 0 && contexts[device].id)
        abandon(&contexts[device]);
    return cudaSuccess;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    API(cuDevicePrimaryCtxRelease, NEEDS_DRIVER, release(dev));
}

static cudaError_t reset(int device) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    return contexts[device].id ? finish_and_end(&contexts[device]) : sticky_error;
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev) {
    API(DeviceReset, NEEDS_DRIVER, reset(dev));
}

static cudaError_t get_state(int device, unsigned *flags, int *active) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    if (flags)
        *flags = 0;
    return GIVE(active, contexts[device].id != 0);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active) {
    API(cuDevicePrimaryCtxGetState, NEEDS_DRIVER, get_state(dev, flags, active));
}

static cudaError_t push(CUcontext context) {
    const cudaError_t error = is_primary(context) ? cudaSuccess : context_check(context);
    if (depth == STACK_MAX)
        fatal("more than %d contexts on one thread's stack", STACK_MAX);
    if (!error)
        stack[depth++] = (uint8_t)(context - contexts);
    return error;
}

static cudaError_t create(CUcontext *out, int device) {
    if (!device_exists(device))
        return cudaErrorInvalidDevice;
    if (!out)
        return cudaErrorInvalidValue;
    for (int i = DEVICES_MAX; i < CONTEXTS_MAX; i++) {
        if (!contexts[i].id) {
            const cudaError_t error = begin(&contexts[i], device);
            return error ? error : push(*out = &contexts[i]);
        }
    }
    return cudaErrorMemoryAllocation;
}

FORM(cuCtxCreate_v2, (CUcontext * context, unsigned flags, CUdevice device)) {
    (void)flags;
    API(cuCtxCreate, NEEDS_DRIVER, create(context, device));
}

FORM(cuCtxCreate_v3,
     (CUcontext * context, void *affinities, int count, unsigned flags, CUdevice device)) {
    (void)affinities, (void)count, (void)flags;
    API(cuCtxCreate, NEEDS_DRIVER, create(context, device));
}

FORM(cuCtxCreate_v4, (CUcontext * context, void *parameters, unsigned flags, CUdevice device)) {
    (void)parameters, (void)flags;
    API(cuCtxCreate, NEEDS_DRIVER, create(context, device));
}

static cudaError_t destroy(CUcontext context) {
    if (is_primary(context) || context_check(context))
        return cudaErrorDeviceUninitialized;
    const cudaError_t error = finish_and_end(context);
    depth -= !error && context_current() == context;
    return error;
}

CUresult cuCtxDestroy(CUcontext ctx) {
    API(cuCtxDestroy, NEEDS_DRIVER, destroy(ctx));
}

/* ---- The current one ---- */

CUresult cuCtxPushCurrent(CUcontext ctx) {
    API(cuCtxPushCurrent, NEEDS_DRIVER, push(ctx));
}

static cudaError_t pop(CUcontext *out) {
    if (depth == 0)
        return cudaErrorDeviceUninitialized;
    if (out)
        *out = context_current();
    depth--;
    return cudaSuccess;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    API(cuCtxPopCurrent, NEEDS_DRIVER, pop(pctx));
}

static cudaError_t replace(CUcontext context) {
    const unsigned before = depth;
    depth -= depth > 0;
    const cudaError_t error = context ? push(context) : cudaSuccess;
    if (error)
        depth = before;
    return error;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    API(cuCtxSetCurrent, NEEDS_DRIVER, replace(ctx));
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    API(cuCtxGetCurrent, NEEDS_DRIVER, GIVE(pctx, context_current()));
}

static cudaError_t get_id(CUcontext context, unsigned long long *id) {
    const cudaError_t error = context_check(context);
    return error ? error : GIVE(id, context->id);
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId) {
    API(cuCtxGetId, NEEDS_DRIVER, get_id(ctx ? ctx : context_current(), ctxId));
}

/* A primary context keeps its device through a reset. */
static cudaError_t get_device(CUcontext context, CUdevice *device) {
    const cudaError_t error = is_primary(context) ? cudaSuccess : context_check(context);
    return error ? error : GIVE(device, context->device);
}

FORM(cuCtxGetDevice, (CUdevice * device)) {
    API(GetDevice, NEEDS_DRIVER, get_device(context_current(), device));
}

FORM(cuCtxGetDevice_v2, (CUdevice * device, CUcontext context)) {
    API(GetDevice, NEEDS_DRIVER, get_device(context ? context : context_current(), device));
}

CUresult cuCtxGetFlags(unsigned *flags) {
    API(cuCtxGetFlags, NEEDS_CONTEXT, GIVE(flags, 0));
}

/* ---- Other processes ---- */

bool context_is_locked_out(int device) {
    return settings.exclusive &&
           !node_can_take_device(settings.physical[device], settings.is_mps_client);
}

/* Counts the records of the living, and drops those of the dead. */
static unsigned count(enum table table, uint64_t device, pid_t pid) {
    unsigned found = 0;
    struct snapshot record;
    for (uint32_t i = 0; record_next(table, &i, &record);) {
        const uint32_t owner = ref_owner(record.ref);
        if (!node_is_alive(owner))
            record_drop(table, record.ref);
        else if (record.fields[CONTEXT_DEVICE] == device)
            found += pid == CONTEXT_ANY_PID || node_pid(owner) == pid;
    }
    return found;
}

unsigned context_count(int physical, pid_t pid) {
    return count(TABLE_CONTEXTS, (uint64_t)physical, pid);
}

void context_join_mps(void) {
    if (settings.is_mps_client)
        record_add(TABLE_MPS_CLIENTS, (uint64_t[RECORD_FIELDS]){0});
}

bool context_is_mps_client(pid_t pid) {
    return count(TABLE_MPS_CLIENTS, 0, pid);
}
