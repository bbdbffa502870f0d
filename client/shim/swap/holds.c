#include "client/shim/swap/holds.h"

#include <dirent.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/shim/start.h"
#include "client/shim/swap/gate.h"
#include "common/macros.h"

#define NO_PROC "/proc cannot be read, so what else uses its memory is not known"

struct sign {
    const char *text, *reason;
};

static const char *_Atomic held_for;
static atomic_bool has_started;

void hold_awake(const char *reason) {
    const char *none = NULL;
    if (reason && atomic_compare_exchange_strong(&held_for, &none, reason) && has_started)
        library->swap->hold(reason);
}

/* A pause looks for a hold after it has closed the gate, so either that sees this or this sees
 * that.
 */
void hold_and_wake(const char *reason) {
    hold_awake(reason);
    if (has_started && !gate_is_inside() && gate_enter(true) == CUDA_SUCCESS)
        gate_leave();
}

const char *holds_reason(void) {
    return held_for;
}

static const char *find_sign(const char *line, const struct sign *signs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strstr(line, signs[i].text))
            return signs[i].reason;
    return NULL;
}

/* The others would wait for a rank that sleeps, in kernels that never let them sleep in turn. */
static const char *look_at_ranks(void) {
    static const char *const sizes[] = {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                        "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        const char *size = secure_getenv(sizes[i]);
        if (size && strtol(size, NULL, 10) > 1)
            return "it is one of several ranks";
    }
    return NULL;
}

/* These drivers can pin GPU memory with no CUDA call. */
static const char *look_at_descriptors(void) {
    static const struct sign signs[] = {
        {"/infiniband/uverbs", "it has an RDMA device open"},
        {"/dev/cxi", "it has an RDMA device open"},
        {"/dev/gdrdrv", "it uses GDRCopy"},
        {"/dev/nvidia-fs", "it uses GPUDirect Storage"},
    };
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return NO_PROC;
    const char *reason = NULL;
    for (const struct dirent *each; !reason && (each = readdir(folder));) {
        char path[PATH_MAX];
        const ssize_t length = readlinkat(dirfd(folder), each->d_name, path, sizeof path - 1);
        path[length > 0 ? length : 0] = '\0';
        reason = find_sign(path, signs, LENGTH(signs));
    }
    closedir(folder);
    return reason;
}

/* These parts of the driver submit work by private calls, and are loaded when first used. */
static const char *look_at_code(void) {
    static const struct sign signs[] = {
        {"/libnvcuvid.so", "it decodes video"},
        {"/libnvidia-encode.so", "it encodes video"},
        {"/libnvidia-opticalflow.so", "it computes optical flow"},
        {"/libnvoptix.so", "it uses OptiX"},
    };
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return NO_PROC;
    const char *reason = NULL;
    unsigned drivers = 0;
    for (char line[PATH_MAX]; !reason && fgets(line, sizeof line, maps);) {
        reason = find_sign(line, signs, LENGTH(signs));
        drivers += strstr(line, " r-xp ") && strstr(line, "/libcuda.so");
    }
    fclose(maps);
    return drivers > 1 ? "it has loaded a second copy of the driver" : reason;
}

const char *holds_check(void) {
    hold_awake(held_for ? NULL : look_at_descriptors());
    hold_awake(held_for ? NULL : look_at_code());
    return held_for;
}

void holds_start(void) {
    hold_awake(look_at_ranks());
    has_started = true;
    if (held_for)
        library->swap->hold(held_for);
}
