#include "client/ctl/replay/plot.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/output_file.h"
#include "common/bytes.h"
#include "common/log.h"
#include "common/text.h"

enum {
    LEFT = 72,
    WIDTH = TIMELINE_COLUMNS,
    PAGE_WIDTH = LEFT + WIDTH + 20,
    TOP = 40,
    CAPTION_HEIGHT = 26,
    MAIN_HEIGHT = 190,
    PROCESS_HEIGHT_MIN = 14,
    FOOT_HEIGHT = 48,
    NAME_BYTES_MAX = 52, /* a longer one would run into the figures beside it */
    ALL_PROCESSES = TURN_TRACES_MAX,
};

/* The picture brings its own background, so it is legible even where the scheme is misreported. */
static const char style_sheet[] =
    "<style>\n"
    ".page{fill:#fff}text{fill:#1f2328}.note{fill:#59636e}.rule{stroke:#8c959f;opacity:.4}\n"
    ".requested{fill:#0b62c4}.leased{fill:#f5b75b}.reserved{fill:#d5dbe1}\n"
    ".capacity{stroke:#1f2328;stroke-dasharray:5 4}.failure{fill:#d1242f}\n"
    "@media(prefers-color-scheme:dark){\n"
    ".page{fill:#0d1117}text{fill:#e6edf3}.note{fill:#9198a1}.capacity{stroke:#e6edf3}\n"
    ".requested{fill:#58a6ff}.leased{fill:#a86a14}.reserved{fill:#363d47}.failure{fill:#ff7b72}}\n"
    "</style>\n";

enum series { SERIES_RESERVED, SERIES_LEASED, SERIES_REQUESTED, SERIES_COUNT };
static const char *const series_names[SERIES_COUNT] = {"reserved", "leased", "requested"};

struct canvas {
    FILE *out;
    const struct plot *plot;
    const char *failure;
    uint64_t top_bytes; /* at MAIN_HEIGHT; all panels have one scale */
};

/* ---- Geometry ---- */

static uint64_t value_at(const struct column *column, size_t process, enum series series) {
    if (series == SERIES_RESERVED)
        return column->reserved;
    const struct use *use = process == ALL_PROCESSES ? &column->all : &column->processes[process];
    return series == SERIES_LEASED ? use->leased : use->requested;
}

static uint64_t peak_of(const struct timeline *timeline, size_t process, enum series series) {
    uint64_t peak = 0;
    for (size_t i = 0; i < timeline->column_count; i++)
        peak = max_u64(peak, value_at(&timeline->columns[i], process, series));
    return peak;
}

static bool has_series(const struct plot *plot, size_t process, enum series series) {
    return series != SERIES_RESERVED || (process == ALL_PROCESSES && plot->gauge->capacity > 0);
}

/* A capacity far above the use is left to the caption: it would flatten the picture. */
static uint64_t choose_top(const struct plot *plot) {
    const uint64_t peak = max_u64(peak_of(plot->timeline, ALL_PROCESSES, SERIES_RESERVED),
                                  peak_of(plot->timeline, ALL_PROCESSES, SERIES_LEASED));
    const uint64_t capacity = plot->gauge->capacity;
    return max_u64(max_u64(peak, capacity <= 3 * peak ? capacity : 0), SEGMENT_UNIT);
}

static double height_of(const struct canvas *canvas, uint64_t bytes) {
    return (double)bytes * MAIN_HEIGHT / (double)canvas->top_bytes;
}

static double x_of(const struct timeline *timeline, uint64_t operations) {
    if (operations >= timeline->operations)
        return LEFT + WIDTH;
    return LEFT + (double)operations * WIDTH / (double)timeline->operations;
}

static int panel_height(const struct canvas *canvas, size_t process) {
    if (process == ALL_PROCESSES)
        return MAIN_HEIGHT;
    const uint64_t peak = peak_of(canvas->plot->timeline, process, SERIES_LEASED);
    return (int)max_u64((uint64_t)height_of(canvas, peak) + 1, PROCESS_HEIGHT_MIN);
}

/* One process needs no panel beside that of all. */
static size_t process_panels(const struct plot *plot) {
    return plot->workload->count > 1 ? plot->workload->count : 0;
}

/* ---- Drawing ---- */

static void put_text(FILE *out, const char *text, size_t bytes_max) {
    char clean[sizeof(struct error)];
    text_clean(clean, min_u64(bytes_max, sizeof clean), text);
    for (const char *next = clean; *next; next++) {
        /* U+FFFE and U+FFFF are UTF-8, but XML forbids them. */
        if (strncmp(next, "\xef\xbf", 2) == 0 && (unsigned char)next[2] >= 0xbe) {
            fputs("\xef\xbf\xbd", out);
            next += 2;
        } else if (strchr("<>&", *next)) {
            fprintf(out, "&#%d;", *next);
        } else {
            fputc(*next, out);
        }
    }
    if (strlen(clean) < strlen(text))
        fputs("&#8230;", out);
}

