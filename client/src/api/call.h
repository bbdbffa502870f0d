/* What the public functions share, other than hits: errors, and the structs of callers. */
#pragma once

#include "client/src/backing/memory.h"

struct api_call {
    const char *name;
    int cancel_state;
    struct error error;
};

/* Declares `call`. The thread cannot be cancelled until it returns, as it would leave locks held.
 */
#define API_CALL_NAMED(call, function)                                                             \
    struct api_call call __attribute__((cleanup(api_leave)));                                      \
    api_enter(&(call), function)
#define API_CALL(call) API_CALL_NAMED(call, __func__)

enum { STRUCT_BYTES_MAX = 4096 };

/* For the caller's structs, which begin with their size. These two return 0 or -EINVAL; the second
 * copies the struct over the defaults in `copy`. */
int api_check_struct(const void *given, const char *type, struct error *error);
int api_read_struct(void *copy, size_t known_size, const void *given, const char *type,
                    struct error *error);
/* Fills a checked one. A caller built against a later release sees zeros in what this one lacks. */
void api_write_struct(void *given, const void *all, size_t known_size);

/* It also starts the library. */
void api_enter(struct api_call *call, const char *name);
void api_leave(const struct api_call *call);
/* Returns `result`, and if it is a failure makes call->error the thread's last. */
int api_result(struct api_call *call, int result);
int api_null_argument(struct api_call *call, const char *argument);
int api_find_memory(const char *name, struct memory **memory, struct error *error);
