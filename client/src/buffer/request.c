#include "client/src/buffer/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/src/base/state.h"
#include "client/src/buffer/view.h"
#include "client/src/pool/defaults.h"
#include "client/src/remote/call.h"
#include "client/src/remote/session.h"
#include "common/accounts.h"
#include "common/clock.h"

/* ---- Arguments ---- */

static int read_options(struct buffer_args *args, const char *list, struct error *error) {
    static const uint32_t modes[] = {[MODE_0600] = 0600, [MODE_0640] = 0640, [MODE_0644] = 0644,
                                     [MODE_0660] = 0660, [MODE_0664] = 0664, [MODE_0666] = 0666};
    struct options options;
    options_init(&options);
    struct options unlimited = options;
    unlimited.wait_ms = TIME_NEVER;
    if (options_parse(&options, SCOPE_BUFFER, list, error) < 0 ||
        options_parse(&unlimited, SCOPE_BUFFER, list, error) < 0)
        return -EINVAL;
    args->wait_ms = options.wait_ms;
    args->writer_wait_ms = unlimited.wait_ms;
    args->mode = modes[options.mode];
    args->ttl_ms = options.ttl_ms == TIME_NEVER ? 0 : options.ttl_ms;
    args->is_evictable = options.evictable;
    args->has_own_mapping = options.own_mapping;
    args->has_owner = options.owner[0];
    return args->has_owner ? user_find(options.owner, &args->owner, error) : 0;
}

int buffer_args_read(struct buffer_args *args, const char *name, const char *options,
                     struct error *error) {
    *args = (struct buffer_args){.name = name};
    if (!name || !*name || strnlen(name, WIRE_NAME_BYTES_MAX + 1) > WIRE_NAME_BYTES_MAX)
        return error_set(error, -EINVAL, "a buffer's name has 1 to %d bytes", WIRE_NAME_BYTES_MAX);
    return read_options(args, options ? options : "", error);
}

/* ---- Messages ---- */

unsigned buffers_effort(void) {
    struct options options;
    struct error for_pools;
    const bool may_spawn =
        pool_default_options(&options, &for_pools) == 0 && options.daemon == DAEMON_SPAWN;
    return may_spawn ? EFFORT_INSIST | EFFORT_SPAWN : EFFORT_INSIST;
}

int buffers_need_daemon(struct error *error) {
    return error_prefix(error, -ENODEV, "named buffers need a daemon, but ");
}

static int address_to_daemon(const struct buffer_args *args, struct terms *terms,
                             Wire__BufferName *name, struct error *error) {
    if (session_reach(args->memory, buffers_effort(), terms, error) < 0)
        return buffers_need_daemon(error);
    wire__buffer_name__init(name);
    name->memory = terms->index;
    name->name = (char *)args->name;
    name->has_owner = args->has_owner;
    name->owner = args->owner;
    return 0;
}

/* Asks in the handle's session, and keeps the answer. */
static int ask(gpucache_buffer *handle, Wire__Message *message, struct call *call,
               uint64_t timeout_ms, struct error *error) {
    call->on_buffer = buffer_on_answer;
    session_call(handle->session, message, call, timeout_ms);
    const int r = call_result(call, WIRE__MESSAGE__BODY_BUFFER, error);
    wire_message_free(r == 0 ? handle->answer : call->answer);
    if (r == 0) {
        handle->answer = call->answer;
        handle->buffer = call->buffer;
    }
    return r;
}

int request_open(gpucache_buffer *handle, const struct buffer_args *args, Wire__Intent intent,
                 struct deadline *deadline, struct error *error) {
    struct terms terms;
    Wire__BufferName name;
    int r = address_to_daemon(args, &terms, &name, error);
    if (r < 0)
        return r;
    Wire__OpenBuffer body = WIRE__OPEN_BUFFER__INIT;
    body.name = &name;
    body.intent = intent;
    body.wait_ms = deadline_left_ms(deadline);
    body.copy_wait_ms = args->wait_ms;
    body.mode = args->mode;
    body.ttl_ms = args->ttl_ms;
    body.evictable = args->is_evictable;
    handle->session = terms.session;
    handle->wait_ms = args->wait_ms;
    struct call call = {.memory = args->memory,
                        .name = args->name,
                        .has_own_mapping = args->has_own_mapping,
                        .deadline = deadline};
    r = ask(handle, &WIRE_MESSAGE(OPEN_BUFFER, open_buffer, 0, &body), &call,
            time_after(body.wait_ms, terms.timeout_ms), error);
    return r < 0 ? r : buffer_map(handle->buffer, error);
}

static uint64_t answer_timeout_ms(const struct memory *memory) {
    state_lock();
    const uint64_t timeout_ms = time_after(memory->lease_timeout_ms, DIAL_TIMEOUT_MS);
    state_unlock();
    return timeout_ms;
}

int request_size(gpucache_buffer *handle, uint64_t size, struct deadline *deadline,
                 struct error *error) {
    Wire__SizeBuffer body = WIRE__SIZE_BUFFER__INIT;
    body.id = handle->buffer->id;
    body.size = size;
    body.wait_ms = deadline_left_ms(deadline);
    struct call call = {.buffer = handle->buffer, .deadline = deadline};
    const int r = ask(handle, &WIRE_MESSAGE(SIZE_BUFFER, size_buffer, 0, &body), &call,
                      time_after(body.wait_ms, answer_timeout_ms(call.buffer->memory)), error);
    return r < 0 ? r : buffer_map(handle->buffer, error);
}

int request_publish(gpucache_buffer *handle, const char *metadata, struct error *error) {
    Wire__PublishBuffer body = WIRE__PUBLISH_BUFFER__INIT;
    body.id = handle->buffer->id;
    body.metadata = (char *)metadata;
    struct call call = {.buffer = handle->buffer};
    return ask(handle, &WIRE_MESSAGE(PUBLISH_BUFFER, publish_buffer, 0, &body), &call,
               answer_timeout_ms(call.buffer->memory), error);
}

int request_remove(const struct buffer_args *args, struct error *error) {
    struct terms terms;
    Wire__BufferName name;
    int r = address_to_daemon(args, &terms, &name, error);
    if (r < 0)
        return r;
    struct call call = {0};
    session_call(terms.session, &WIRE_MESSAGE(REMOVE_BUFFER, remove_buffer, 0, &name), &call,
                 terms.timeout_ms);
    r = call_result(&call, WIRE__MESSAGE__BODY_DONE, error);
    wire_message_free(call.answer);
    return r == -ECONNRESET ? buffers_need_daemon(error) : r;
}

struct gpucache_buffer_info buffer_info_of(const Wire__Buffer *described, const char *memory) {
    const uint32_t asker = described->squashed_asker ? described->squashed_asker : geteuid();
    return (struct gpucache_buffer_info){.size = sizeof(struct gpucache_buffer_info),
                                         .bytes = described->size,
                                         .name = described->name,
                                         .memory = memory,
                                         .metadata = described->metadata,
                                         .owner = described->owner,
                                         .group = described->group,
                                         .mode = described->mode,
                                         .users = described->users,
                                         .is_published = described->published,
                                         .is_evictable = described->evictable,
                                         .age_ms = described->age_ms,
                                         .expires_in_ms = described->expires_in_ms,
                                         .is_own = described->owner == asker};
}