static void draw_series(const struct canvas *canvas, size_t process, enum series series, int base) {
    const struct timeline *timeline = canvas->plot->timeline;
    if (!has_series(canvas->plot, process, series))
        return;
    fprintf(canvas->out, "<path class=\"%s\" d=\"M%d %d", series_names[series], LEFT, base);
    long drawn = 0; /* in tenths of a pixel */
    for (size_t i = 0; i < timeline->column_count; i++) {
        const uint64_t bytes = value_at(&timeline->columns[i], process, series);
        const long tenths = (long)(10 * height_of(canvas, bytes) + 0.5);
        if (tenths != drawn)
            fprintf(canvas->out, "H%.4gV%.5g",
                    i ? x_of(timeline, i * timeline->operations_per_column) : LEFT,
                    base - (double)tenths / 10);
        drawn = tenths;
    }
    fprintf(canvas->out, "H%dV%dz\"/>\n", LEFT + WIDTH, base);
}

static void draw_byte_axis(const struct canvas *canvas, int base, int height) {
    uint64_t step = 1;
    while (step * 6 <= canvas->top_bytes)
        step *= 2;
    for (uint64_t bytes = 0; height_of(canvas, bytes) <= height; bytes += step) {
        const double y = base - height_of(canvas, bytes);
        fprintf(canvas->out,
                "<path class=\"rule\" d=\"M%d %.1fh%d\"/><text class=\"note\" x=\"%d\" y=\"%.1f\" "
                "text-anchor=\"end\" font-size=\"11\">%s</text>\n",
                LEFT, y, WIDTH, LEFT - 6, y + 4, bytes ? BYTES(bytes) : "0");
    }
}

static void draw_caption(const struct canvas *canvas, size_t process, int y) {
    const struct plot *plot = canvas->plot;
    fprintf(canvas->out, "<text x=\"%d\" y=\"%d\" font-weight=\"600\">", LEFT, y);
    if (process == ALL_PROCESSES && plot->workload->count > 1)
        fputs("All together", canvas->out);
    else
        put_text(canvas->out, plot->workload->jobs[process == ALL_PROCESSES ? 0 : process].name,
                 NAME_BYTES_MAX);
    fprintf(canvas->out,
            "</text>\n<text class=\"note\" x=\"%d\" y=\"%d\" text-anchor=\"end\">peaks: "
            "%s requested, %s leased",
            LEFT + WIDTH, y, BYTES(peak_of(plot->timeline, process, SERIES_REQUESTED)),
            BYTES(peak_of(plot->timeline, process, SERIES_LEASED)));
    if (has_series(plot, process, SERIES_RESERVED))
        fprintf(canvas->out, ", %s reserved",
                BYTES(peak_of(plot->timeline, process, SERIES_RESERVED)));
    fputs("</text>\n", canvas->out);
}

/* Returns where it ends. */
static int draw_panel(const struct canvas *canvas, size_t process, int top) {
    const int height = panel_height(canvas, process), base = top + CAPTION_HEIGHT + height;
    draw_caption(canvas, process, top + CAPTION_HEIGHT - 6);
    for (enum series series = 0; series < SERIES_COUNT; series++)
        draw_series(canvas, process, series, base);
    draw_byte_axis(canvas, base, height);
    return base;
}

static bool shows_capacity(const struct canvas *canvas) {
    const uint64_t capacity = canvas->plot->gauge->capacity;
    return capacity > 0 && capacity <= canvas->top_bytes;
}

static void put_title(const struct canvas *canvas) {
    const struct plot *plot = canvas->plot;
    fputs(plot->workload->count > 1 ? "Taking turns on " : "Replay on ", canvas->out);
    put_text(canvas->out, plot->memory, NAME_BYTES_MAX);
    if (plot->gauge->capacity)
        fprintf(canvas->out, ", capacity %s", BYTES(plot->gauge->capacity));
    else
        fputs(", without a daemon", canvas->out);
}

static void draw_heading(const struct canvas *canvas) {
    enum { Y = 26, KEY_WIDTH = 92 };
    fprintf(canvas->out, "<text x=\"%d\" y=\"%d\" font-size=\"16\" font-weight=\"600\">", LEFT, Y);
    put_title(canvas);
    fputs("</text>\n", canvas->out);
    int x = LEFT + WIDTH - KEY_WIDTH + 14;
    if (shows_capacity(canvas)) {
        fprintf(
            canvas->out,
            "<path class=\"capacity\" d=\"M%d %dh14\"/><text x=\"%d\" y=\"%d\">capacity</text>\n",
            x, Y - 4, x + 19, Y);
        x -= KEY_WIDTH;
    }
    for (enum series series = canvas->plot->gauge->capacity ? SERIES_RESERVED : SERIES_LEASED;
         series < SERIES_COUNT; series++, x -= KEY_WIDTH)
        fprintf(canvas->out,
                "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"12\" height=\"12\" rx=\"2\"/>"
                "<text x=\"%d\" y=\"%d\">%s</text>\n",
                series_names[series], x, Y - 10, x + 17, Y, series_names[series]);
}

/* 1, 2 or 5 times a power of ten. */
static uint64_t operations_step(uint64_t operations) {
    for (uint64_t power = 1;; power *= 10)
        for (uint64_t factor = 1; factor <= 5; factor = factor == 2 ? 5 : factor + 1)
            if (operations / (power * factor) < 9)
                return power * factor;
}

