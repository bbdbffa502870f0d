#include "client/ctl/run/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/ctl/gpu.h"
#include "common/memory_name.h"
#include "common/text.h"
#include "proto/jobs.h"

#define VISIBLE_VARIABLE "CUDA_VISIBLE_DEVICES"

static bool is_same(const struct job_memory *memory, const Wire__Memory *served) {
    return memory->kind == served->kind &&
           (memory->kind != WIRE__KIND__KIND_CUDA ||
            (served->uuid.len == sizeof memory->uuid &&
             memcmp(served->uuid.data, memory->uuid, sizeof memory->uuid) == 0));
}

bool placement_has(const struct placement *placement, const Wire__Memory *served) {
    for (size_t i = 0; i < placement->count; i++)
        if (is_same(&placement->memories[i], served))
            return true;
    return false;
}

/* ---- Reading --memory ---- */

static const Wire__Memory *find_served(const struct job_memory *memory,
                                       const Wire__Welcome *welcome) {
    for (size_t i = 0; i < welcome->n_memories; i++)
        if (is_same(memory, welcome->memories[i]))
            return welcome->memories[i];
    return NULL;
}

/* A GPU's number is the caller's own, as the job will see it. */
static int find_memory(const char *name, struct job_memory *memory, struct error *error) {
    const int device = gpu_named(name);
    memory->device = device;
    const enum named_kind kind = memory_name_parse(name).kind;
    memory->kind = kind == NAMED_CUDA     ? WIRE__KIND__KIND_CUDA
                   : kind == NAMED_HOST   ? WIRE__KIND__KIND_HOST
                   : kind == NAMED_PINNED ? WIRE__KIND__KIND_PINNED
                                          : WIRE__KIND__KIND_UNKNOWN;
    if (memory->kind == WIRE__KIND__KIND_UNKNOWN)
        return error_set(error, STATUS_NO_DAEMON,
                         "there is no memory \"%s\"; use cuda:N, any, pinned or host", name);
    if (device >= 0 && gpu_uuid(device, memory->uuid, error) < 0)
        return error_prefix(error, STATUS_NO_DAEMON,
                            "this process has no cuda:%d; check CUDA_VISIBLE_DEVICES, or use "
                            "--memory host: ",
                            device);
    return STATUS_OK;
}

static int add(struct placement *placement, struct job_memory memory, const Wire__Memory *served,
               struct error *error) {
    if (placement_has(placement, served))
        return STATUS_OK;
    if (placement->count == JOB_MEMORIES_MAX)
        return error_set(error, STATUS_USAGE, "--memory names at most %d memories",
                         JOB_MEMORIES_MAX);
    placement->memories[placement->count++] = memory;
    return STATUS_OK;
}

static int add_named(struct placement *placement, const char *name, const Wire__Welcome *welcome,
                     struct error *error) {
    struct job_memory memory = {0};
    const int status = find_memory(name, &memory, error);
    if (status != STATUS_OK)
        return status;
    const Wire__Memory *served = find_served(&memory, welcome);
    return served ? add(placement, memory, served, error)
                  : error_set(error, STATUS_NO_DAEMON,
                              "the daemon does not serve this process's %s; gpucachectl stats "
                              "shows what it has",
                              name);
}

/* Each GPU that both this process and the daemon have. */
static int add_any(struct placement *placement, const Wire__Welcome *welcome, struct error *error) {
    struct job_memory memory = {.kind = WIRE__KIND__KIND_CUDA};
    int status = STATUS_OK;
    for (; status == STATUS_OK && gpu_uuid(memory.device, memory.uuid, error) == 0;
         memory.device++) {
        const Wire__Memory *served = find_served(&memory, welcome);
        placement->is_undecided |= served != NULL;
        status = served ? add(placement, memory, served, error) : STATUS_OK;
    }
    return placement->is_undecided
               ? status
               : error_set(error, STATUS_NO_DAEMON,
                           "--memory any: the daemon serves no GPU that this process has; "
                           "check " VISIBLE_VARIABLE ", and what gpucachectl stats shows");
}

