/* The contexts that the library has met, and whether they still live.
 *
 * CUDA announces no reset, and gives the handles of what has ended to what comes next. Only a
 * context's id is never reused, so each use of a context compares that first. */
#include "client/src/gpu/context.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { COUNT_UNKNOWN = 0, COUNT_FORKED = -1 };

/* A slot keeps its device for good. Those after the devices' are for the program's own contexts. */
static struct slot {
    _Atomic gpu_context
        context; /* the latest, negated once it has ended; set last, and ended first */
    _Atomic(CUcontext) handle; /* a primary context keeps it through a reset */
    _Atomic uint64_t id;
    int own_device;
    atomic_bool is_retained; /* by the library, which made it */
} slots[GPU_CONTEXTS_MAX];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for changing a slot */
static atomic_int device_count, own_count;

__thread struct gpu_scope *gpu_innermost __attribute__((tls_model("initial-exec")));

/* ---- Devices ---- */

int gpu_known_devices(void) {
    const int count = atomic_load_explicit(&device_count, memory_order_acquire);
    return count > 0 ? count : 0;
}

static const char *why_no_gpu(CUresult result) {
    switch (result) {
    case CUDA_SUCCESS:
    case CUDA_ERROR_NO_DEVICE:
        return "no CUDA device is visible";
    case CUDA_ERROR_STUB_LIBRARY:
        return "the NVIDIA driver is missing or too old";
    case CUDA_ERROR_NOT_INITIALIZED:
        return "CUDA does not start, as in a child forked after its parent began to use it";
    default:
        return gpu_error_text((int)result);
    }
}

int gpu_device_count(struct error *error) {
    int count = atomic_load_explicit(&device_count, memory_order_acquire);
    if (count > 0)
        return count;
    if (count == COUNT_FORKED)
        return error_set(error, -ENODEV,
                         "CUDA cannot be used in a child forked after its parent began to use it; "
                         "fork earlier, or exec (in Python, use the spawn start method)");
    CUresult result = driver_start();
    if (result == CUDA_SUCCESS && (result = driver_calls.device_count(&count)) == CUDA_SUCCESS &&
        count > 0) {
        count = count < GPU_DEVICES_MAX ? count : GPU_DEVICES_MAX;
        device_count = count;
        return count;
    }
    return error_set(error, -ENODEV, "there is no GPU: %s; a pool of \"host\" memory needs none",
                     why_no_gpu(result));
}

const char *gpu_error_text(int status) {
    const char *text = driver_error_text((CUresult)status);
    return text ? text : "an error that the driver cannot name";
}

void gpu_after_fork(void) {
    if (device_count != COUNT_UNKNOWN)
        device_count = COUNT_FORKED;
}

int gpu_current_device(void) {
    const int count = gpu_known_devices();
    if (count <= 1)
        return count - 1;
    CUdevice device;
    const CUresult result = driver_calls.context_device(&device);
    if (result == CUDA_SUCCESS)
        return device < count ? device : -1;
    CUcontext handle;
    if (driver_calls.context_current(&handle) != CUDA_SUCCESS)
        return -1;
    for (device = 0; handle && device < count; device++)
        if (slots[device].handle == handle) /* which has been reset */
            return device;
    return handle ? -1 : 0;
}

/* ---- Slots ---- */

/* For walking the slots in use, from next_index(-1) until GPU_CONTEXTS_MAX. */
static int next_index(int index) {
    const int count = gpu_known_devices();
    index = index + 1 == count ? GPU_DEVICES_MAX : index + 1;
    return count > 0 && index < GPU_DEVICES_MAX + own_count ? index : GPU_CONTEXTS_MAX;
}
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator takes none */
#define FOR_EACH_INDEX(i) for (int i = next_index(-1); (i) < GPU_CONTEXTS_MAX; (i) = next_index(i))

static struct slot *slot_of(gpu_context context) {
    return &slots[gpu_context_index(context)];
}

int gpu_context_device(gpu_context context) {
    return gpu_context_index(context) < GPU_DEVICES_MAX ? gpu_context_index(context)
                                                        : slot_of(context)->own_device;
}

CUcontext gpu_context_handle(gpu_context context) {
    return slot_of(context)->handle;
}

bool gpu_context_has_ended(gpu_context context) {
    return context < GPU_CONTEXTS_MAX || slot_of(context)->context != context;
}

ALWAYS_INLINE bool has_id(gpu_context context, uint64_t id) {
    return context > 0 && slot_of(context)->id == id && !gpu_context_has_ended(context);
}

static void end(struct slot *slot) {
    slot->context = -abs(slot->context);
}

