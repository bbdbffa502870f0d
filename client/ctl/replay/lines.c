#include "client/ctl/replay/lines.h"

#include <errno.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>

#include "common/bytes.h"

enum { CHUNK_BYTES = 64 << 10 };
#define XZ_MEMORY_MAX (2 * GIB) /* above what xz's largest dictionary needs */

struct lines {
    FILE *file;
    bool compressed, finished;
    lzma_stream xz;
    const uint8_t *next, *end; /* text not yet handed out */
    bool after_cr;
    uint32_t number;
    uint8_t raw[CHUNK_BYTES], decoded[CHUNK_BYTES];
    char text[LINE_BYTES_MAX + 1];
};

static int read_raw(struct lines *lines, size_t *size, struct error *error) {
    *size = fread(lines->raw, 1, sizeof lines->raw, lines->file);
    if (ferror(lines->file))
        return error_set(error, -EIO, "cannot read it: %s", strerror(errno));
    return 0;
}

int lines_open(struct lines **linesp, FILE *file, struct error *error) {
    static const uint8_t xz_magic[] = {0xfd, '7', 'z', 'X', 'Z', 0};
    struct lines *lines = calloc(1, sizeof *lines);
    if (!lines)
        return error_set(error, -ENOMEM, "no host memory to read it");
    lines->file = file;

    size_t size;
    int r = read_raw(lines, &size, error);
    lines->compressed = size >= sizeof xz_magic && !memcmp(lines->raw, xz_magic, sizeof xz_magic);
    if (!lines->compressed) {
        lines->next = lines->raw;
        lines->end = lines->raw + size;
    } else if (lzma_stream_decoder(&lines->xz, XZ_MEMORY_MAX, LZMA_CONCATENATED) == LZMA_OK) {
        lines->xz.next_in = lines->raw;
        lines->xz.avail_in = size;
    } else {
        r = error_set(error, -ENOMEM, "no host memory to decompress it");
    }
    if (r < 0) {
        lines_close(lines);
        return r;
    }
    *linesp = lines;
    return 0;
}

void lines_close(struct lines *lines) {
    lzma_end(&lines->xz);
    free(lines);
}

static int refill_plain(struct lines *lines, struct error *error) {
    size_t size;
    const int r = read_raw(lines, &size, error);
    lines->next = lines->raw;
    lines->end = lines->raw + size;
    lines->finished = size == 0;
    return r;
}

static int refill_xz(struct lines *lines, struct error *error) {
    lzma_stream *xz = &lines->xz;
    if (xz->avail_in == 0 && !feof(lines->file)) {
        xz->next_in = lines->raw;
        const int r = read_raw(lines, &xz->avail_in, error);
        if (r < 0)
            return r;
    }
    xz->next_out = lines->decoded;
    xz->avail_out = sizeof lines->decoded;
    const lzma_ret status = lzma_code(xz, feof(lines->file) ? LZMA_FINISH : LZMA_RUN);
    lines->next = lines->decoded;
    lines->end = xz->next_out;
    lines->finished = status == LZMA_STREAM_END;
    if (status == LZMA_OK || status == LZMA_STREAM_END)
        return 0;
    if (status == LZMA_MEM_ERROR)
        return error_set(error, -ENOMEM, "no host memory to decompress it");
    return error_set(error, -EINVAL,
                     "the xz data is %s; copy the file again, or use what is left of it with "
                     "\"xzcat FILE | gpucachectl replay -\"",
                     status == LZMA_BUF_ERROR ? "cut short" : "damaged");
}

int lines_next(struct lines *lines, struct line *line, struct error *error) {
    *line = (struct line){.text = lines->text, .number = lines->number + 1};
    while (!line->ended) {
        if (lines->next == lines->end) {
            if (lines->finished)
                break;
            const int r = lines->compressed ? refill_xz(lines, error) : refill_plain(lines, error);
            if (r < 0)
                return r;
            continue;
        }
        const char byte = (char)*lines->next++;
        const bool ends_crlf = lines->after_cr && byte == '\n';
        lines->after_cr = byte == '\r';
        if (byte == '\n' || byte == '\r')
            line->ended = !ends_crlf;
        else if (line->length < LINE_BYTES_MAX)
            lines->text[line->length++] = byte;
        else
            return error_set(error, -EINVAL,
                             "line %u is longer than the limit of %d bytes; is this an RMM log?",
                             line->number, LINE_BYTES_MAX);
    }
    lines->text[line->length] = '\0';
    lines->number = line->number;
    return line->ended || line->length > 0;
}
