/* gpu.h's devices. */
#include "tests/simulation/guest/cuda.h"

#include <string.h>

enum { UNLOADING = 4 };

struct machine machine;

int cuda_begin_vmm_call(void) {
    fiber_may_be_preempted();
    return machine.has_ended ? UNLOADING : 0;
}

int cuda_begin_call(void) {
    const int status = cuda_begin_vmm_call();
    struct gpu_scope *scope = guest_thread.scope;
    if (status != 0 || !scope || !gpu_context_has_ended(scope->context))
        return status;
    seen.call_in_old_context++;
    return scope->status = GPU_CONTEXT_ENDED;
}

void cuda_reset(void) {
    machine.resets++;
    space_drop_views(own_space(), VIEW_IMPORT);
    space_drop_views(own_space(), VIEW_OWN);
    cuda_create_streams();
}

void cuda_shut_down(void) {
    machine.has_ended = true;
    space_drop_views(own_space(), VIEW_IMPORT);
}

/* Each device has one context, which lasts until a reset or until CUDA shuts down. */
static gpu_context context_on(int device) {
    return device >= 0 && machine.used & BIT(device) && !machine.has_ended
               ? GPU_CONTEXTS_MAX * (machine.resets + 1) + device
               : GPU_NO_CONTEXT;
}

gpu_context gpu_find_context(int device) {
    if (device >= 0)
        return context_on(device);
    return gpu_current_context() >= 0 ? gpu_current_context()
                                      : context_on(__builtin_ffs((int)machine.used) - 1);
}

int gpu_primary_context(int device, gpu_context *context) {
    EXPECT(device >= 0 && machine.used & BIT(device));
    *context = context_on(device);
    return machine.has_ended ? UNLOADING : 0;
}

unsigned gpu_live_contexts(gpu_context contexts[GPU_CONTEXTS_MAX]) {
    unsigned count = 0;
    for (int device = 0; device < machine.device_count; device++)
        if ((contexts[count] = context_on(device)) >= 0)
            count++;
    return count;
}

void gpu_enter(struct gpu_scope *scope, gpu_context context) {
    if (context >= 0 && context < GPU_DEVICES_MAX)
        context = gpu_find_context(context);
    /* The mode is of no use here, so its place keeps the device. */
    *scope = (struct gpu_scope){.context = context,
                                .status = gpu_context_has_ended(context) ? GPU_CONTEXT_ENDED : 0,
                                .mode_before = guest_thread.device,
                                .outer = guest_thread.scope};
    guest_thread.scope = scope;
    if (context < 0)
        return;
    guest_thread.device = gpu_context_device(context);
    EXPECT(machine.used & BIT(guest_thread.device));
}

void gpu_leave(const struct gpu_scope *scope) {
    guest_thread.device = scope->mode_before;
    guest_thread.scope = scope->outer;
}

int gpu_describe(int device, struct gpu_description *description) {
    *description = (struct gpu_description){.name = "Paper GPU", .total_bytes = DEVICE_BYTES};
    memcpy(description->uuid, devices[machine.memories[device]].uuid, sizeof description->uuid);
    return 0;
}

/* clang-format off */
int gpu_device_count(struct error *error) { return machine.device_count; }
int gpu_current_device(void) { return guest_thread.device; }
const char *gpu_error_text(int status) { return "the paper GPU says no"; }
int gpu_context_device(gpu_context context) { return gpu_context_index(context); }
gpu_context gpu_current_context(void) { return context_on(guest_thread.device); }
bool gpu_context_is_current(gpu_context context) { return context == gpu_current_context(); }
bool gpu_context_is_alive(gpu_context context) { return !gpu_context_has_ended(context); }
bool gpu_context_has_ended(gpu_context context) { return context / GPU_CONTEXTS_MAX <= machine.resets; }
uint64_t gpu_count_ended_contexts(void) { return (uint64_t)machine.resets; }
void gpu_after_fork(void) {}
bool gpu_finish(void) { return machine.has_ended; }
bool gpu_can_reach(int device, int owner) { return true; }
bool gpu_can_record_context(void) { return machine.can_record_context; }
/* clang-format on */
