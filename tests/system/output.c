#include "tests/system/output.h"

const json_t *ctl_json(void) {
    static json_t *last;
    json_decref(last);
    last = json_load_file(CTL_OUT, JSON_REJECT_DUPLICATES, NULL);
    if (!last)
        test_abandon(sandbox_read(CTL_ERR), __FILE__, __LINE__);
    return last;
}

size_t count_of(const json_t *object, const char *array) {
    REQUIRE(json_is_array(json_object_get(object, array)));
    return json_array_size(json_object_get(object, array));
}

const json_t *row_with(const json_t *object, const char *array, const char *key, const char *text) {
    for (size_t i = 0; i < count_of(object, array); i++)
        if (strcmp(text_at(item_at(object, array, i), key), text) == 0)
            return item_at(object, array, i);
    printf("%s", sandbox_read(CTL_OUT));
    test_abandon(text, __FILE__, __LINE__);
}
