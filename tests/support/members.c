#include "tests/support/members.h"

#include "tests/support/runner.h"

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
