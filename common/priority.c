#include "common/priority.h"

#include <errno.h>
#include <stdlib.h>

#include "common/text.h"

int priority_parse(const char *name, const char *text, int32_t *priority, struct error *error) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < -PRIORITY_MAX || value > PRIORITY_MAX)
        return error_set(
            error, -EINVAL,
            "%s cannot be \"%s\"; use a whole number from -%d to %d, where a higher one "
            "goes first",
            name, CLEAN(text), PRIORITY_MAX, PRIORITY_MAX);
    *priority = (int32_t)value;
    return 0;
}
