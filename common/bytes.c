#include "common/bytes.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/macros.h"

const char *decimal_parse(const char *text, double *value) {
    double digits = 0, scale = 1;
    bool has_digit = false, has_point = false;
    for (;; text++) {
        if (*text >= '0' && *text <= '9') {
            digits = digits * 10 + (*text - '0');
            scale *= has_point ? 10 : 1;
            has_digit = true;
        } else if (*text == '.' && !has_point) {
            has_point = true;
        } else {
            *value = digits / scale;
            return has_digit ? text : NULL;
        }
    }
}

bool bytes_parse(const char *text, uint64_t *bytes) {
    double value;
    const char *unit = decimal_parse(text, &value);
    if (!unit)
        return false;
    unit += strspn(unit, " \t");

    static const char prefixes[] = "kmgt";
    const char *prefix = *unit ? strchr(prefixes, *unit | 0x20) : NULL;
    if (prefix) {
        unit++;
        const bool decimal = strcasecmp(unit, "b") == 0;
        if (!decimal && *unit && strcasecmp(unit, "i") != 0 && strcasecmp(unit, "ib") != 0)
            return false;
        for (const char *p = prefixes; p <= prefix; p++)
            value *= decimal ? 1000 : 1024;
    } else if (*unit && strcasecmp(unit, "b") != 0) {
        return false;
    }
    if (!(value <= (double)BYTES_MAX))
        return false;
    *bytes = (uint64_t)value;
    /* "0.8" is a fraction that lacks its unit, not a size. */
    return prefix || (double)*bytes == value;
}

struct bytes_text bytes_format(uint64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct bytes_text result;
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < LENGTH(units); unit++)
        value /= 1024;
    const bool whole = value == (double)(uint64_t)value;
    const int decimals = whole || value >= 100 ? 0 : value >= 10 ? 1 : 2;
    snprintf(result.text, sizeof result.text, "%.*f %s", decimals, value, units[unit]);
    return result;
}