static gpu_context begin(struct slot *slot, CUcontext handle, uint64_t id) {
    if (slot->context > 0 && slot->id == id)
        return slot->context;
    end(slot);
    slot->handle = handle;
    slot->id = id;
    const gpu_context context =
        (-slot->context / GPU_CONTEXTS_MAX + 1) * GPU_CONTEXTS_MAX + (int)(slot - slots);
    slot->context = context;
    return context;
}

/* Any other failure says nothing of the context. */
static bool is_gone(const struct slot *slot) {
    unsigned long long id;
    const CUresult result = driver_calls.context_id(slot->handle, &id);
    return result == CUDA_SUCCESS
               ? id != slot->id
               : result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
                     result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_DEINITIALIZED;
}

bool gpu_context_is_alive(gpu_context context) {
    if (gpu_context_has_ended(context) || gpu_known_devices() == 0)
        return false;
    struct slot *slot = slot_of(context);
    if (!is_gone(slot))
        return !gpu_context_has_ended(context);
    pthread_mutex_lock(&lock);
    if (slot->context == context)
        end(slot);
    pthread_mutex_unlock(&lock);
    return false;
}

uint64_t gpu_count_ended_contexts(void) {
    /* Each slot's figure comes from one reading, so it never runs ahead of the slot, nor behind. */
    uint64_t count = 0;
    FOR_EACH_INDEX (index) {
        gpu_context_is_alive(slots[index].context);
        const gpu_context last = slots[index].context;
        count += (uint64_t)(abs(last) / GPU_CONTEXTS_MAX - (last > 0));
    }
    return count;
}

/* ---- Meeting contexts. The lock is held. ---- */

static bool is_active(int device) {
    unsigned flags;
    int active = 0;
    return driver_calls.primary_state(device, &flags, &active) == CUDA_SUCCESS && active;
}

/* The library keeps no reference to a context that the program made, so that the program's last
 * release ends it as it would without us. */
static CUresult meet_primary(int device, bool may_make, gpu_context *context) {
    struct slot *slot = &slots[device];
    CUcontext handle = slot->handle;
    unsigned long long id;
    CUresult result = handle ? driver_calls.context_id(handle, &id) : CUDA_ERROR_INVALID_CONTEXT;
    if (result != CUDA_SUCCESS) {
        const bool was_active = is_active(device);
        if (!was_active && !may_make)
            return CUDA_ERROR_CONTEXT_IS_DESTROYED;
        if ((result = driver_calls.primary_retain(&handle, device)) != CUDA_SUCCESS)
            return result;
        result = driver_calls.context_id(handle, &id);
        if (was_active || slot->is_retained)
            driver_calls.primary_release(device);
        else
            slot->is_retained = true;
    }
    if (result == CUDA_SUCCESS)
        *context = begin(slot, handle, id);
    return result;
}

static gpu_context meet_own(CUcontext handle, uint64_t id, int device) {
    struct slot *const first = &slots[GPU_DEVICES_MAX], *const last = first + own_count;
    for (struct slot *slot = first; slot < last; slot++)
        if (slot->context > 0 && slot->id == id)
            return slot->context;
    for (struct slot *slot = first; slot < last; slot++)
        if (slot->own_device == device && (slot->context <= 0 || is_gone(slot)))
            return begin(slot, handle, id);
    if (last == slots + GPU_CONTEXTS_MAX)
        return GPU_NO_CONTEXT;
    last->own_device = device;
    own_count++;
    return begin(last, handle, id);
}

