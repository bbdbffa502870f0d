/* Starting the library, and finding and describing GPUs. */
#include "library.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A handle is the address of a physical device's place, or of the MIG parent's. */
static struct nvmlDevice_st { char unused; } places[PARENT + 1];
static int control = -1;
static unsigned users; /* each start needs a shutdown of its own */

/* It is never closed, which would drop the locks that libcuda.so.1 has in this process. */
static void open_state(const char *folder) {
    static char opened[PATH_MAX];
    if (strcmp(opened, folder) != 0)
        node_open();
    snprintf(opened, sizeof opened, "%s", folder);
}

/* It reads the environment each time, since a forked child may choose other GPUs. */
int nvmlInit_v2(void) {
    settings_read();
    const char *folder = getenv("CUDASIM_DIR");
    if (!settings.has_nvml)
        return NVML_ERROR_LIBRARY_NOT_FOUND;
    const int opened = settings.has_driver && folder && *folder ? nodes_open(folder) : -1;
    if (opened < 0)
        return NVML_ERROR_DRIVER_NOT_LOADED;
    if (users++)
        close(control);
    control = opened;
    open_state(folder);
    return NVML_SUCCESS;
}

int nvmlInit(void) {
    return nvmlInit_v2();
}

int nvmlShutdown(void) {
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    if (--users == 0)
        close(control);
    return NVML_SUCCESS;
}

const char *nvmlErrorString(int result) {
    switch (result) {
    case NVML_ERROR_NOT_FOUND:
        return "Not Found";
    case NVML_ERROR_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_ERROR_NO_PERMISSION:
        return "Insufficient Permissions";
    case NVML_ERROR_DRIVER_NOT_LOADED:
        return "Driver Not Loaded";
    case NVML_ERROR_LIBRARY_NOT_FOUND:
        return "NVML Shared Library Not Found";
    default:
        return "Unknown Error";
    }
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = CUDART_VERSION;
    return NVML_SUCCESS;
}

/* ---- Finding ---- */

static bool has_parent(void) {
    return settings.whole_count < settings.physical_count;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    *count = (unsigned)settings.whole_count + has_parent();
    return NVML_SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, nvml_device *device) {
    unsigned count;
    const int result = nvmlDeviceGetCount_v2(&count);
    if (result != NVML_SUCCESS || index >= count)
        return result != NVML_SUCCESS ? result : NVML_ERROR_INVALID_ARGUMENT;
    *device = &places[(int)index == settings.whole_count ? PARENT : index];
    return NVML_SUCCESS;
}

/* The id is DOMAIN:BUS:DEVICE.FUNCTION. */
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, nvml_device *device) {
    const char *bus = strchr(bus_id, ':');
    if (!bus)
        return NVML_ERROR_INVALID_ARGUMENT;
    const int result =
        nvmlDeviceGetHandleByIndex_v2((unsigned)strtoul(bus + 1, NULL, 16) - FIRST_BUS, device);
    return result == NVML_ERROR_INVALID_ARGUMENT ? NVML_ERROR_NOT_FOUND : result;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, nvml_device *device) {
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    for (int physical = 0; physical <= PARENT; physical++) {
        const bool exists = physical == PARENT ? has_parent() : physical < settings.physical_count;
        char text[UUID_TEXT_BYTES];
        if (exists && strcmp(settings_uuid_text(physical, text), uuid) == 0) {
            *device = &places[physical];
            return NVML_SUCCESS;
        }
    }
    return NVML_ERROR_NOT_FOUND;
}

/* ---- Describing ---- */

int device_of(nvml_device device, int *physical) {
    if (!users)
        return NVML_ERROR_UNINITIALIZED;
    if (device < places || device > places + PARENT)
        return NVML_ERROR_INVALID_ARGUMENT;
    *physical = (int)(device - places);
    return NVML_SUCCESS;
}

static int check(nvml_device device, bool must_be_instance, int *physical) {
    const int result = device_of(device, physical);
    return result == NVML_SUCCESS && settings_is_instance(*physical) != must_be_instance
               ? NVML_ERROR_NOT_SUPPORTED
               : result;
}

static int fits(int length, unsigned size) {
    return (unsigned)length < size ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

int nvmlDeviceGetUUID(nvml_device device, char *uuid, unsigned size) {
    int physical;
    char text[UUID_TEXT_BYTES];
    const int result = device_of(device, &physical);
    return result ? result
                  : fits(snprintf(uuid, size, "%s", settings_uuid_text(physical, text)), size);
}

int nvmlDeviceGetName(nvml_device device, char *name, unsigned size) {
    int physical;
    const int result = device_of(device, &physical);
    return result ? result
                  : fits(snprintf(name, size, "Simulated GPU %d%s", settings_board(physical),
                                  settings_is_instance(physical) ? " MIG 1g" : ""),
                         size);
}

int nvmlDeviceGetMinorNumber(nvml_device device, unsigned *minor) {
    int physical;
    const int result = check(device, false, &physical);
    if (result == NVML_SUCCESS)
        *minor = minor_of(physical);
    return result;
}

int nvmlDeviceGetMigMode(nvml_device device, unsigned *current, unsigned *pending) {
    int physical;
    const int result = check(device, false, &physical);
    if (result != NVML_SUCCESS || !has_parent())
        return result ? result : NVML_ERROR_NOT_SUPPORTED;
    *current = *pending = physical == PARENT;
    return NVML_SUCCESS;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvml_device instance, nvml_device *device) {
    int physical;
    const int result = check(instance, true, &physical);
    if (result == NVML_SUCCESS)
        *device = &places[PARENT];
    return result;
}

int nvmlDeviceGetGpuInstanceId(nvml_device instance, unsigned *id) {
    int physical;
    const int result = check(instance, true, &physical);
    if (result == NVML_SUCCESS)
        *id = gpu_instance_of(physical);
    return result;
}

int nvmlDeviceGetComputeInstanceId(nvml_device instance, unsigned *id) {
    int physical;
    const int result = check(instance, true, &physical);
    if (result == NVML_SUCCESS)
        *id = 0;
    return result;
}

/* No GPU has NVLink. */
int nvmlDeviceGetNvLinkRemoteDeviceType(nvml_device device, unsigned link, void *type) {
    (void)device, (void)link, (void)type;
    return NVML_ERROR_NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(nvml_device device, unsigned link, void *pci) {
    (void)device, (void)link, (void)pci;
    return NVML_ERROR_NOT_SUPPORTED;
}
