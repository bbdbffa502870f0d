#include "daemon/config.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "common/text.h"

enum { FILE_LINES_MAX = 10000 };

enum reach { REACH_ALL, REACH_GPUS, REACH_ONE, REACHES };

struct setting {
    struct list link;
    enum reach reach;
    bool from_argument, used;
    char memory[48], name[48], value[256];
};

void config_init(struct config *config) {
    list_init(&config->settings);
}

void config_clear(struct config *config) {
    LIST_FOR_EACH (struct setting, setting, &config->settings, link)
        free(setting);
    config_init(config);
}

static bool is_number(const char *text) {
    size_t digits = 0;
    while (text[digits] >= '0' && text[digits] <= '9')
        digits++;
    return digits > 0 && digits < 8 && !text[digits];
}

static int find_reach(const char *memory, struct error *error) {
    if (!*memory || strcasecmp(memory, "daemon") == 0)
        return REACH_ALL;
    if (strcasecmp(memory, "cuda") == 0)
        return REACH_GPUS;
    if (strcasecmp(memory, "host") == 0 || strcasecmp(memory, "pinned") == 0 ||
        (strncasecmp(memory, "cuda:", 5) == 0 && is_number(memory + 5)) ||
        (strncasecmp(memory, "GPU-", 4) == 0 && strlen(memory) == sizeof(struct uuid_text) - 1))
        return REACH_ONE;
    return error_set(
        error, -EINVAL,
        "\"%s\" is no memory; use host, pinned, cuda, cuda:N or a GPU's UUID, or daemon for all",
        CLEAN(memory));
}

static int add_setting(struct config *config, bool from_argument, const char *memory,
                       const char *name, const char *value, struct error *error) {
    const int reach = find_reach(memory, error);
    if (reach < 0)
        return reach;
    struct options trial;
    const int r =
        options_set(&trial, reach == REACH_ALL ? SCOPE_MEMORY | SCOPE_DAEMON : SCOPE_MEMORY, name,
                    value, error);
    if (r < 0)
        return r;
    struct setting *setting = calloc(1, sizeof *setting);
    if (!setting)
        return out_of_host_memory(error);
    setting->reach = (enum reach)reach;
    setting->from_argument = from_argument;
    snprintf(setting->memory, sizeof setting->memory, "%s", memory);
    snprintf(setting->name, sizeof setting->name, "%s", name);
    snprintf(setting->value, sizeof setting->value, "%s", value);
    list_append(&config->settings, &setting->link);
    return 0;
}

int config_add_argument(struct config *config, const char *argument, struct error *error) {
    char copy[256], *value = copy;
    const bool fits = (size_t)snprintf(copy, sizeof copy, "%s", argument) < sizeof copy;
    char *name = strsep(&value, "=");
    if (!value || !fits)
        return error_set(error, -EINVAL,
                         "--set %s: write NAME=VALUE or MEMORY.NAME=VALUE, in under %zu bytes",
                         CLEAN(argument), sizeof copy);
    const char *memory = strchr(name, '.') ? text_trim(strsep(&name, ".")) : "";
    const int r = add_setting(config, true, memory, text_trim(name), text_trim(value), error);
    return r < 0 ? error_prefix(error, r, "--set %s: ", CLEAN(argument)) : 0;
}

/* ---- The file ---- */

struct reading {
    struct config *config;
    FILE *file;
    int line;
    int result; /* of the first failure, which ends the reading */
    struct error *error;
};

/* Gives inih lines without their indentation, which it would take for a continued value. */
static char *read_line(char *line, int size, void *argument) {
    struct reading *reading = argument;
    if (reading->result < 0 || !fgets(line, size, reading->file))
        return NULL;
    const char *start = line + strspn(line, " \t");
    const bool is_whole = strchr(line, '\n') || feof(reading->file);
    const char *carriage_return = strchr(line, '\r');
    if (++reading->line > FILE_LINES_MAX) {
        reading->result =
            error_set(reading->error, -EFBIG, "the file has more than %d lines", FILE_LINES_MAX);
    } else if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")]) {
        reading->result =
            error_set(reading->error, -EINVAL,
                      "a line ends in CR alone; save the file with LF or CRLF line ends");
    } else if (!is_whole && (*start == '#' || *start == ';')) {
        for (int c = 0; c != '\n' && c != EOF;)
            c = getc(reading->file);
    } else if (!is_whole) {
        reading->result = error_set(
            reading->error, -EINVAL,
            "the line is longer than %d bytes, or is not text; save the file as UTF-8", size - 2);
    }
    memmove(line, start, strlen(start) + 1);
    return reading->result < 0 ? NULL : line;
}

/* Only a pair around the whole value: 60'000 must not be read as 60. */
static char *unquote(char *text) {
    const size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text_trim(text + 1);
}

static int on_entry(void *argument, const char *section, const char *name, const char *value) {
    struct reading *reading = argument;
    char memory[64], text[256];
    snprintf(memory, sizeof memory, "%s", section);
    /* No value of the daemon's has a '#' in it. */
    snprintf(text, sizeof text, "%.*s", (int)strcspn(value, "#"), value);
    reading->result = add_setting(reading->config, false, text_trim(memory), name,
                                  unquote(text_trim(text)), reading->error);
    return reading->result == 0;
}

int config_read_file(struct config *config, const char *path, struct error *error) {
    struct reading reading = {.config = config, .file = fopen(path, "re"), .error = error};
    if (!reading.file)
        return error_set(error, -errno, "cannot read %s: %s", CLEAN(path), strerror(errno));
    const int bad_line = ini_parse_stream(read_line, &reading, on_entry, &reading);
    const int read_error = ferror(reading.file) ? errno : 0;
    fclose(reading.file);
    if (read_error)
        return error_set(error, -read_error, "cannot read %s: %s", CLEAN(path),
                         strerror(read_error));
    if (bad_line != 0 && (reading.result == 0 || bad_line < reading.line))
        return error_set(error, -EINVAL,
                         "%s:%d: write [MEMORY] or NAME = VALUE, or start a comment with #",
                         CLEAN(path), bad_line);
    return reading.result < 0
               ? error_prefix(error, reading.result, "%s:%d: ", CLEAN(path), reading.line)
               : 0;
}

/* ---- Resolving ---- */

static bool applies_to(const struct setting *setting, const struct device *device) {
    if (setting->reach == REACH_ALL || !device)
        return setting->reach == REACH_ALL;
    const bool is_gpu = device->backend->kind == WIRE__KIND__KIND_CUDA;
    if (setting->reach == REACH_GPUS)
        return is_gpu;
    return strcasecmp(setting->memory, device->name) == 0 ||
           (is_gpu && strcasecmp(setting->memory, uuid_format(device->uuid).text) == 0);
}

void config_resolve(struct config *config, const struct device *device, struct options *options) {
    options_init(options);
    for (unsigned rank = 0; rank < 2 * REACHES; rank++) {
        LIST_FOR_EACH (struct setting, setting, &config->settings, link) {
            if ((setting->from_argument ? REACHES : 0) + setting->reach != rank ||
                !applies_to(setting, device))
                continue;
            struct error checked_earlier;
            options_set(options, SCOPE_MEMORY | SCOPE_DAEMON, setting->name, setting->value,
                        &checked_earlier);
            setting->used = true;
        }
    }
}

void config_warn_unused(const struct config *config) {
    LIST_FOR_EACH (struct setting, setting, &config->settings, link)
        if (!setting->used && setting->reach == REACH_ONE)
            log_warning("%s.%s has no effect: this node has no %s", setting->memory, setting->name,
                        setting->memory);
}
