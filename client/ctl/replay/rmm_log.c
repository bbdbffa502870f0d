#include "client/ctl/replay/rmm_log.h"

#include <csv.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/replay/lines.h"
#include "common/bytes.h"
#include "common/text.h"

#define HEADER "Thread,Time,Action,Pointer,Size,Stream"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { HEADER_LINE_MAX = 100, FIELDS_MAX = 256, FIELD_BYTES_MAX = 47 };

/* Time is not read: it has no date and wraps at midnight, so only the rows' order tells. */
enum column { THREAD, ACTION, POINTER, SIZE, STREAM, COLUMN_COUNT };
static const char *const column_names[] = {"Thread", "Action", "Pointer", "Size", "Stream"};

/* One CSV record. A quoted field may spread it over several lines. */
struct record {
    char fields[FIELDS_MAX][FIELD_BYTES_MAX + 1];
    unsigned count;
    unsigned filled; /* the fields up to the last one that is not empty */
    size_t bytes;
    uint32_t line;
    bool complete;
};

struct reader {
    struct csv_parser csv;
    struct record record;
    bool has_header;
    unsigned positions[COLUMN_COUNT], header_fields;
    struct error header_hint; /* why the lines so far were no header, if that is known */
    struct trace_builder builder;
};

/* ---- Records ---- */

static void field_cb(void *text, size_t length, void *context) {
    struct record *record = context;
    if (record->count == FIELDS_MAX)
        return;
    char *field = record->fields[record->count++];
    const size_t kept = min_u64(length, FIELD_BYTES_MAX);
    for (size_t i = 0; i < kept; i++)
        field[i] = (char)(((const char *)text)[i] ? ((const char *)text)[i] : '?');
    field[kept] = '\0';
    /* A field that was too long must not read as its first digits. */
    if (length > kept)
        memset(field + kept - 3, '.', 3);
    if (*text_trim(field))
        record->filled = record->count;
}

static void record_cb(int terminator, void *context) {
    (void)terminator;
    struct record *record = context;
    record->complete = true;
}

static void record_restart(struct reader *reader) {
    struct record *record = &reader->record;
    csv_fini(&reader->csv, NULL, NULL, NULL);
    record->count = record->filled = 0;
    record->bytes = 0;
    record->complete = false;
}

static int record_feed(struct reader *reader, const struct line *line, struct error *error) {
    struct record *record = &reader->record;
    if (record->bytes == 0)
        record->line = line->number;
    record->bytes += line->length + 1;
    if (csv_parse(&reader->csv, line->text, line->length, field_cb, record_cb, record) !=
            line->length ||
        csv_parse(&reader->csv, "\n", 1, field_cb, record_cb, record) != 1)
        return error_set(error, -ENOMEM, "%s", csv_strerror(csv_error(&reader->csv)));
    return 0;
}

static int unclosed_quote(const struct record *record, struct error *error) {
    return error_set(error, -EINVAL, "line %u: a quote is never closed; close or remove it",
                     record->line);
}

/* ---- The header ---- */

/* Returns how many of our columns the record names, and one that it lacks or repeats. */
static unsigned find_columns(struct reader *reader, enum column *odd, unsigned *odd_count) {
    unsigned named = 0;
    *odd_count = 1;
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        unsigned count = 0;
        for (unsigned i = 0; i < reader->record.count; i++) {
            if (strcasecmp(text_trim(reader->record.fields[i]), column_names[column]) == 0) {
                reader->positions[column] = i;
                count++;
            }
        }
        named += count > 0;
        if (count != 1) {
            *odd = column;
            *odd_count = count;
        }
    }
    return named;
}

