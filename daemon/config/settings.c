#include "daemon/config/settings.h"

#include <unistd.h>

#include "common/bytes.h"
#include "common/log.h"
#include "common/paths.h"

int settings_read(struct settings *settings, const struct node *node, FILE *substitute,
                  struct error *error) {
    settings->model = NULL;
    settings->path = node->config_path;
    if (!settings->path && access(DEFAULT_CONFIG, F_OK) == 0)
        settings->path = DEFAULT_CONFIG;
    int r = config_copy(&settings->config, &node->arguments, error);
    if (r == 0 && substitute)
        r = config_read_stream(&settings->config, "the last good file", substitute, error);
    else if (r == 0 && settings->path)
        r = config_read_file(&settings->config, settings->path, error);
    if (r < 0)
        return r;
    config_resolve(&settings->config, NULL, &settings->general);
    return access_init(&settings->access, &settings->general, error);
}

static void warn_if_useless(const struct device *device, uint64_t capacity) {
    if (capacity < SEGMENT_UNIT)
        log_warning("%s will refuse every request: its capacity, %s, is below one segment of "
                    "%s. Give capacity a unit, as in 4GiB or 80%%%s",
                    device->name, BYTES(capacity), BYTES(SEGMENT_UNIT),
                    device->product[0] ? ", or lower headroom" : "");
}

int settings_fit(struct settings *settings, const struct node *node, struct error *error) {
    for (unsigned i = 0; i < node->device_count; i++)
        config_resolve(&settings->config, &node->devices[i], &settings->options[i]);
    config_warn_unused(&settings->config);
    if (settings->general.admin_group[0] && !settings->access.has_admin_group)
        log_warning("%s: admin_group has no effect: there is no group \"%s\"; check the name, or "
                    "give its number",
                    config_origin(&settings->config, "admin_group"), settings->general.admin_group);
    settings->model = broker_new(&(struct broker_host){0}, 0, node->devices, settings->options,
                                 node->device_count, "", 0);
    if (!settings->model)
        return out_of_host_memory(error);
    for (unsigned i = 0; i < node->device_count; i++)
        warn_if_useless(&node->devices[i], broker_capacity(settings->model, i));
    return config_set_limits(&settings->config, settings->model, error);
}

void settings_clear(struct settings *settings) {
    config_clear(&settings->config);
    if (settings->model)
        broker_free(settings->model);
    settings->model = NULL;
}

void settings_apply_to_log(const struct settings *settings) {
    log_setup("gpucached", (enum log_level)settings->general.log_level);
    log_limit(settings->general.max_log_bytes);
}
