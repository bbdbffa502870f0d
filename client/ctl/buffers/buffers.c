/* gpucachectl buffers and rm, and finding a buffer by its name. */
#include "client/ctl/buffers/buffers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/gpu.h"
#include "client/ctl/json_output.h"
#include "client/ctl/terminal.h"
#include "common/accounts.h"
#include "common/bytes.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/memory_name.h"

enum { SEARCH_PAUSE_MS = 100 };

/* ---- Listing ---- */

static void print_buffer(const struct gpucache_buffer_info *info, void *context) {
    size_t *count = context;
    if ((*count)++ == 0)
        printf("%s%-7s %10s %-10s %4s %7s %11s  %s%s\n", style(stdout, STYLE_BOLD), "MEMORY",
               "SIZE", "OWNER", "MODE", "CLIENTS", "AGE", "NAME", style(stdout, STYLE_PLAIN));
    char name[4 * UINT8_MAX + 8];
    text_clean(name, sizeof name, info->name);
    printf("%-7s %10s %-10s %04o %7u %11s  %s", CLEAN(info->memory), BYTES(info->bytes),
           user_name(info->owner).text, info->mode, info->users, duration_format(info->age_ms).text,
           name);
    if (!info->is_published)
        printf(" %s(being written)%s", style(stdout, STYLE_WARNING), style(stdout, STYLE_PLAIN));
    if (info->is_evictable)
        fputs(" (evictable)", stdout);
    if (info->expires_in_ms)
        printf(" (expires in %s)", duration_format(info->expires_in_ms).text);
    putchar('\n');
}

static void add_to_json(const struct gpucache_buffer_info *info, void *context) {
    json_t **array = context, *item = json_object();
    item = json_with(item, "name", json_from_text(info->name));
    item = json_with(item, "memory", json_from_text(info->memory));
    item = json_with_count(item, "size", info->bytes);
    item = json_with(item, "published", json_boolean(info->is_published));
    item = json_with(item, "metadata", json_from_text(info->metadata));
    item = json_with_count(item, "uid", info->owner);
    item = json_with(item, "user", json_from_text(user_name(info->owner).text));
    item = json_with_count(item, "gid", info->group);
    item = json_with(item, "mode", json_sprintf("%04o", info->mode));
    item = json_with(item, "evictable", json_boolean(info->is_evictable));
    item = json_with_count(item, "expires_in_ms", info->expires_in_ms);
    item = json_with_count(item, "age_ms", info->age_ms);
    item = json_with_count(item, "clients", info->users);
    *array = json_with_item(*array, item);
}

static int list_as_json(struct error *error) {
    json_t *array = json_array();
    const int status = library_result(gpucache_buffer_list(add_to_json, &array), error);
    if (status == STATUS_OK)
        return json_print(json_with(json_object(), "buffers", array), error);
    json_decref(array);
    return status;
}

int command_buffers(const struct arguments *arguments, struct error *error) {
    if (library_use_socket(arguments->socket, error))
        return STATUS_FAILED;
    if (arguments->json)
        return list_as_json(error);
    size_t count = 0;
    const int status = library_result(gpucache_buffer_list(print_buffer, &count), error);
    if (status == STATUS_OK && count == 0)
        puts("No buffers.");
    return status;
}

/* ---- Finding one ---- */

struct search {
    struct target *target;
    bool has_owner; /* or else it is the caller's own */
    uint32_t owner;
    unsigned found;
    struct error places;
};

static void note_place(const struct gpucache_buffer_info *info, void *context) {
    struct search *search = context;
    const bool is_owners = search->has_owner ? info->owner == search->owner : info->is_own;
    if (!is_owners || strcmp(info->name, search->target->name) != 0)
        return;
    snprintf(search->target->memory, sizeof search->target->memory, "%s", info->memory);
    error_append(&search->places, "%s%s", search->found++ ? ", " : "", info->memory);
}

static int search_memories(struct search *search, uint64_t deadline_ms, struct error *error) {
    int status;
    while ((status = library_result(gpucache_buffer_list(note_place, search), error)) ==
               STATUS_OK &&
           search->found == 0 && clock_ms() < deadline_ms)
        sleep_us(1000L * SEARCH_PAUSE_MS);
    const struct target *target = search->target;
    if (search->found > 1)
        return error_set(error, STATUS_USAGE,
                         "there is a \"%s\" in each of %s; choose with --memory", target->name,
                         search->places.text);
    if (memory_name_parse(target->memory).kind == NAMED_UUID)
        return error_set(error, STATUS_NO_DAEMON,
                         "\"%s\" is on %s, which this process cannot see; check "
                         "CUDA_VISIBLE_DEVICES",
                         target->name, target->memory);
    return status;
}

int target_find(struct target *target, const struct arguments *arguments, const char *name,
                uint64_t wait_ms, struct error *error) {
    const uint64_t deadline_ms = time_after(clock_ms(), wait_ms);
    /* For a name that is nowhere, the daemon's refusal for host memory says why. */
    *target = (struct target){.name = name, .memory = "host"};
    struct search search = {.target = target, .has_owner = arguments->owner != NULL};
    int status = library_use_socket(arguments->socket, error);
    if (status == STATUS_OK && arguments->owner)
        status = user_find(arguments->owner, &search.owner, error) < 0 ? STATUS_USAGE : STATUS_OK;
    if (arguments->memory)
        snprintf(target->memory, sizeof target->memory, "%s", arguments->memory);
    else if (status == STATUS_OK)
        status = search_memories(&search, deadline_ms, error);

    char wait[24] = "forever", owner[16] = "";
    if (deadline_ms != TIME_NEVER)
        snprintf(wait, sizeof wait, "%" PRIu64, excess(deadline_ms, clock_ms()));
    if (arguments->owner)
        snprintf(owner, sizeof owner, "%u", search.owner);
    snprintf(target->options, sizeof target->options, "wait_ms=%s,owner=%s", wait, owner);
    return status;
}

void memory_select(const char *memory) {
    struct error ignored; /* the library will say more about a GPU that cannot be used */
    if (gpu_named(memory) >= 0)
        gpu_select(gpu_named(memory), &ignored);
}

int buffer_prepare_copy(gpucache_buffer *buffer, struct gpucache_buffer_info *info, char **stage,
                        struct error *error) {
    *stage = NULL;
    info->size = sizeof *info;
    const int status = library_result(gpucache_buffer_describe(buffer, info), error);
    if (status != STATUS_OK || gpu_named(info->memory) < 0)
        return status;
    *stage = malloc(STAGE_BYTES);
    return *stage ? STATUS_OK : error_set(error, STATUS_FAILED, "no host memory for the copy");
}

/* ---- Removing ---- */

/* Like rm(1), it goes on after a failure. */
int command_remove(const struct arguments *arguments, struct error *error) {
    int last_failure = STATUS_OK;
    for (size_t i = 0; i < arguments->operand_count; i++) {
        struct target target;
        struct error failure;
        int status = target_find(&target, arguments, arguments->operands[i], 0, &failure);
        if (status == STATUS_OK)
            status = library_result(
                gpucache_buffer_remove(target.memory, target.name, target.options), &failure);
        if (status == STATUS_OK)
            continue;
        if (last_failure != STATUS_OK)
            log_error("%s", error->text);
        last_failure = status;
        *error = failure;
    }
    return last_failure;
}