/* What else users have at hand when they are asked for an RMM log. */
static const char *other_format(const struct line *line) {
    if (strcasestr(line->text, "Event Type") && strcasestr(line->text, "Device ID"))
        return "this is the log format of RMM in 2019, which is not supported; record it again "
               "with a current RMM";
    if (strstr(line->text, "RMM LOG") || (line->text[0] == '[' && strstr(line->text, "][")))
        return "this is RMM's debug log, not its allocation log; record that with "
               "rmm.enable_logging(\"log.csv\") or a logging_resource_adaptor";
    if (!strncmp(line->text, "\xff\xfe", 2) || !strncmp(line->text, "\xfe\xff", 2))
        return "this is UTF-16 text; convert it with \"iconv -f UTF-16 -t UTF-8\"";
    if (line->text[0] == '\x80')
        return "this is a Python pickle; convert a PyTorch memory snapshot with "
               "\"python -m gpucache.snapshot FILE\"";
    if (strlen(line->text) < line->length)
        return "this is neither UTF-8 text nor xz; unpack it first, as in "
               "\"zcat FILE | gpucachectl replay -\"";
    return NULL;
}

static int no_header(const struct reader *reader, struct error *error) {
    if (reader->header_hint.text[0])
        return error_set(error, -EINVAL, "%s", reader->header_hint.text);
    return error_set(error, -EINVAL,
                     "line 1: no header; an RMM log has the line \"" HEADER "\" among its first %d",
                     HEADER_LINE_MAX);
}

static int try_header(struct reader *reader, const struct line *line, struct error *error) {
    const char *other = other_format(line);
    if (other && !reader->header_hint.text[0])
        error_set(&reader->header_hint, 0, "line %u: %s", line->number, other);

    for (const char *separator = ",;\t|"; *separator; separator++) {
        csv_set_delim(&reader->csv, (unsigned char)*separator);
        const int r = record_feed(reader, line, error);
        if (r < 0)
            return r;
        enum column odd = THREAD;
        unsigned odd_count;
        const unsigned named = find_columns(reader, &odd, &odd_count);
        reader->header_fields = reader->record.count;
        record_restart(reader);

        reader->has_header = odd_count == 1;
        if (reader->has_header)
            return 0;
        if (named >= 3 && !other)
            error_set(&reader->header_hint, 0,
                      "line %u: the header %s the column %s; it should read \"" HEADER "\"",
                      line->number, odd_count ? "repeats" : "lacks", column_names[odd]);
    }
    return line->number < HEADER_LINE_MAX ? 0 : no_header(reader, error);
}

/* ---- Rows ---- */

static bool parse_number(const char *text, int base, uint64_t *value) {
    if (!isxdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(text, &end, base);
    /* pandas may write 4096 as "4096.0". More zeros could be a group of thousands. */
    return errno == 0 && (*end == '\0' || (end != text && strcmp(end, ".0") == 0));
}

static bool parse_address(const char *text, uint64_t *value) {
    *value = 0;
    return strcasecmp(text, "(nil)") == 0 || parse_number(text, 16, value);
}

static bool parse_action(const char *text, enum trace_action *action) {
    static const char *const names[] = {[ACTION_ALLOCATE] = "allocate",
                                        [ACTION_FREE] = "free",
                                        [ACTION_FAILURE] = "allocate failure"};
    for (*action = 0; *action < LENGTH(names); ++*action)
        if (strcasecmp(text, names[*action]) == 0)
            return true;
    return false;
}

static int bad_value(const char *const *values, enum column column, const char *expected,
                     struct error *error) {
    return error_set(error, -EINVAL, "%s is \"%s\", but must be %s; correct or remove the line",
                     column_names[column], CLEAN(values[column]), expected);
}

/* Returns 1 with a row, 0 for a record that holds none, or -EINVAL. */
static int parse_row(struct reader *reader, struct trace_row *row, struct error *error) {
    struct record *record = &reader->record;
    const bool is_comment = record->fields[0][0] == '#' && record->filled < COLUMN_COUNT;
    if (record->filled == 0 || is_comment)
        return 0;
    const char *values[COLUMN_COUNT];
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        /* Too many fields would shift the columns: "1,024" must not read as size 1. */
        if (reader->positions[column] >= record->count || record->filled > reader->header_fields)
            return error_set(error, -EINVAL,
                             "%u field%s where the header has %u; correct or remove the line",
                             record->count, record->count == 1 ? "" : "s", reader->header_fields);
        values[column] = text_trim(record->fields[reader->positions[column]]);
    }
    /* Logs that were joined repeat their header. */
    if (strcasecmp(values[ACTION], column_names[ACTION]) == 0)
        return 0;

    row->line = record->line;
    if (!parse_action(values[ACTION], &row->action))
        return bad_value(values, ACTION, "allocate, free or allocate failure", error);
    if (!parse_number(values[THREAD], 10, &row->thread))
        return bad_value(values, THREAD, "a whole number", error);
    if (!parse_address(values[POINTER], &row->pointer))
        return bad_value(values, POINTER, "an address such as 0x7f00, or (nil)", error);
    /* An absurd size is one reason for a failure, so such a row may have any. */
    if (!parse_number(values[SIZE], 10, &row->size) ||
        (row->size > BYTES_MAX && row->action != ACTION_FAILURE))
        return bad_value(values, SIZE, "a count of bytes in plain digits, up to 64 TiB", error);
    if (!parse_address(values[STREAM], &row->stream))
        return bad_value(values, STREAM, "0, or an address such as 0x55e0", error);
    return 1;
}

