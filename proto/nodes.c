#include "proto/nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "common/descriptor.h"

static bool is_numbered(const char *name, const char *stem) {
    const size_t length = strlen(stem);
    return strncmp(name, stem, length) == 0 && name[length] &&
           !name[length + strspn(name + length, "0123456789")];
}

/* The daemon chooses the path, and must not get other files of ours that way. Returns a descriptor
 * or a negative errno value. */
static int open_node(const char *path) {
    const char *name = strrchr(path, '/');
    const bool is_gpu = name && is_numbered(name, "/nvidia");
    if (!is_gpu && !(name && is_numbered(name, "/nvidia-cap")))
        return -EINVAL;
    const int flags = (is_gpu ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY;
    const int opened = DESCRIPTOR_OF((int)TEMP_FAILURE_RETRY(open(path, flags)));
    return opened < 0 ? -errno : opened;
}

int nodes_show(int socket, const Wire__Welcome *welcome, uint32_t index) {
    const Wire__Memory *memory = welcome->memories[index];
    for (size_t i = 0; i < memory->n_device_nodes; i++) {
        const int descriptor = open_node(memory->device_nodes[i]);
        Wire__ShowNode body = WIRE__SHOW_NODE__INIT;
        body.memory = index;
        body.error = descriptor < 0 ? (uint32_t)-descriptor : 0;
        Wire__Message message = WIRE_MESSAGE(SHOW_NODE, show_node, 0, &body);
        message.has_fd = descriptor >= 0;
        const int r = wire_send_with(socket, &message, message.has_fd ? descriptor : -1);
        if (descriptor >= 0)
            close(descriptor);
        if (r < 0 || descriptor < 0)
            return r < 0 ? -ECONNRESET : -EACCES;
    }
    return 0;
}
