/* The actor's one named buffer. Its metadata is the pattern that a whole one is filled with. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"
#include "tests/system/actor/actor.h"

static gpucache_buffer *handle;

static struct gpucache_buffer_info describe(void) {
    struct gpucache_buffer_info info = {.size = sizeof info};
    if (gpucache_buffer_describe(handle, &info) < 0)
        actor_fail("describe", gpucache_last_error());
    actor.buffer = (struct block){.address = info.ptr,
                                  .size = info.bytes,
                                  .pattern = (uint32_t)strtoul(info.metadata, NULL, 10),
                                  .stream = actor.stream,
                                  .is_dense = info.bytes <= DENSE_BUFFER_BYTES_MAX};
    return info;
}

static void write_half(void) {
    describe();
    struct block half = actor.buffer;
    half.size /= 2;
    block_fill_anew(&half);
}

int buffer_close(void) {
    if (actor.buffer.pattern)
        actor.engine->check(&actor.buffer);
    const int r = gpucache_buffer_close(handle);
    handle = NULL;
    actor.buffer = (struct block){0};
    return r;
}

int buffer_acquire(const char *name, size_t size, const char *options) {
    int must_fill, r = buffer_close();
    if (r < 0 ||
        (r = gpucache_buffer_acquire(&handle, &must_fill, actor.memory, name, options)) < 0)
        return r;
    if (!must_fill)
        describe();
    else if ((r = gpucache_buffer_allocate(handle, size)) == 0)
        write_half();
    return r < 0 ? r : must_fill;
}

int buffer_publish(void) {
    char metadata[16];
    block_fill_anew(&actor.buffer);
    snprintf(metadata, sizeof metadata, "%" PRIu32, actor.buffer.pattern);
    return gpucache_buffer_publish(handle, metadata, actor.buffer.stream);
}

/* ---- Commands ---- */

static long long acquire(const struct words *words) {
    return buffer_acquire(words->text[0], (size_t)words->number[1] * MIB, words->text[2]);
}

static long long publish(const struct words *words) {
    (void)words;
    return buffer_publish();
}

static long long put(const struct words *words) {
    int r = buffer_close();
    if (r < 0 || (r = gpucache_buffer_create(&handle, actor.memory, words->text[0],
                                             (size_t)words->number[1] * MIB, words->text[2])) < 0)
        return r;
    describe();
    return buffer_publish();
}

static long long get(const struct words *words) {
    int r = buffer_close();
    if (r < 0 ||
        (r = gpucache_buffer_open(&handle, actor.memory, words->text[0], words->text[1])) < 0)
        return r;
    if (!describe().is_published || !actor.buffer.pattern)
        actor_fail(words->text[0], "it is not published, or has lost its metadata");
    return blocks_check();
}

static long long drop(const struct words *words) {
    (void)words;
    return buffer_close();
}

static long long remove_named(const struct words *words) {
    return gpucache_buffer_remove(actor.memory, words->text[0], words->text[1]);
}

static long long pattern(const struct words *words) {
    (void)words;
    return actor.buffer.pattern;
}

static long long scribble(const struct words *words) {
    (void)words;
    block_fill_anew(&actor.buffer);
    return 0;
}

static void count_cb(const struct gpucache_buffer_info *info, void *count) {
    (void)info;
    ++*(long long *)count;
}

static long long list(const struct words *words) {
    (void)words;
    long long count = 0;
    const int r = gpucache_buffer_list(count_cb, &count);
    return r < 0 ? r : count;
}

const struct command buffer_commands[] = {
    {"acquire", acquire}, /* NAME MIB OPTIONS: gives 1 to its writer, who has then written half */
    {"publish", publish}, /* writes all of it first */
    {"put", put},         /* NAME MIB OPTIONS: creates, fills and publishes */
    {"get", get},         /* NAME OPTIONS: opens and checks it, and gives the mismatches */
    {"drop", drop},       /* closes it, as do "acquire", "put" and "get" */
    {"rm", remove_named}, /* NAME OPTIONS */
    {"pattern", pattern}, /* gives it */
    {"scribble", scribble},
    {"list", list}, /* gives how many buffers it is shown */
    {0},
};
