#include "proto/jobs.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { DIGITS_MAX = 16 };

const char *const kind_words[] = {"", "host", "cuda", "pinned"};

struct jobs jobs_from_environment(void) {
    struct jobs jobs = {0};
    for (const char *part = secure_getenv(JOBS_VARIABLE);
         part && *part && jobs.count < WIRE_JOBS_MAX;) {
        const size_t length = strcspn(part, ",");
        const bool is_number =
            length <= DIGITS_MAX && strspn(part, "0123456789abcdefABCDEF") == length;
        const uint64_t number = is_number ? strtoull(part, NULL, 16) : 0;
        if (number)
            jobs.numbers[jobs.count++] = number;
        part += length + (part[length] == ',');
    }
    const char *limited = jobs.count > 0 ? secure_getenv(LIMITED_VARIABLE) : NULL;
    for (unsigned kind = WIRE__KIND__KIND_HOST; limited && kind <= WIRE__KIND__KIND_PINNED; kind++)
        jobs.limited_kinds |= strstr(limited, kind_words[kind]) ? 1U << kind : 0;
    return jobs;
}
