#include "daemon/broker/core/admission.h"

#include <errno.h>
#include <string.h>

#include "daemon/broker/core/reply.h"

enum { ERRNO_MAX = 4095 };

void admission_begin(struct account *account, Wire__Memory *offer) {
    const struct device *device = account->memory->device;
    account->admission = (struct admission){0};
    if (device->kind != WIRE__KIND__KIND_CUDA || !account->memory->options.check_access ||
        account->client->payer.identity->is_like_daemon)
        return;
    /* Where the nodes are unknown, one stays missing. */
    account->admission.missing = device->node_count ? (1U << device->node_count) - 1 : 1;
    offer->n_device_nodes = device->node_count;
    for (unsigned i = 0; i < device->node_count; i++)
        offer->device_nodes[i] = (char *)device->nodes[i].path;
    offer->denial = (char *)device->no_nodes_reason;
}

static bool opens(const struct open_file *file, const struct device_node *node) {
    return file->device == node->file.device && file->inode == node->file.inode &&
           (file->access & node->file.access) == node->file.access;
}

int broker_show_node(struct client *client, uint32_t memory, const struct open_file *file,
                     struct error *error) {
    struct account *account = account_in(client, memory, error);
    if (!account)
        return -EBADMSG;
    const struct device *device = account->memory->device;
    for (unsigned i = 0; i < device->node_count; i++) {
        if (opens(file, &device->nodes[i])) {
            account->admission.missing &= ~(1U << i);
            return 0;
        }
    }
    account->admission.cause = ENXIO;
    return 0;
}

int admission_note_failure(struct client *client, const Wire__ShowNode *shown,
                           struct error *error) {
    struct account *account = account_in(client, shown->memory, error);
    if (!account)
        return -EBADMSG;
    account->admission.cause = shown->error && shown->error <= ERRNO_MAX ? (int)shown->error : EIO;
    return 0;
}

int admission_check(const struct account *account, struct error *report) {
    const struct admission *admission = &account->admission;
    const struct device *device = account->memory->device;
    if (!admission->missing)
        return 0;
    if (!device->node_count)
        return error_set(report, -EACCES, "%s is not served to this process: %s", device->name,
                         device->no_nodes_reason);
    const char *path = device->nodes[__builtin_ctz(admission->missing)].path;
    if (!admission->cause)
        return error_set(report, -EACCES,
                         "this process has not shown that it may open %s, which the daemon asks "
                         "before it serves %s to another user or a container; upgrade its "
                         "libgpucache and gpucachectl to the daemon's release, and restart it",
                         path, device->name);
    return error_set(report, -EACCES,
                     "this process cannot open the GPU's %s (%s), so the daemon does not serve it "
                     "%s; give that GPU to its job or container, or check the file's mode",
                     path, strerror(admission->cause), device->name);
}