static int add_list(struct placement *placement, char *rest, const Wire__Welcome *welcome,
                    struct error *error) {
    int status = STATUS_OK;
    bool names_gpu = false;
    while (rest && status == STATUS_OK) {
        const char *name = text_trim(strsep(&rest, ","));
        names_gpu |= gpu_named(name) >= 0;
        status = strcasecmp(name, "any") == 0 ? add_any(placement, welcome, error)
                                              : add_named(placement, name, welcome, error);
    }
    placement->is_confined = names_gpu || placement->is_undecided;
    return status == STATUS_OK && names_gpu && placement->is_undecided
               ? error_set(error, STATUS_USAGE,
                           "--memory takes any or cuda:N, not both; to choose among some GPUs, "
                           "name them in " VISIBLE_VARIABLE)
               : status;
}

/* GPUs come first, and without one there is only the host. */
static Wire__Kind default_kind(const Wire__Welcome *welcome) {
    return welcome->n_memories > 0 ? welcome->memories[0]->kind : WIRE__KIND__KIND_HOST;
}

int placement_read(struct placement *placement, const struct arguments *arguments,
                   const Wire__Welcome *welcome, struct error *error) {
    *placement = (struct placement){.arguments = arguments};
    const char *usual = default_kind(welcome) == WIRE__KIND__KIND_CUDA ? "cuda:0" : "host";
    if (!arguments->memory)
        return arguments->reserve ? add_named(placement, usual, welcome, error) : STATUS_OK;
    char *list = strdup(arguments->memory);
    const int status = list ? add_list(placement, list, welcome, error)
                            : error_set(error, STATUS_FAILED, "out of host memory");
    free(list);
    return status;
}

/* ---- What follows from it ---- */

bool placement_terms(const struct placement *placement, const Wire__Welcome *welcome,
                     uint32_t index, Wire__StartJob *terms) {
    const struct arguments *arguments = placement->arguments;
    const Wire__Memory *served = welcome->memories[index];
    const bool is_named = placement_has(placement, served),
               is_covered =
                   is_named || (!arguments->memory && served->kind == default_kind(welcome)),
               is_barred =
                   !is_named && placement->is_confined && served->kind == WIRE__KIND__KIND_CUDA;
    terms->limit = (char *)(is_barred                        ? "0"
                            : is_covered && arguments->limit ? arguments->limit
                                                             : "");
    terms->reserve = (char *)(is_named && arguments->reserve ? arguments->reserve : "");
    return is_covered || is_barred;
}

void placement_decide(struct placement *placement, const Wire__Memory *chosen) {
    size_t kept = 0;
    for (size_t i = 0; i < placement->count; i++)
        if (placement->memories[i].device < 0 || is_same(&placement->memories[i], chosen))
            placement->memories[kept++] = placement->memories[i];
    placement->count = kept;
    placement->is_undecided = false;
}

/* In the caller's own words if it has some, since many programs accept only numbers there. */
static void name_visible(int device, struct error *list) {
    const char *word = getenv(VISIBLE_VARIABLE);
    for (int i = 0; word && i < device; i++)
        if ((word = strchr(word, ',')))
            word++;
    if (list->text[0])
        error_append(list, ",");
    if (word)
        error_append(list, "%.*s", (int)strcspn(word, ","), word);
    else
        error_append(list, "%d", device);
}

int placement_export(const struct placement *placement, const Wire__Welcome *welcome,
                     struct error *error) {
    const char *limit = placement->arguments->limit;
    unsigned kinds = jobs_from_environment().limited_kinds;
    if (limit && strcasecmp(limit, "none") != 0) {
        kinds |= placement->arguments->memory ? 0 : 1U << default_kind(welcome);
        for (size_t i = 0; i < placement->count; i++)
            kinds |= 1U << placement->memories[i].kind;
    }
    struct error limited = {""}, visible = {""};
    for (unsigned kind = 0; kind < LENGTH(kind_words); kind++)
        if (kinds & 1U << kind)
            error_append(&limited, "%s%s", limited.text[0] ? "," : "", kind_words[kind]);
    for (size_t i = 0; i < placement->count && placement->is_confined; i++)
        if (placement->memories[i].device >= 0)
            name_visible(placement->memories[i].device, &visible);
    if (!kinds)
        unsetenv(LIMITED_VARIABLE);
    return (kinds && environment_set(LIMITED_VARIABLE, limited.text, error)) ||
                   (visible.text[0] && environment_set(VISIBLE_VARIABLE, visible.text, error))
               ? STATUS_FAILED
               : STATUS_OK;
}
