#include "daemon/proc/device_nodes.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/text.h"
#include "daemon/proc/procfs.h"

/* ---- Files ---- */

/* A container has nodes of its own for the same devices. */
static int identify(int folder, const char *path, struct open_file *file) {
    struct statx status;
    if (statx(folder, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) <
        0)
        return -errno;
    const bool is_device = S_ISCHR(status.stx_mode);
    file->device = is_device ? makedev(status.stx_rdev_major, status.stx_rdev_minor)
                             : makedev(status.stx_dev_major, status.stx_dev_minor);
    file->inode = is_device ? 0 : status.stx_ino;
    return is_device || (S_ISREG(status.stx_mode) && status.stx_ino) ? 0 : -ENXIO;
}

struct open_file open_file_of(int descriptor) {
    struct open_file file = {0};
    const int flags = fcntl(descriptor, F_GETFL), mode = flags & O_ACCMODE;
    /* O_PATH passes no check of permissions, nor of the device cgroup. */
    if (flags >= 0 && !(flags & O_PATH) && identify(descriptor, "", &file) == 0)
        file.access = mode == O_RDWR ? R_OK | W_OK : mode == O_RDONLY ? R_OK : 0;
    return file;
}

/* The folder that has the driver's dev and proc: the one in which it has opened its control node.
 */
static void find_driver_root(char root[NODE_PATH_BYTES]) {
    static const char control[] = "/dev/nvidiactl";
    DIR *descriptors = opendir("/proc/self/fd");
    char *found = NULL;
    for (const struct dirent *entry; descriptors && !found && (entry = readdir(descriptors));) {
        const ssize_t length =
            readlinkat(dirfd(descriptors), entry->d_name, root, NODE_PATH_BYTES - 1);
        root[length > 0 ? length : 0] = '\0';
        if (length >= (ssize_t)strlen(control) &&
            strcmp(root + length - strlen(control), control) == 0)
            found = root + length - strlen(control);
    }
    *(found ? found : root) = '\0';
    if (descriptors)
        closedir(descriptors);
}

/* ---- NVML, which comes with the driver. Each call gives 0 or its error. ---- */

typedef struct nvmlDevice_st *nvml_device;

struct nvml {
    int (*init)(void);
    int (*shut_down)(void);
    const char *(*error_text)(int status);
    int (*by_uuid)(const char *uuid, nvml_device *device);
    int (*minor_number)(nvml_device device, unsigned *minor);
    int (*parent)(nvml_device instance, nvml_device *device);
    int (*gpu_instance)(nvml_device instance, unsigned *id);
    int (*compute_instance)(nvml_device instance, unsigned *id);
    char root[NODE_PATH_BYTES];
};

static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address;
}

static int nvml_start(struct nvml *nvml, struct error *error) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library || !find(library, "nvmlInit_v2", &nvml->init) ||
        !find(library, "nvmlShutdown", &nvml->shut_down) ||
        !find(library, "nvmlErrorString", &nvml->error_text) ||
        !find(library, "nvmlDeviceGetHandleByUUID", &nvml->by_uuid) ||
        !find(library, "nvmlDeviceGetMinorNumber", &nvml->minor_number) ||
        !find(library, "nvmlDeviceGetDeviceHandleFromMigDeviceHandle", &nvml->parent) ||
        !find(library, "nvmlDeviceGetGpuInstanceId", &nvml->gpu_instance) ||
        !find(library, "nvmlDeviceGetComputeInstanceId", &nvml->compute_instance)) {
        error_set(error, 0, "%s", dlerror());
        return -ENODEV;
    }
    const int status = nvml->init();
    if (status != 0)
        return error_set(error, -ENODEV, "NVML does not start: %s", nvml->error_text(status));
    find_driver_root(nvml->root);
    return 0;
}

/* ---- A GPU's nodes ---- */

static int add_node(struct device *gpu, const struct nvml *nvml, const char *stem,
                    unsigned long minor, unsigned access, struct error *error) {
    struct device_node *node = &gpu->nodes[gpu->node_count++];
    const int length =
        snprintf(node->path, sizeof node->path, "%s/dev/%s%lu", nvml->root, stem, minor);
    node->file.access = access;
    const int r = length < (int)sizeof node->path ? identify(AT_FDCWD, node->path, &node->file)
                                                  : -ENAMETOOLONG;
    return r < 0 ? error_set(error, r, "%s: %s", node->path, strerror(-r)) : 0;
}

/* `capability` is how its line in the table begins. */
static int add_capability(struct device *gpu, const struct nvml *nvml, const char *capability,
                          struct error *error) {
    char table[2 * NODE_PATH_BYTES];
    snprintf(table, sizeof table, "%s/proc/driver/nvidia-caps/mig-minors", nvml->root);
    char *text = procfs_find(table, capability);
    if (!text)
        return error_set(error, -ENOENT, "%s has no %sline", table, capability);
    const unsigned long minor = strtoul(text, NULL, 10);
    free(text);
    return add_node(gpu, nvml, "nvidia-caps/nvidia-cap", minor, R_OK, error);
}

/* A MIG instance takes its parent's node, and a capability for each of its two levels. */
static int find_nodes(struct device *gpu, const struct nvml *nvml, struct error *error) {
    struct uuid_text uuid = uuid_format(gpu->uuid);
    nvml_device whole = NULL, instance = NULL;
    unsigned minor = 0, gi = 0, ci = 0;
    int status = nvml->by_uuid(uuid.text, &whole);
    if (status != 0) {
        memcpy(uuid.text, "MIG", strlen("MIG"));
        if ((status = nvml->by_uuid(uuid.text, &instance)) == 0 &&
            (status = nvml->gpu_instance(instance, &gi)) == 0 &&
            (status = nvml->compute_instance(instance, &ci)) == 0)
            status = nvml->parent(instance, &whole);
    }
    if (status != 0 || (status = nvml->minor_number(whole, &minor)) != 0)
        return error_set(error, -ENODEV, "NVML says: %s", nvml->error_text(status));
    int r = add_node(gpu, nvml, "nvidia", minor, R_OK | W_OK, error);
    if (r < 0 || !instance)
        return r;
    char capability[64];
    snprintf(capability, sizeof capability, "gpu%u/gi%u/access ", minor, gi);
    if ((r = add_capability(gpu, nvml, capability, error)) < 0)
        return r;
    snprintf(capability, sizeof capability, "gpu%u/gi%u/ci%u/access ", minor, gi, ci);
    return add_capability(gpu, nvml, capability, error);
}

void device_nodes_find(struct device *gpus, unsigned count) {
    struct nvml nvml = {0};
    struct error why;
    const bool has_nvml = count > 0 && nvml_start(&nvml, &why) == 0;
    for (struct device *gpu = gpus; gpu < gpus + count; gpu++) {
        if (has_nvml && find_nodes(gpu, &nvml, &why) == 0)
            continue;
        gpu->node_count = 0;
        snprintf(gpu->no_nodes_reason, sizeof gpu->no_nodes_reason,
                 "the daemon cannot find its device nodes (%.200s), and so cannot tell which other "
                 "users and containers may open it; restart the daemon where nvidia-smi works, or "
                 "with check_access=off",
                 why.text);
    }
    if (has_nvml)
        nvml.shut_down();
}
