#include "daemon/backend/inventory.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/nvml.h"
#include "common/procfs.h"

#define NVIDIA_VENDOR "0x10de"
#define DISPLAY_CLASS "0x03"

static bool begins_with(const char *device, const char *file, const char *start) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", device, file);
    char *rest = procfs_find(path, start);
    const bool does = rest;
    free(rest);
    return does;
}

static bool is_taken_by_another(const char *device) {
    char path[PATH_MAX], driver[PATH_MAX] = "";
    snprintf(path, sizeof path, "%s/driver", device);
    return readlink(path, driver, sizeof driver - 1) > 0 && strcmp(basename(driver), "nvidia") != 0;
}

bool inventory_has_gpu(const char *pci_devices) {
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*", pci_devices);
    glob_t devices = {0};
    glob(pattern, GLOB_NOSORT, NULL, &devices);
    bool has_one = false;
    for (size_t i = 0; i < devices.gl_pathc && !has_one; i++)
        has_one = begins_with(devices.gl_pathv[i], "vendor", NVIDIA_VENDOR) &&
                  begins_with(devices.gl_pathv[i], "class", DISPLAY_CLASS) &&
                  !is_taken_by_another(devices.gl_pathv[i]);
    globfree(&devices);
    return has_one;
}

bool inventory_has_driver(void) {
    struct nvml nvml;
    struct error ignored;
    if (nvml_start(&nvml, &ignored) < 0)
        return false;
    nvml.shut_down();
    return true;
}

/* Returns false for one that this process may not use. */
static bool describe(const struct nvml *nvml, unsigned index, char uuid[NVML_TEXT_BYTES],
                     bool *is_divided) {
    nvml_device device;
    unsigned current = 0, pending;
    if (nvml->by_index(index, &device) != NVML_SUCCESS ||
        nvml->uuid(device, uuid, NVML_TEXT_BYTES) != NVML_SUCCESS)
        return false;
    *is_divided = nvml->mig_mode(device, &current, &pending) == NVML_SUCCESS && current;
    return true;
}

char *inventory_whole_gpus(struct error *note) {
    struct nvml nvml;
    struct error divided;
    if (nvml_start(&nvml, &divided) < 0)
        return NULL;
    divided.text[0] = '\0';
    unsigned count = 0;
    char *whole = nvml.count(&count) == NVML_SUCCESS ? calloc(count + 1, NVML_TEXT_BYTES) : NULL;
    char *end = whole;
    for (unsigned index = 0; whole && index < count; index++) {
        char uuid[NVML_TEXT_BYTES];
        bool is_divided;
        if (!describe(&nvml, index, uuid, &is_divided))
            continue;
        if (is_divided)
            error_append(&divided, "%s%u", divided.text[0] ? ", " : "", index);
        else
            end = stpcpy(stpcpy(end, end > whole ? "," : ""), uuid);
    }
    nvml.shut_down();
    if (end == whole || !divided.text[0]) {
        free(whole);
        return NULL;
    }
    error_set(note, 0,
              "GPU %s of nvidia-smi is in MIG mode and is not served; each instance needs a daemon "
              "of its own",
              divided.text);
    return whole;
}
