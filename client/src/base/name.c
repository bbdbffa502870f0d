#include "client/src/base/name.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/descriptor.h"
#include "common/macros.h"
#include "common/text.h"

static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value ? value : "";
}

/* torchrun comes first: under Slurm or MPI it is one task, which starts several ranks. */
static const struct rank variables[] = {
    {"PyTorch", "RANK", "WORLD_SIZE"},
    {"MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"MPI", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"MPI", "PMI_RANK", "PMI_SIZE"},
    {"Slurm", "SLURM_PROCID", "SLURM_NTASKS"},
    {"MPI", "PMIX_RANK", "PMIX_SIZE"},
};

bool process_has_ranks(void) {
    for (size_t i = 0; i < LENGTH(variables); i++)
        if (strtol(variable(variables[i].size), NULL, 10) > 1)
            return true;
    /* A program that starts its own ranks tells them only where to meet. */
    return *variable("MASTER_ADDR") && !*variable("WORLD_SIZE");
}

struct rank process_rank(void) {
    for (size_t i = *variable("WORLD_SIZE") ? 0 : 1; i < LENGTH(variables); i++)
        if (*variable(variables[i].rank))
            return (struct rank){variables[i].launcher, variable(variables[i].rank),
                                 variable(variables[i].size)};
    return (struct rank){0};
}

/* The script or module among Python's arguments, or "". No other is shown: it may be a secret. */
static const char *find_script(const char *word, const char *end) {
    for (bool is_value = true; word < end; word += strlen(word) + 1) {
        if (is_value) {
            is_value = false;
            continue;
        }
        if (word[0] != '-')
            return basename(word);
        const char *option =
            word[1] == '-' ? "" : word + strcspn(word, "cmWX"); /* the first that takes a value */
        if (!word[1] || *option == 'c')
            return "";
        if (*option == 'm' && option[1])
            return option + 1;
        is_value = *option && *option != 'm' && !option[1];
    }
    return "";
}

static const char *python_script(char *line, size_t capacity) {
    if (strncmp(program_invocation_short_name, "python", strlen("python")) != 0)
        return "";
    const int file = DESCRIPTOR_OF(open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC));
    if (file < 0)
        return "";
    const ssize_t length = read(file, line, capacity - 1);
    close(file);
    line[length > 0 ? length : 0] = '\0';
    /* A process that has renamed itself is not what its arguments say. */
    const bool is_python = length > 0 && strcmp(basename(line), program_invocation_short_name) == 0;
    return is_python ? find_script(line, line + length) : "";
}

struct process_name process_name(void) {
    const char *chosen = variable("GPUCACHE_CLIENT_NAME");
    char line[1024], whole[256], suffix[16] = "";
    const char *script = *chosen ? "" : python_script(line, sizeof line);
    snprintf(whole, sizeof whole, "%s%s%s", *chosen ? chosen : program_invocation_short_name,
             *script ? " " : "", script);
    const struct rank rank = process_rank();
    if (rank.launcher && strcmp(rank.size, "1") != 0)
        snprintf(suffix, sizeof suffix, " rank %.8s", rank.rank);

    struct process_name name;
    text_clean(name.text, sizeof name.text - strlen(suffix), whole);
    memcpy(name.text + strlen(name.text), suffix, strlen(suffix) + 1);
    return name;
}
