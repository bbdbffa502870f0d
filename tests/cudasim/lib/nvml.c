/* libnvidia-ml.so.1: the part of NVML that names a GPU's device nodes, the nodes themselves, and
 * what PyTorch asks of any NVML that it finds.
 *
 * They are plain files under the state folder, laid out as under a real root, so a test takes a GPU
 * from a user with chmod. Like the real library it ignores CUDA_VISIBLE_DEVICES, makes the nodes
 * that are missing, and keeps the control node open. Minor numbers are not in the devices' order.
 */
#include "tests/cudasim/driver/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
};
enum { PARENT = DEVICES_MAX, FIRST_CAPABILITY = 3, NAME_BYTES = 64 };

/* A handle is the address of a physical device's place, or of the MIG parent's. */
typedef const char *handle;
static const char places[DEVICES_MAX + 1];
static int control = -1;
static unsigned users; /* each start needs a shutdown of its own */

EXPORTED int nvmlInit(void);
EXPORTED int nvmlInit_v2(void);
EXPORTED int nvmlShutdown(void);
EXPORTED const char *nvmlErrorString(int result);
EXPORTED int nvmlDeviceGetHandleByUUID(const char *uuid, handle *device);
EXPORTED int nvmlDeviceGetMinorNumber(handle device, unsigned *minor);
EXPORTED int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle instance, handle *device);
EXPORTED int nvmlDeviceGetGpuInstanceId(handle instance, unsigned *id);
EXPORTED int nvmlDeviceGetComputeInstanceId(handle instance, unsigned *id);
EXPORTED int nvmlDeviceGetCount_v2(unsigned *count);
EXPORTED int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device);
EXPORTED int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, handle *device);
EXPORTED int nvmlDeviceGetUUID(handle device, char *uuid, unsigned size);
EXPORTED int nvmlDeviceGetComputeRunningProcesses(handle device, unsigned *count, void *processes);
EXPORTED int nvmlDeviceGetNvLinkRemoteDeviceType(handle device, unsigned link, void *type);
EXPORTED int nvmlDeviceGetNvLinkRemotePciInfo_v2(handle device, unsigned link, void *pci);
EXPORTED int nvmlSystemGetCudaDriverVersion_v2(int *version);

static unsigned minor_of(int physical) {
    return physical == PARENT ? 1 : (unsigned)physical ^ 1;
}

static unsigned gpu_instance_of(int physical) {
    return (unsigned)physical + 1;
}

/* ---- The files ---- */

/* Any user may share them, so the modes ignore the umask. What exists is left as it is. */
static void make_folder(int root, const char *name) {
    if (mkdirat(root, name, 0700) == 0)
        fchmodat(root, name, 0777, 0);
}

static void make_file(int root, const char *name, mode_t mode, const char *text) {
    char draft[NAME_BYTES];
    snprintf(draft, sizeof draft, "draft-%d-%u", getpid(), geteuid());
    const int fd = openat(root, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    if (write(fd, text, strlen(text)) >= 0 && fchmod(fd, mode) == 0)
        (void)!linkat(root, draft, root, name, 0);
    unlinkat(root, draft, 0);
    close(fd);
}

static void make_node(int root, const char *stem, unsigned minor, mode_t mode) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "dev/%s%u", stem, minor);
    make_file(root, name, mode, "");
}

static void make_capabilities(int root) {
    static const char *const folders[] = {"dev/nvidia-caps", "proc", "proc/driver",
                                          "proc/driver/nvidia-caps"};
    for (size_t i = 0; i < sizeof folders / sizeof *folders; i++)
        make_folder(root, folders[i]);
    char table[(DEVICES_MAX + 1) * NAME_BYTES] = "config 1\nmonitor 2\n";
    for (int physical = 0; physical < DEVICES_MAX; physical++) {
        const unsigned minor = FIRST_CAPABILITY + 2 * (unsigned)physical;
        const unsigned gpu = minor_of(PARENT), gi = gpu_instance_of(physical);
        snprintf(table + strlen(table), sizeof table - strlen(table),
                 "gpu%u/gi%u/access %u\ngpu%u/gi%u/ci0/access %u\n", gpu, gi, minor, gpu, gi,
                 minor + 1);
        for (unsigned level = 0; level < 2 && physical < settings.physical_count; level++)
            make_node(root, "nvidia-caps/nvidia-cap", minor + level, 0444);
    }
    make_file(root, "proc/driver/nvidia-caps/mig-minors", 0444, table);
}

