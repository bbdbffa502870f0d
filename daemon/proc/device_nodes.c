#include "daemon/proc/device_nodes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/nvml.h"
#include "common/procfs.h"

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

/* ---- A GPU's nodes ---- */

static int add_node(struct device *gpu, const char *root, const char *stem, unsigned long minor,
                    unsigned access, struct error *error) {
    struct device_node *node = &gpu->nodes[gpu->node_count++];
    const int length = snprintf(node->path, sizeof node->path, "%s/dev/%s%lu", root, stem, minor);
    node->file.access = access;
    const int r = length < (int)sizeof node->path ? identify(AT_FDCWD, node->path, &node->file)
                                                  : -ENAMETOOLONG;
    return r < 0 ? error_set(error, r, "%s: %s", node->path, strerror(-r)) : 0;
}

/* `capability` is how its line in the table begins. */
static int add_capability(struct device *gpu, const char *root, const char *capability,
                          struct error *error) {
    char table[2 * NODE_PATH_BYTES];
    snprintf(table, sizeof table, "%s/proc/driver/nvidia-caps/mig-minors", root);
    char *text = procfs_find(table, capability);
    if (!text)
        return error_set(error, -ENOENT, "%s has no %sline", table, capability);
    const unsigned long minor = strtoul(text, NULL, 10);
    free(text);
    return add_node(gpu, root, "nvidia-caps/nvidia-cap", minor, R_OK, error);
}

/* A MIG instance takes its parent's node, and a capability for each of its two levels. */
static int find_nodes(struct device *gpu, const struct nvml *nvml, const char *root,
                      struct error *error) {
    nvml_device found = NULL, whole = NULL;
    unsigned minor = 0, gi = 0, ci = 0;
    int status = nvml_find(nvml, gpu->uuid, &found);
    const bool is_instance = status == 0 && nvml->parent(found, &whole) == 0;
    if (!is_instance)
        whole = found;
    else if ((status = nvml->gpu_instance(found, &gi)) == 0)
        status = nvml->compute_instance(found, &ci);
    if (status != 0 || (status = nvml->minor_number(whole, &minor)) != 0)
        return error_set(error, -ENODEV, "NVML says: %s", nvml->error_text(status));
    int r = add_node(gpu, root, "nvidia", minor, R_OK | W_OK, error);
    if (r < 0 || !is_instance)
        return r;
    char capability[64];
    snprintf(capability, sizeof capability, "gpu%u/gi%u/access ", minor, gi);
    if ((r = add_capability(gpu, root, capability, error)) < 0)
        return r;
    snprintf(capability, sizeof capability, "gpu%u/gi%u/ci%u/access ", minor, gi, ci);
    return add_capability(gpu, root, capability, error);
}

void device_nodes_find(struct device *gpus, unsigned count) {
    struct nvml nvml = {0};
    struct error why;
    const bool has_nvml = count > 0 && nvml_start(&nvml, &why) == 0;
    char root[NODE_PATH_BYTES] = "";
    if (has_nvml)
        find_driver_root(root);
    for (struct device *gpu = gpus; gpu < gpus + count; gpu++) {
        if (has_nvml && find_nodes(gpu, &nvml, root, &why) == 0)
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
