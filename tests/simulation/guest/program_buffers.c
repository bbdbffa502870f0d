/* Writing, reading and removing named buffers. The ledger judges the daemon's answers. */
#include "tests/simulation/guest/program.h"

#include <inttypes.h>

struct opened {
    gpucache_buffer *handle;
    struct target target;
    bool is_taken; /* by a thread */
};

static struct opened openings[4];
static const char *const names[] = {"a", "b"};

static void expect_reason(int result, struct before before) {
    const bool is_about_name = result == -ENOENT || result == -EEXIST || result == -EACCES ||
                               result == -EPERM || result == -ETIMEDOUT;
    if (is_about_name)
        EXPECT(world.has_faults || world.running->refusals > before.refusals);
    else
        program_expect_reason(result, before);
}

static uint64_t any_size(void) {
    return 1 + below(below(4) ? 8 * MIB : 60 * MIB);
}

static const char *any_owner(void) {
    static const char *const owners[] = {"owner=0", "owner=1", "owner=2"};
    return below(4) ? "" : ANY_OF(owners);
}

static struct option_list any_options(uint64_t wait_ms, const char *owner) {
    static const char *const modes[] = {"0600", "0660", "0666"}; /* so no reader gets a copy */
    const char *mode = ANY_OF(modes), *evictable = below(2) ? "on" : "off";
    const uint64_t ttl_ms = below(3) ? 0 : 1 + below(3000);
    struct option_list list;
    snprintf(list.text, sizeof list.text, "%.32s,mode=%s,evictable=%s,ttl_ms=%" PRIu64 ",%s",
             program_wait_option(wait_ms).text, mode, evictable, ttl_ms, owner);
    return list;
}

static int open_somehow(struct opened *opened, const struct target *target) {
    static const uint64_t waits_ms[] = {0, 0, 30, 400};
    const uint64_t dice = below(4), wait_ms = dice ? any_wait_ms() : ANY_OF(waits_ms);
    const struct option_list options = any_options(wait_ms, any_owner());
    const char *name = ANY_OF(names);
    int must_fill;
    opened->target = *target;
    if (dice == 0)
        return gpucache_buffer_open(&opened->handle, target->name, name, options.text);
    if (dice == 1)
        return gpucache_buffer_create(&opened->handle, target->name, name, any_size(),
                                      options.text);
    return gpucache_buffer_acquire(&opened->handle, &must_fill, target->name, name, options.text);
}

/* Returns the stream whose kernel now touches it. */
static gpu_stream touch(const struct opened *opened, const struct gpucache_buffer_info *info) {
    const unsigned stream = program_any_stream(opened->target.device);
    const struct view *view = space_view_at(own_space(), (uintptr_t)info->ptr);
    EXPECT(view && view->chunk->is_for_buffer && view->chunk->memory == opened->target.memory);
    EXPECT(view->chunk->is_filled || !info->is_published);
    view->chunk->is_filled = true;
    if (opened->target.memory != HOST)
        uses_launch((struct range_of_bytes){view->address, info->bytes}, cuda_launch(stream));
    return cuda_handle(stream);
}

static int go_on_with(struct opened *opened) {
    struct gpucache_buffer_info info = {.size = sizeof info};
    guest_thread.device = opened->target.device;
    EXPECT(gpucache_buffer_describe(opened->handle, &info) == 0);
    if (!info.is_published && below(12)) {
        if (!info.ptr && info.bytes == 0)
            return gpucache_buffer_allocate(opened->handle, any_size());
        if (info.ptr)
            return gpucache_buffer_publish(opened->handle, NULL, touch(opened, &info));
    }
    if (info.ptr)
        touch(opened, &info);
    EXPECT(gpucache_buffer_close(opened->handle) == 0);
    opened->handle = NULL;
    return 0;
}

static void ignore(const struct gpucache_buffer_info *info, void *context) {
}

void program_use_buffers(const struct target *target) {
    struct opened *opened = &openings[below(2) ? 0 : below(LENGTH(openings))];
    const struct before before = program_note();
    const uint64_t dice = below(20);
    int result = 0;
    if (opened->is_taken)
        return;
    opened->is_taken = true;
    if (dice == 0) {
        const char *name = ANY_OF(names);
        result = gpucache_buffer_remove(target->name, name, any_owner());
    } else if (dice == 1) {
        result = gpucache_buffer_list(ignore, NULL);
    } else if (opened->handle) {
        result = go_on_with(opened);
    } else if (dice < 10) {
        result = open_somehow(opened, target);
    }
    opened->is_taken = false;
    expect_reason(result, before);
}
