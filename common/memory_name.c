#include "common/memory_name.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/macros.h"
#include "common/text.h"

enum { DIGITS_MAX = 7 };

/* -1 unless all of `text` is a number. */
static int number_in(const char *text) {
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits <= DIGITS_MAX && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

struct memory_name memory_name_parse(const char *text) {
    static const char *const words[] = {[NAMED_HOST] = "host",
                                        [NAMED_PINNED] = "pinned",
                                        [NAMED_CUDA] = "cuda",
                                        [NAMED_MANAGED] = "managed",
                                        [NAMED_GPUS] = "gpus"};
    const size_t length = strcspn(text, ":");
    for (enum named_kind kind = NAMED_HOST; kind < LENGTH(words); kind++) {
        if (length != strlen(words[kind]) || strncasecmp(text, words[kind], length) != 0)
            continue;
        const bool may_have_number = kind == NAMED_CUDA || kind == NAMED_MANAGED;
        const int device = text[length] && may_have_number ? number_in(text + length + 1) : -1;
        return (struct memory_name){!text[length] || device >= 0 ? kind : NAMED_NOTHING, device};
    }
    const bool is_uuid = strncasecmp(text, "GPU-", strlen("GPU-")) == 0 &&
                         strlen(text) == sizeof(struct uuid_text) - 1;
    return (struct memory_name){is_uuid ? NAMED_UUID : NAMED_NOTHING, -1};
}

bool memory_name_covers(const char *typed, const char *name, const char *uuid) {
    const struct memory_name wanted = memory_name_parse(typed), own = memory_name_parse(name);
    if (wanted.kind == NAMED_UUID)
        return strcasecmp(typed, uuid) == 0;
    return wanted.kind != NAMED_NOTHING && wanted.kind == own.kind &&
           (wanted.device < 0 || wanted.device == own.device);
}
