/* Other people's text, made safe for a terminal, a log line or JSON. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Copies `text`, writing control characters and bytes that are not UTF-8 as \xNN. What does not fit
 * is cut at a character's edge. Doing it twice changes nothing more. */
void text_clean(char *out, size_t capacity, const char *text);

struct clean_text {
    char text[256];
};
struct clean_text text_cleaned(const char *text);
/* Valid until the end of the statement. */
#define CLEAN(string) (text_cleaned(string).text)

/* Cuts white space from both ends, in place. */
char *text_trim(char *text);

struct uuid_text {
    char text[41];
};
/* "GPU-...", as nvidia-smi prints it. */
struct uuid_text uuid_format(const uint8_t uuid[16]);
