#include "client/src/api/call.h"

#include <errno.h>
#include <string.h>

#include "client/src/pool/tcache.h"
#include "client/src/remote/memories.h"
#include "client/src/runtime/process.h"
#include "common/bytes.h"
#include "common/cancel.h"

static __thread bool error_was_lost __attribute__((tls_model("initial-exec")));

int api_check_struct(const void *given, const char *type, struct error *error) {
    const size_t size = *(const size_t *)given;
    if (size <= sizeof size || size > STRUCT_BYTES_MAX)
        return error_set(error, -EINVAL, "set the struct's `size` to sizeof(struct %s) first",
                         type);
    return 0;
}

int api_read_struct(void *copy, size_t known_size, const void *given, const char *type,
                    struct error *error) {
    if (api_check_struct(given, type, error) < 0)
        return -EINVAL;
    memcpy(copy, given, min_u64(*(const size_t *)given, known_size));
    return 0;
}

void api_write_struct(void *given, const void *all, size_t known_size) {
    const size_t size = *(size_t *)given;
    memset(given, 0, size);
    memcpy(given, all, min_u64(size, known_size));
    *(size_t *)given = size;
}

void api_enter(struct api_call *call, const char *name) {
    call->name = name;
    call->cancel_state = cancel_disable();
    process_init();
}

void api_leave(const struct api_call *call) {
    cancel_restore(&call->cancel_state);
}

int api_result(struct api_call *call, int result) {
    if (result >= 0)
        return result;
    struct thread *thread = thread_self();
    error_was_lost = !thread;
    if (thread)
        error_set(&thread->error, 0, "%s: %s", call->name, call->error.text);
    return result;
}

int api_null_argument(struct api_call *call, const char *argument) {
    return api_result(call, error_set(&call->error, -EINVAL, "`%s` must not be NULL", argument));
}

int api_find_memory(const char *name, struct memory **memory, struct error *error) {
    if (!name)
        return error_set(error, -EINVAL, "`memory` must not be NULL");
    const int r = process_check(error);
    return r < 0 ? r : memory_by_name(name, memory, error);
}

const char *gpucache_last_error(void) {
    if (error_was_lost)
        return "a call failed, and there was no host memory to say why";
    return tcache.thread ? tcache.thread->error.text : "";
}
