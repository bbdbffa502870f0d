/* gpu.h's devices. */
#include "tests/simulation/guest/cuda.h"

#include <string.h>

enum { UNLOADING = 4 };

struct machine machine;

int cuda_begin_call(void) {
    fiber_may_be_preempted();
    return machine.has_ended ? UNLOADING : 0;
}

void cuda_shut_down(void) {
    machine.has_ended = true;
    space_drop_imports(own_space());
}

void gpu_enter(struct gpu_scope *scope, int device) {
    EXPECT(device >= 0 && machine.used & BIT(device));
    scope->device_before = guest_thread.device;
    guest_thread.device = device;
}

void gpu_leave(const struct gpu_scope *scope) {
    guest_thread.device = scope->device_before;
}

int gpu_describe(int device, struct gpu_description *description) {
    *description = (struct gpu_description){.name = "Paper GPU", .total_bytes = DEVICE_BYTES};
    memcpy(description->uuid, devices[machine.memories[device]].uuid, sizeof description->uuid);
    return 0;
}

uint64_t gpu_active_devices(void) {
    return machine.has_ended ? 0 : machine.used;
}

/* clang-format off */
int gpu_device_count(struct error *error) { return machine.device_count; }
int gpu_current_device(void) { return guest_thread.device; }
const char *gpu_error_text(int status) { return "the paper GPU says no"; }
void gpu_never_restore_device(void) {}
void gpu_after_fork(void) {}
bool gpu_has_ended(void) { return machine.has_ended; }
bool gpu_can_reach(int device, int owner) { return true; }
bool gpu_can_record_context(void) { return machine.can_record_context; }
/* clang-format on */
