#include "client/ctl/command.h"

#include <gpucache.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory_name.h"
#include "common/options.h"
#include "common/text.h"

int gpu_named(const char *memory) {
    const struct memory_name named = memory_name_parse(memory);
    return named.kind != NAMED_CUDA ? -1 : named.device < 0 ? 0 : named.device;
}

const char *library_error(void) {
    const char *text = gpucache_last_error();
    const char *end = text + strspn(text, "abcdefghijklmnopqrstuvwxyz_");
    return strncmp(text, "gpucache_", strlen("gpucache_")) == 0 && strncmp(end, ": ", 2) == 0
               ? end + 2
               : text;
}

int library_result(int code, struct error *error) {
    return code == 0 ? STATUS_OK : error_set(error, status_of(code), "%s", library_error());
}

int environment_set(const char *name, const char *value, struct error *error) {
    if (setenv(name, value, 1) < 0)
        return error_set(error, STATUS_FAILED, "no host memory to set %s", name);
    return STATUS_OK;
}

int library_use_socket(const char *socket, struct error *error) {
    return socket ? environment_set("GPUCACHE_SOCKET", socket, error) : STATUS_OK;
}

int time_parse(const char *flag, const char *text, uint64_t *time_ms, struct error *error) {
    struct options options;
    if (!text)
        return STATUS_OK;
    /* Other commands take a bare number for seconds, and our options for milliseconds. */
    const bool has_unit = text[strspn(text, "0123456789. ")];
    if (options_set(&options, SCOPE_POOL, "wait_ms", text, error) < 0 ||
        (!has_unit && options.wait_ms > 0))
        return error_set(error, STATUS_USAGE,
                         "--%s takes a time such as 500ms, 30s, 10min, 2h or forever, not \"%s\"",
                         flag, text);
    *time_ms = options.wait_ms;
    return STATUS_OK;
}

int pid_parse(const char *text, uint32_t *pid, struct error *error) {
    char *end;
    const long number = strtol(text, &end, 10);
    if (*end || number < 1 || number > INT_MAX)
        return error_set(error, STATUS_USAGE, "--pid takes a process's number, not \"%s\"",
                         CLEAN(text));
    *pid = (uint32_t)number;
    return STATUS_OK;
}
