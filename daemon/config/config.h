/* The daemon's settings, from its INI file and from --set. */
#pragma once

#include <stdio.h>

#include "common/list.h"
#include "common/options.h"
#include "daemon/broker/broker.h"

struct config {
    struct list settings;
    char *text; /* of the file, as far as it was read; or NULL */
};

void config_init(struct config *config);
void config_clear(struct config *config);
/* Initializes `copy`, even if it fails with -ENOMEM. */
int config_copy(struct config *copy, const struct config *config, struct error *error);

/* Each returns 0, or a negative errno value and what is wrong, where, and how to mend it. */
int config_read_file(struct config *config, const char *path, struct error *error);
int config_read_stream(struct config *config, const char *path, FILE *file, struct error *error);
/* "NAME=VALUE" or "MEMORY.NAME=VALUE". */
int config_add_argument(struct config *config, const char *argument, struct error *error);

/* The options of one device, or with NULL those of the daemon as a whole. --set overrides the file;
 * within each, "cuda:0" overrides "cuda", which overrides a setting without a memory. */
void config_resolve(struct config *config, const struct device *device, struct options *options);
/* Where the option of the daemon as a whole is set: "FILE:LINE", "--set" or "". */
const char *config_origin(const struct config *config, const char *name);
/* Gives the broker the limits and reservations. Returns 0, or -EINVAL for one that it refuses. */
int config_set_limits(const struct config *config, struct broker *broker, struct error *error);
/* Warns of settings for a memory that no call of config_resolve() has matched. */
void config_warn_unused(const struct config *config);
