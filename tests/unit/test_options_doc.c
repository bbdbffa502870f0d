/* The manual's table of options is the code's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/options.h"
#include "tests/support/text.h"

static const char *scope_of(const struct option_spec *spec) {
    if (spec->scopes & SCOPE_BUFFER)
        return spec->scopes & SCOPE_POOL ? "pool, buffer" : "buffer";
    if (spec->scopes & SCOPE_POOL)
        return spec->scopes & SCOPE_MEMORY ? "pool, daemon" : "pool";
    return "daemon";
}

static void each_option_has_its_row_and_no_row_is_left_over(void) {
    const char *manual = text_of_file_in("OPTIONS_MANUAL");
    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++) {
        char row[512];
        snprintf(row, sizeof row, "\n| `%s` | %s | %s | %s |\n", spec->name, scope_of(spec),
                 *spec->default_text ? spec->default_text : "none", spec->help);
        if (!strstr(manual, row))
            printf("docs/options.md lacks:%s", row);
        CU_ASSERT_PTR_NOT_NULL(strstr(manual, row));
    }
    size_t rows = 0;
    for (const char *at = manual; (at = strstr(at, "\n| `")); at++)
        rows++;
    CHECK_EQ(rows, option_spec_count);
}

static const struct test tests[] = {TEST(each_option_has_its_row_and_no_row_is_left_over)};
TESTS_MAIN("options_doc", tests)