static void draw_time_axis(const struct canvas *canvas, int base) {
    const struct timeline *timeline = canvas->plot->timeline;
    const uint64_t step = operations_step(timeline->operations);
    const uint64_t unit = step >= 1000000 ? 1000000 : step >= 1000 ? 1000 : 1;
    const char *suffix = unit == 1 ? "" : unit == 1000 ? "k" : "M";
    for (uint64_t at = 0; at <= timeline->operations; at += step) {
        const double x = at ? x_of(timeline, at) : LEFT;
        fprintf(canvas->out,
                "<path class=\"rule\" d=\"M%.1f %dv5\"/><text class=\"note\" x=\"%.1f\" y=\"%d\" "
                "text-anchor=\"middle\" font-size=\"11\">%" PRIu64 "%s</text>\n",
                x, base, x, base + 17, at / unit, at ? suffix : "");
    }
    fprintf(canvas->out,
            "<text class=\"note\" x=\"%d\" y=\"%d\">time, in allocations and frees</text>\n", LEFT,
            base + 37);
}

/* The whole message is the tooltip. */
static void draw_failure(const struct canvas *canvas, int base) {
    fputs("<g><title>", canvas->out);
    put_text(canvas->out, canvas->failure, SIZE_MAX);
    fprintf(canvas->out,
            "</title>\n<path class=\"failure\" d=\"M%d %dV%dh2V%dz\"/><text class=\"failure\" "
            "x=\"%d\" y=\"%d\" text-anchor=\"end\" font-weight=\"600\">%s</text></g>\n",
            LEFT + WIDTH, TOP + CAPTION_HEIGHT, base, TOP + CAPTION_HEIGHT, LEFT + WIDTH, base + 37,
            canvas->plot->status == STATUS_OUT_OF_MEMORY ? "The replay ran out of memory here"
                                                         : "The replay failed here");
}

static void draw(const struct canvas *canvas) {
    const struct plot *plot = canvas->plot;
    int height = TOP + CAPTION_HEIGHT + MAIN_HEIGHT + FOOT_HEIGHT;
    for (size_t i = 0; i < process_panels(plot); i++)
        height += CAPTION_HEIGHT + panel_height(canvas, i);
    fprintf(canvas->out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" width=\"%d\" "
            "font-family=\"sans-serif\" font-size=\"12\" role=\"img\">\n<title>",
            PAGE_WIDTH, height, PAGE_WIDTH);
    put_title(canvas);
    fprintf(canvas->out, "</title>\n%s<rect class=\"page\" width=\"%d\" height=\"%d\" rx=\"6\"/>\n",
            style_sheet, PAGE_WIDTH, height);
    draw_heading(canvas);

    int base = draw_panel(canvas, ALL_PROCESSES, TOP);
    if (shows_capacity(canvas))
        fprintf(canvas->out, "<path class=\"capacity\" d=\"M%d %.1fh%d\"/>\n", LEFT,
                base - height_of(canvas, plot->gauge->capacity), WIDTH);
    for (size_t i = 0; i < process_panels(plot); i++)
        base = draw_panel(canvas, i, base);
    draw_time_axis(canvas, base);
    if (canvas->failure)
        draw_failure(canvas, base);
    fputs("</svg>\n", canvas->out);
}

/* ---- The file ---- */

static int write_picture(void *context, int descriptor, const char *name, struct error *error) {
    struct canvas *canvas = context;
    char *text = NULL;
    size_t size = 0;
    canvas->out = open_memstream(&text, &size);
    if (!canvas->out)
        return output_file_failed(name, errno, error);
    draw(canvas);
    const bool is_cut = ferror(canvas->out);
    const int r =
        fclose(canvas->out) != 0 || is_cut ? -ENOMEM : write_quietly(descriptor, text, size);
    free(text);
    return r < 0 ? output_file_failed(name, -r, error) : STATUS_OK;
}

int plot_check_path(const char *path, struct error *error) {
    if (!path)
        return STATUS_OK;
    /* With the name left out, the first of the traces would be taken for it, and overwritten. */
    const char *dot = strrchr(path, '.');
    if (!dot || strcasecmp(dot, ".svg") != 0)
        return error_set(error, STATUS_USAGE, "--plot takes a name that ends in .svg, not \"%s\"",
                         path);
    return output_file_check(path, error);
}

int plot_write(const struct plot *plot, const char *path, struct error *error) {
    const bool has_failed = plot->status != STATUS_OK;
    struct canvas canvas = {
        .plot = plot, .failure = has_failed ? error->text : NULL, .top_bytes = choose_top(plot)};
    if (!has_failed)
        return output_file_write(path, write_picture, &canvas, error);
    /* Not over an earlier picture, if there is nothing to show. */
    if (plot->timeline->operations == 0)
        return plot->status;
    struct error second;
    if (output_file_write(path, write_picture, &canvas, &second) == STATUS_OK)
        log_info("%s shows the replay up to its failure", path);
    else
        log_error("%s", second.text);
    return plot->status;
}
