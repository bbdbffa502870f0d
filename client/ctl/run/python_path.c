#include "client/ctl/run/python_path.h"

#include <fcntl.h>
#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/ctl/command.h"
#include "common/log.h"
#include "common/text.h"

enum { TEXT_BYTES_MAX = 1 << 16 };

int python_path_prepend(const char *folder, struct error *error) {
    if (strchr(folder, ':'))
        return error_set(error, STATUS_FAILED,
                         "PYTHONPATH cannot name %s; install gpucache in a folder with no colon in "
                         "its path",
                         folder);
    const char *before = getenv("PYTHONPATH");
    char *list;
    if (asprintf(&list, "%s%s%s", folder, before && *before ? ":" : "", before ? before : "") < 0)
        return error_set(error, STATUS_FAILED, "no host memory for the command's environment");
    const int status = environment_set("PYTHONPATH", list, error);
    free(list);
    return status;
}

static bool matches(const char *line, const char *pattern) {
    regex_t compiled;
    if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    const bool found = regexec(&compiled, line, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

/* What a line of shell does that hides the folder, or NULL. */
static const char *fault_of_line(const char *line) {
    if (matches(line, "^[ \t]*#([^!]|$)"))
        return NULL;
    if (matches(line, "(python[0-9.]*|PYTHON[A-Z_]*)[\"}]*( +-[bBdOPqsuv]+| +-[WX] *[^ ]+)*"
                      " +-[bBdOPqsuv]*[EIS]"))
        return "starts Python with -E, -I or -S";
    if (matches(line, "\\<env +(-i|-|--ignore-environment) "))
        return "clears the environment";
    if (matches(line, "(\\<unset( +[^ ;]+)* +|-u *|--unset[= ])PYTHONPATH\\>") ||
        (matches(line, "\\<PYTHONPATH=") && !matches(line, "\\$\\{?PYTHONPATH\\>")))
        return "replaces PYTHONPATH";
    return NULL;
}

static const char *fault_of_text(char *text) {
    const char *fault = NULL;
    for (char *line; !fault && (line = strsep(&text, "\n"));)
        fault = strcasestr(line, "python") || strstr(line, "env ") ? fault_of_line(line) : NULL;
    return fault;
}

/* Reading a pipe or a device would take the command's input. */
static const char *fault_of_script(const char *path) {
    static char text[TEXT_BYTES_MAX];
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    const int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    const ssize_t size = pread(file, text, sizeof text - 1, 0);
    close(file);
    text[size > 0 ? size : 0] = '\0';
    const char *extension = strrchr(path, '.');
    if (extension && strcmp(extension, ".py") == 0) /* Only its first line is not Python. */
        text[strcspn(text, "\n")] = '\0';
    return fault_of_text(text);
}

static const char *fault_of_program(const char *name) {
    char path[PATH_MAX];
    const char *folders = strchr(name, '/') ? NULL : getenv("PATH");
    for (size_t length; folders && *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        if (snprintf(path, sizeof path, "%.*s/%s", (int)length, folders, name) < PATH_MAX &&
            access(path, X_OK) == 0)
            return fault_of_script(path);
    }
    return fault_of_script(name);
}

static const char *fault_of_words(char *const *command) {
    static char text[TEXT_BYTES_MAX];
    for (size_t used = 0; *command && used < sizeof text; command++)
        used += (size_t)snprintf(text + used, sizeof text - used, "%s ", *command);
    return fault_of_text(text);
}

void python_path_warn_if_dropped(char *const *command) {
    const char *culprit = "the command", *fault = fault_of_words(command);
    for (char *const *word = command; !fault && *word; word++) {
        culprit = *word;
        fault = word == command ? fault_of_program(*word) : fault_of_script(*word);
    }
    if (fault)
        log_warning("%s %s, so PyTorch may not be served; install the package gpucache-client in "
                    "that Python, or leave it the PYTHONPATH that gpucachectl sets",
                    CLEAN(culprit), fault);
}
