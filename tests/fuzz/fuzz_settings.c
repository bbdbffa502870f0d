/* The same text as a pool's options, as the daemon's --set, and as its config file. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/src/heap/sizing.h"
#include "common/accounts.h"
#include "common/log.h"
#include "daemon/config/config.h"
#include "tests/fuzz/devices.h"
#include "tests/fuzz/fuzz.h"

/* In place of the machine's accounts, so that an input does the same everywhere. */
int user_find(const char *name, uint32_t *number, struct error *error) {
    *number = (uint8_t)name[0];
    return name[0] == '?' ? error_set(error, -EINVAL, "there is no such account") : 0;
}

int group_find(const char *name, uint32_t *number, struct error *error) {
    return user_find(name, number, error);
}

/* Whatever was accepted is shown in a form that is accepted too. */
static void check_formats(const struct options *options) {
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++) {
        char text[OPTION_TEXT_BYTES];
        struct options again = *options;
        struct error error;
        option_format(options, spec, text, sizeof text);
        EXPECT(options_set(&again, spec->scopes, spec->name, text, &error) == 0);
    }
}

static void try_options(const char *text) {
    struct options defaults = {0}, options;
    struct error error = {""};
    options_init(&defaults);
    options = defaults;
    if (options_parse(&options, SCOPE_POOL | SCOPE_MEMORY | SCOPE_DAEMON, text, &error) < 0) {
        EXPECT(error.text[0] && memcmp(&options, &defaults, sizeof options) == 0);
        return;
    }
    check_formats(&options);
    EXPECT(sizing_check(&options, &error) == 0 || error.text[0]);
}

static void start_a_broker(struct config *config) {
    struct options options[MEMORIES];
    struct error error = {""};
    config_resolve(config, NULL, &options[0]);
    for (unsigned i = 0; i < MEMORIES; i++)
        config_resolve(config, &devices[i], &options[i]);
    config_warn_unused(config);
    struct broker *broker =
        broker_new(&(struct broker_host){0}, 1, devices, options, MEMORIES, "", 1);
    EXPECT(broker);
    EXPECT(config_set_limits(config, broker, &error) == 0 || error.text[0]);
    broker_advance(broker);
    broker_check(broker);
    broker_free(broker);
}

static void try_config(const char *text, size_t size) {
    char path[64];
    const int file = memfd_create("config", MFD_CLOEXEC);
    EXPECT(file >= 0 && write(file, text, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct config config;
    struct error of_file = {""}, of_argument = {""};
    config_init(&config);
    EXPECT(config_read_file(&config, path, &of_file) == 0 || strstr(of_file.text, path));
    EXPECT(config_add_argument(&config, text, &of_argument) == 0 || of_argument.text[0]);
    close(file);
    start_a_broker(&config);
    config_clear(&config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    log_setup("fuzz", LOG_LEVEL_ERROR);
    char *text = calloc(size + 1, 1);
    EXPECT(text);
    memcpy(text, data, size);
    try_options(text);
    try_config(text, size);
    free(text);
    return 0;
}
