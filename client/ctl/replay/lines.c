#include "client/ctl/replay/lines.h"

#include <errno.h>
#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/bytes.h"

enum { CHUNK_BYTES = 64 << 10, INDEX_READ_BYTES = 8 << 10 };
#define TEXT_BYTES_MAX (8 * GIB)
#define XZ_INDEX_MEMORY_MAX (256 * MIB)
#define XZ_MEMORY_MAX (2 * GIB) /* above what xz's largest dictionary needs */

struct lines {
    FILE *file;
    bool compressed, finished;
    lzma_stream xz;
    const uint8_t *next, *end; /* text not yet handed out */
    bool after_cr;
    uint32_t number;
    uint64_t bytes; /* unpacked so far */
    uint8_t raw[CHUNK_BYTES], decoded[CHUNK_BYTES];
    char text[LINE_BYTES_MAX + 1];
};

static int read_raw(struct lines *lines, size_t *size, struct error *error) {
    *size = fread(lines->raw, 1, sizeof lines->raw, lines->file);
    if (ferror(lines->file))
        return error_set(error, -EIO, "cannot read it: %s", strerror(errno));
    return 0;
}

static int too_large(struct error *error) {
    return error_set(error, -E2BIG,
                     "it has more than the limit of %s of text; cut it with \"head -c\", after "
                     "xzcat if it is packed",
                     BYTES(TEXT_BYTES_MAX));
}

/* By the indexes of a file of that size, which leaves its position alone. 0 if they do not say. */
static uint64_t unpacked_bytes(struct lines *lines, uint64_t size) {
    lzma_stream xz = LZMA_STREAM_INIT;
    lzma_index *index = NULL;
    lzma_ret status = lzma_file_info_decoder(&xz, &index, XZ_INDEX_MEMORY_MAX, size);
    for (off_t offset = 0; status == LZMA_OK || status == LZMA_SEEK_NEEDED;) {
        offset = status == LZMA_SEEK_NEEDED ? (off_t)xz.seek_pos : offset - (off_t)xz.avail_in;
        const ssize_t count = pread(fileno(lines->file), lines->decoded, INDEX_READ_BYTES, offset);
        if (count <= 0)
            break;
        offset += count;
        xz.next_in = lines->decoded;
        xz.avail_in = (size_t)count;
        status = lzma_code(&xz, LZMA_RUN);
    }
    const uint64_t bytes = status == LZMA_STREAM_END ? lzma_index_uncompressed_size(index) : 0;
    lzma_index_end(index, NULL);
    lzma_end(&xz);
    return bytes;
}

/* A pipe is refused only once that much has come. */
static int check_size(struct lines *lines, struct error *error) {
    struct stat status;
    if (fstat(fileno(lines->file), &status) < 0 || !S_ISREG(status.st_mode))
        return 0;
    const uint64_t size = (uint64_t)status.st_size;
    return (lines->compressed ? unpacked_bytes(lines, size) : size) > TEXT_BYTES_MAX
               ? too_large(error)
               : 0;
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
    if (r < 0 || (r = check_size(lines, error)) < 0) {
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
            if ((lines->bytes += (uint64_t)(lines->end - lines->next)) > TEXT_BYTES_MAX)
                return too_large(error);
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