static int take_line(struct reader *reader, const struct line *line, struct error *error) {
    struct record *record = &reader->record;
    if (record->bytes == 0 && strspn(line->text, " \t") == line->length)
        return 0;
    int r = record_feed(reader, line, error);
    if (r < 0)
        return r;
    if (!record->complete)
        return record->bytes > LINE_BYTES_MAX ? unclosed_quote(record, error) : 0;

    struct trace_row row = {0};
    r = parse_row(reader, &row, error);
    record_restart(reader);
    if (!line->ended &&
        (r < 0 || (r > 0 && trace_builder_stream_looks_cut(&reader->builder, row.stream)))) {
        trace_note(reader->builder.trace, ODDITY_CUT_LINE, line->number);
        return 0;
    }
    if (r > 0)
        r = trace_builder_add(&reader->builder, &row, error);
    return r < 0 ? error_prefix(error, r, "line %u: ", record->line) : 0;
}

static int read_lines(struct reader *reader, struct lines *lines, struct error *error) {
    struct line line;
    int r;
    while ((r = lines_next(lines, &line, error)) > 0) {
        if (line.number > TRACE_LINES_MAX)
            return error_set(error, -E2BIG,
                             "it has more than the limit of %d lines; cut it with \"head -n\"",
                             TRACE_LINES_MAX);
        if (strncmp(line.text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0) {
            line.text += strlen(BYTE_ORDER_MARK);
            line.length -= strlen(BYTE_ORDER_MARK);
        }
        r = reader->has_header ? take_line(reader, &line, error) : try_header(reader, &line, error);
        if (r < 0)
            return r;
    }
    if (r < 0)
        return r;
    if (line.number == 1)
        return error_set(error, -EINVAL,
                         "it is empty; RMM writes its log when it is flushed or the program ends");
    if (!reader->has_header)
        return no_header(reader, error);
    if (reader->record.bytes > 0)
        return unclosed_quote(&reader->record, error);
    if (reader->builder.trace->count == 0)
        return error_set(error, -EINVAL,
                         "it has a header but no allocation; Python writes a log for each device, "
                         "so look for another, such as log.dev0.csv");
    return 0;
}

int rmm_log_read(struct trace *trace, FILE *file, struct error *error) {
    *trace = (struct trace){0};
    struct lines *lines;
    int r = lines_open(&lines, file, error);
    if (r < 0)
        return r;

    struct reader reader = {0};
    csv_init(&reader.csv, 0);
    trace_builder_init(&reader.builder, trace);
    r = read_lines(&reader, lines, error);
    trace_builder_deinit(&reader.builder);
    csv_free(&reader.csv);
    lines_close(lines);
    if (r < 0)
        trace_clear(trace);
    return r;
}
