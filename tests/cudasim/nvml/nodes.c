/* The device nodes. They are plain files under the state folder, laid out as under a real root, so
 * a test takes a GPU from a user with chmod. */
#include "library.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_CAPABILITY = 3, NAME_BYTES = 64 };

unsigned minor_of(int physical) {
    return (unsigned)(physical == PARENT ? settings.whole_count : physical) ^ 1;
}

unsigned gpu_instance_of(int physical) {
    return (unsigned)physical + 1;
}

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

int nodes_open(const char *folder) {
    make_folder(AT_FDCWD, folder);
    const int root = open(folder, O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return -1;
    make_folder(root, "dev");
    make_file(root, "dev/nvidiactl", 0666, "");
    for (int physical = 0; physical < settings.physical_count; physical++)
        make_node(root, "nvidia", minor_of(settings_is_instance(physical) ? PARENT : physical),
                  0666);
    if (settings.whole_count < settings.physical_count)
        make_capabilities(root);
    const int control = openat(root, "dev/nvidiactl", O_RDWR | O_CLOEXEC);
    close(root);
    return control;
}