static gpu_context meet(CUcontext handle, uint64_t id) {
    CUdevice device;
    if (driver_calls.context_push(handle) != CUDA_SUCCESS)
        return GPU_NO_CONTEXT;
    const CUresult result = driver_calls.context_device(&device);
    driver_calls.context_pop(&(CUcontext){NULL});
    if (result != CUDA_SUCCESS || device >= gpu_known_devices())
        return GPU_NO_CONTEXT;
    gpu_context primary = GPU_NO_CONTEXT;
    const CUresult met = meet_primary(device, false, &primary);
    if (met != CUDA_SUCCESS && met != CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return GPU_NO_CONTEXT;
    return has_id(primary, id) ? primary : meet_own(handle, id, device);
}

/* ---- Finding them ---- */

/* A NULL handle means the current one. */
static gpu_context find_by_handle(CUcontext handle) {
    unsigned long long id;
    if (gpu_known_devices() == 0 || driver_calls.context_id(handle, &id) != CUDA_SUCCESS)
        return GPU_NO_CONTEXT;
    FOR_EACH_INDEX (index) {
        const gpu_context context = slots[index].context;
        if (has_id(context, id))
            return context;
    }
    if (!handle && driver_calls.context_current(&handle) != CUDA_SUCCESS)
        return GPU_NO_CONTEXT;
    pthread_mutex_lock(&lock);
    const gpu_context context = meet(handle, id);
    pthread_mutex_unlock(&lock);
    return context;
}

gpu_context gpu_current_context(void) {
    return find_by_handle(NULL);
}

gpu_context gpu_stream_context(gpu_stream stream) {
    CUcontext handle;
    return gpu_known_devices() > 0 && driver_calls.stream_context(stream, &handle) == CUDA_SUCCESS
               ? find_by_handle(handle)
               : GPU_NO_CONTEXT;
}

static gpu_context find_at(int index) {
    gpu_context context = slots[index].context;
    if (gpu_context_is_alive(context))
        return context;
    context = GPU_NO_CONTEXT;
    if (index < GPU_DEVICES_MAX && is_active(index)) {
        pthread_mutex_lock(&lock);
        meet_primary(index, false, &context);
        pthread_mutex_unlock(&lock);
    }
    return context;
}

gpu_context gpu_find_context(int device) {
    gpu_context context = gpu_current_context();
    if (context >= 0 && (device < 0 || gpu_context_device(context) == device))
        return context;
    FOR_EACH_INDEX (index)
        if ((device < 0 || gpu_context_device(index) == device) && (context = find_at(index)) >= 0)
            return context;
    return GPU_NO_CONTEXT;
}

int gpu_primary_context(int device, gpu_context *context) {
    *context = GPU_NO_CONTEXT;
    if (device < 0 || device >= gpu_known_devices())
        return CUDA_ERROR_INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    const CUresult result = meet_primary(device, true, context);
    pthread_mutex_unlock(&lock);
    return (int)result;
}

unsigned gpu_live_contexts(gpu_context contexts[GPU_CONTEXTS_MAX]) {
    unsigned count = 0;
    gpu_current_context();
    FOR_EACH_INDEX (index)
        if ((contexts[count] = find_at(index)) >= 0)
            count++;
    return count;
}

bool gpu_context_is_current(gpu_context context) {
    unsigned long long id;
    const CUresult result = driver_calls.context_id(NULL, &id);
    if (result == CUDA_SUCCESS)
        return has_id(context, id);
    return result == CUDA_ERROR_INVALID_CONTEXT && gpu_context_index(context) == 0 &&
           gpu_current_device() == 0 && gpu_context_is_alive(context);
}

/* ---- Scopes ---- */

enum { PUSH_TRIES = 3 };

static int make_current(struct gpu_scope *scope) {
    unsigned long long id;
    if (scope->context >= 0 && scope->context < GPU_DEVICES_MAX)
        scope->context = gpu_find_context(scope->context);
    if (gpu_context_has_ended(scope->context))
        return GPU_CONTEXT_ENDED;
    if (driver_calls.context_id(NULL, &id) == CUDA_SUCCESS && has_id(scope->context, id))
        return 0;
    CUcontext handle = gpu_context_handle(scope->context);
    if (!gpu_context_is_alive(scope->context))
        return GPU_CONTEXT_ENDED;
    /* To the caller a failure here is one of its own call, which may cost it a block. */
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    for (int tries = 0; tries < PUSH_TRIES && result == CUDA_ERROR_OUT_OF_MEMORY; tries++)
        result = driver_calls.context_push(handle);
    scope->is_pushed = result == CUDA_SUCCESS;
    return (int)result;
}

void gpu_enter(struct gpu_scope *scope, gpu_context context) {
    *scope = (struct gpu_scope){.context = context, .mode_before = -1, .outer = gpu_innermost};
    gpu_innermost = scope;
    if (gpu_known_devices() == 0) {
        scope->status = CUDA_ERROR_NOT_INITIALIZED;
        return;
    }
    scope->status = make_current(scope);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (driver_calls.exchange_capture_mode(&mode) == CUDA_SUCCESS)
        scope->mode_before = (int)mode;
}

void gpu_leave(const struct gpu_scope *scope) {
    if (scope->mode_before >= 0)
        driver_calls.exchange_capture_mode(
            &(CUstreamCaptureMode){(CUstreamCaptureMode)scope->mode_before});
    if (scope->is_pushed)
        driver_calls.context_pop(&(CUcontext){NULL});
    gpu_innermost = scope->outer;
}

/* A driver that has shut down says so, and its library stays loaded. The lock is not taken, since
 * one of the program's threads may be making a context. */
bool gpu_finish(void) {
    bool has_ended = true;
    FOR_EACH_INDEX (index) {
        struct slot *slot = &slots[index];
        if (atomic_exchange(&slot->is_retained, false))
            driver_calls.primary_release(index);
        has_ended &= slot->context <= 0 || is_gone(slot);
    }
    return has_ended;
}
