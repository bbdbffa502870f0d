/* What the command line and the file come to on this node. A start, a reload and --check-config all
 * go through here, so they accept the same files. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/proc/credentials.h"

/* What stays the same for the daemon's life. */
struct node {
    struct config arguments; /* of --set */
    const char *config_path; /* NULL for the default, which need not exist */
    struct device devices[DEVICES_MAX];
    unsigned device_count;
    struct error no_gpu_reason;
    bool is_driver_pending;
};

struct settings {
    const char *path; /* of the file that was read, or NULL */
    struct config config;
    struct options general;
    struct access access;
    /* From settings_fit() on: */
    struct options options[DEVICES_MAX];
    struct broker *model; /* has the options and limits, and never a client */
};

/* Each returns 0, or a negative errno value and what is wrong; -ENOMEM is not the settings' fault.
 * The first needs no devices, and reads `substitute` in place of the file unless that is NULL.
 * Whatever it returns, call settings_clear() in the end. */
int settings_read(struct settings *settings, const struct node *node, FILE *substitute,
                  struct error *error);
int settings_fit(struct settings *settings, const struct node *node, struct error *error);
void settings_clear(struct settings *settings);

void settings_apply_to_log(const struct settings *settings);
