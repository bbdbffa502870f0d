#include "tests/support/ctl_json.h"

#include <string.h>

uint64_t count_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    if (!json_is_integer(value))
        test_abandon(key, __FILE__, __LINE__);
    return (uint64_t)json_integer_value(value);
}

json_t *item_at(const json_t *object, const char *key, size_t index) {
    json_t *item = json_array_get(json_object_get(object, key), index);
    if (!item)
        test_abandon(key, __FILE__, __LINE__);
    return item;
}

const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    if (!text)
        test_abandon(key, __FILE__, __LINE__);
    return text;
}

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
