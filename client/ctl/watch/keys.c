#include "client/ctl/watch/keys.h"

#include <string.h>

#include "common/macros.h"

/* By what follows ESC [ or ESC O. */
static int key_of(const char *ending) {
    static const struct {
        const char *ending;
        enum key key;
    } keys[] = {{"A", KEY_UP},       {"B", KEY_DOWN},       {"C", KEY_RIGHT}, {"D", KEY_LEFT},
                {"5~", KEY_PAGE_UP}, {"6~", KEY_PAGE_DOWN}, {"H", KEY_HOME},  {"1~", KEY_HOME},
                {"7~", KEY_HOME},    {"F", KEY_END},        {"4~", KEY_END},  {"8~", KEY_END}};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (strcmp(keys[i].ending, ending) == 0)
            return (int)keys[i].key;
    return KEY_NONE;
}

int key_reader_add(struct key_reader *reader, char byte) {
    if (byte == '\033') {
        *reader = (struct key_reader){{byte}, 1};
        return KEY_NONE;
    }
    if (reader->length == 0 || (reader->length == 1 && byte != '[' && byte != 'O')) {
        reader->length = 0;
        return (unsigned char)byte;
    }
    if (reader->length + 1 < sizeof reader->sequence)
        reader->sequence[reader->length++] = byte;
    if (reader->length == 2 || (byte >= ' ' && byte < '@')) /* a parameter */
        return KEY_NONE;
    reader->length = 0;
    return key_of(reader->sequence + 2);
}
