#include "common/text.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool is_printable(uint32_t code) {
    const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    const bool moves_text =
        (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    return !control && !moves_text && !surrogate && code <= 0x10ffff;
}

/* The length of the printable character at `text`, or 0. libc's decoders follow the locale, which
 * is not the library's to set. */
static size_t printable_length(const unsigned char *text) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (text[0] < 0x80)
        return is_printable(text[0]);
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return 0;
    const size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    return code >= smallest[length] && is_printable(code) ? length : 0;
}

void text_clean(char *out, size_t capacity, const char *text) {
    size_t used = 0;
    for (const unsigned char *in = (const unsigned char *)text; *in;) {
        const size_t length = printable_length(in);
        if (used + (length ? length : 4) >= capacity)
            break;
        if (length)
            memcpy(out + used, in, length);
        else
            snprintf(out + used, 5, "\\x%02x", *in);
        used += length ? length : 4;
        in += length ? length : 1;
    }
    out[used] = '\0';
}

struct clean_text text_cleaned(const char *text) {
    struct clean_text result;
    text_clean(result.text, sizeof result.text, text);
    return result;
}

char *text_trim(char *text) {
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    for (size_t length = strlen(text); length > 0 && strchr(space, text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

struct uuid_text uuid_format(const uint8_t uuid[16]) {
    struct uuid_text result = {"GPU"};
    char *out = result.text + 3;
    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *out++ = '-';
        out += snprintf(out, 3, "%02x", uuid[i]);
    }
    return result;
}