/* It reads the environment each time, since a forked child may choose other GPUs. */
int nvmlInit_v2(void) {
    settings_read();
    const char *folder = getenv("CUDASIM_DIR");
    if (!settings.has_driver || !folder || !*folder)
        return DRIVER_NOT_LOADED;
    make_folder(AT_FDCWD, folder);
    const int root = open(folder, O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return DRIVER_NOT_LOADED;
    make_folder(root, "dev");
    make_file(root, "dev/nvidiactl", 0666, "");
    for (int physical = 0; physical < settings.physical_count; physical++)
        make_node(root, "nvidia", minor_of(settings.is_mig ? PARENT : physical), 0666);
    if (settings.is_mig)
        make_capabilities(root);
    if (control < 0)
        control = openat(root, "dev/nvidiactl", O_RDWR | O_CLOEXEC);
    close(root);
    users += control >= 0;
    return control >= 0 ? SUCCESS : DRIVER_NOT_LOADED;
}

int nvmlInit(void) {
    return nvmlInit_v2();
}

int nvmlShutdown(void) {
    if (control < 0)
        return UNINITIALIZED;
    if (--users)
        return SUCCESS;
    close(control);
    control = -1;
    return SUCCESS;
}

/* ---- Questions ---- */

const char *nvmlErrorString(int result) {
    return result == NOT_FOUND           ? "Not Found"
           : result == NOT_SUPPORTED     ? "Not Supported"
           : result == DRIVER_NOT_LOADED ? "Driver Not Loaded"
                                         : "Unknown Error";
}

static const char *uuid_of(int physical, char text[NAME_BYTES]) {
    const cudaUUID_t uuid = settings_uuid(physical);
    char *end = stpcpy(text, settings.is_mig && physical != PARENT ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++)
        end += snprintf(end, 4, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                        (unsigned char)uuid.bytes[i]);
    return text;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, handle *device) {
    if (control < 0)
        return UNINITIALIZED;
    for (int physical = 0; physical <= PARENT; physical++) {
        const bool exists =
            physical == PARENT ? settings.is_mig : physical < settings.physical_count;
        char text[NAME_BYTES];
        if (exists && strcmp(uuid_of(physical, text), uuid) == 0) {
            *device = &places[physical];
            return SUCCESS;
        }
    }
    return NOT_FOUND;
}

static int check(handle device, bool must_be_instance) {
    if (control < 0)
        return UNINITIALIZED;
    if (device < places || device > places + PARENT)
        return INVALID_ARGUMENT;
    const bool is_instance = settings.is_mig && device != places + PARENT;
    return is_instance == must_be_instance ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMinorNumber(handle device, unsigned *minor) {
    const int result = check(device, false);
    if (result == SUCCESS)
        *minor = minor_of((int)(device - places));
    return result;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle instance, handle *device) {
    const int result = check(instance, true);
    if (result == SUCCESS)
        *device = &places[PARENT];
    return result;
}

int nvmlDeviceGetGpuInstanceId(handle instance, unsigned *id) {
    const int result = check(instance, true);
    if (result == SUCCESS)
        *id = gpu_instance_of((int)(instance - places));
    return result;
}

int nvmlDeviceGetComputeInstanceId(handle instance, unsigned *id) {
    const int result = check(instance, true);
    if (result == SUCCESS)
        *id = 0;
    return result;
}

/* ---- What PyTorch asks ---- */

int nvmlDeviceGetCount_v2(unsigned *count) {
    if (control < 0)
        return UNINITIALIZED;
    *count = settings.is_mig ? 1 : (unsigned)settings.physical_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device) {
    unsigned count;
    const int result = nvmlDeviceGetCount_v2(&count);
    if (result != SUCCESS || index >= count)
        return result != SUCCESS ? result : INVALID_ARGUMENT;
    *device = &places[settings.is_mig ? PARENT : index];
    return SUCCESS;
}

/* The id is DOMAIN:BUS:DEVICE.FUNCTION. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, handle *device) {
    const char *bus = strchr(bus_id, ':');
    if (!bus)
        return INVALID_ARGUMENT;
    const int result =
        nvmlDeviceGetHandleByIndex_v2((unsigned)strtoul(bus + 1, NULL, 16) - FIRST_BUS, device);
    return result == INVALID_ARGUMENT ? NOT_FOUND : result;
}

int nvmlDeviceGetUUID(handle device, char *uuid, unsigned size) {
    char text[NAME_BYTES];
    const int result = check(device, false);
    if (result != SUCCESS && result != NOT_SUPPORTED)
        return result;
    return (unsigned)snprintf(uuid, size, "%s", uuid_of((int)(device - places), text)) < size
               ? SUCCESS
               : INSUFFICIENT_SIZE;
}

/* It lists none, as in a container. */
int nvmlDeviceGetComputeRunningProcesses(handle device, unsigned *count, void *processes) {
    (void)processes;
    *count = 0;
    return check(device, false);
}

/* No GPU has NVLink. */
int nvmlDeviceGetNvLinkRemoteDeviceType(handle device, unsigned link, void *type) {
    (void)device, (void)link, (void)type;
    return NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(handle device, unsigned link, void *pci) {
    (void)device, (void)link, (void)pci;
    return NOT_SUPPORTED;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = CUDART_VERSION;
    return SUCCESS;
}
