#include "client/ctl/terminal.h"

#include <inttypes.h>
#include <langinfo.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/text.h"

enum { ASIDE_COLUMNS_MIN = 20, PROGRESS_CELLS = 30, PROGRESS_INTERVAL_MS = 80 };

bool is_terminal(FILE *out) {
    const char *kind = getenv("TERM");
    return isatty(fileno(out) < 0 ? STDOUT_FILENO : fileno(out)) &&
           !(kind && strcmp(kind, "dumb") == 0);
}

struct extent terminal_extent(FILE *out) {
    struct winsize size = {0};
    ioctl(fileno(out), TIOCGWINSZ, &size);
    return (struct extent){size.ws_row ? size.ws_row : 24U, size.ws_col ? size.ws_col : 80U};
}

void print_aside(FILE *out, const char *text, unsigned indent) {
    if (!is_terminal(out)) {
        fprintf(out, ": %s\n", text);
        return;
    }
    const size_t width = max_u64(excess(terminal_extent(out).columns, indent), ASIDE_COLUMNS_MIN);
    while (*text) {
        const char *end = strlen(text) > width ? memrchr(text, ' ', width + 1) : strchr(text, '\0');
        end = end ? end : strchrnul(text, ' ');
        fprintf(out, "\n%*s%.*s", (int)indent, "", (int)(end - text), text);
        text = end + strspn(end, " ");
    }
    fputc('\n', out);
}

static bool takes_colour(FILE *out) {
    const char *no_color = getenv("NO_COLOR");
    return is_terminal(out) && !(no_color && *no_color);
}

const char *style(FILE *out, enum style which) {
    static const char *const sequences[] = {
        [STYLE_PLAIN] = "\033[0m", [STYLE_BOLD] = "\033[1m", [STYLE_WARNING] = "\033[31m"};
    return takes_colour(out) ? sequences[which] : "";
}

void bar_print_cells(FILE *out, enum shade shade, unsigned width) {
    static const struct {
        const char *ascii, *utf8, *colour;
    } shades[] = {
        [SHADE_LIVE] = {"#", "█", "\033[32m"},     [SHADE_IDLE] = {"=", "▒", "\033[33m"},
        [SHADE_DAEMON] = {"-", "░", "\033[36m"},   [SHADE_OUTSIDE] = {"x", "▚", "\033[35m"},
        [SHADE_WITHHELD] = {"_", "▁", "\033[34m"}, [SHADE_FREE] = {".", "·", "\033[2m"},
    };
    const bool utf8 = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if (takes_colour(out))
        fputs(shades[shade].colour, out);
    for (unsigned i = 0; i < width; i++)
        fputs(utf8 ? shades[shade].utf8 : shades[shade].ascii, out);
    fputs(style(out, STYLE_PLAIN), out);
}

void bar_print(FILE *out, const uint64_t parts[SHADE_FREE], uint64_t total, unsigned width) {
    unsigned drawn = 0;
    uint64_t sum = 0;
    for (enum shade shade = 0; shade < SHADE_FREE && total > 0; shade++) {
        /* Rounding the running sum keeps the errors from adding up. */
        sum += min_u64(parts[shade], total - sum);
        const unsigned edge = (unsigned)((sum * width + total / 2) / total);
        bar_print_cells(out, shade, edge - drawn);
        drawn = edge;
    }
    bar_print_cells(out, SHADE_FREE, width - drawn);
}

struct duration_text duration_format(uint64_t time_ms) {
    const uint64_t seconds = time_ms / 1000, minutes = seconds / 60, hours = minutes / 60;
    struct duration_text out;
    if (hours >= 24)
        snprintf(out.text, sizeof out.text, "%" PRIu64 " d %" PRIu64 " h", hours / 24, hours % 24);
    else if (hours > 0)
        snprintf(out.text, sizeof out.text, "%" PRIu64 " h %" PRIu64 " min", hours, minutes % 60);
    else if (minutes > 0)
        snprintf(out.text, sizeof out.text, "%" PRIu64 " min %" PRIu64 " s", minutes, seconds % 60);
    else
        snprintf(out.text, sizeof out.text, "%" PRIu64 " s", seconds);
    return out;
}

struct duration_text duration_format_roughly(uint64_t time_ms) {
    struct duration_text out = duration_format(time_ms);
    *strchrnul(strchrnul(out.text, ' ') + 1, ' ') = '\0';
    return out;
}

struct progress progress_start(const char *label, uint64_t total) {
    return (struct progress){
        .label = label, .total = total, .next_draw_ms = is_terminal(stderr) ? 0 : TIME_NEVER};
}

void progress_advance(struct progress *progress, uint64_t amount) {
    progress->done += amount;
    if (progress->total == 0 || clock_ms() < progress->next_draw_ms)
        return;
    progress->next_draw_ms = clock_ms() + PROGRESS_INTERVAL_MS;

    char label[40];
    text_clean(label, sizeof label, progress->label);
    /* With wrapping off, a narrow terminal cuts the line instead of scrolling. */
    fputs("\r\033[?7l", stderr);
    bar_print(stderr, (const uint64_t[SHADE_FREE]){progress->done}, progress->total,
              PROGRESS_CELLS);
    fprintf(stderr, " %3u%% %s\033[K\033[?7h\r", (unsigned)(progress->done * 100 / progress->total),
            label);
}

void progress_erase(void) {
    if (is_terminal(stderr))
        fputs("\r\033[K", stderr);
}
