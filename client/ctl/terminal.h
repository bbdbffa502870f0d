/* Colour, bars and the progress line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Whether it can be drawn on. A stream in memory counts as standard output, where it is bound. */
bool is_terminal(FILE *out);

struct extent {
    unsigned rows, columns;
};
struct extent terminal_extent(FILE *out);

/* Ends a line with a long remark: on a terminal in indented lines below it, and otherwise after a
 * colon, so that grep finds both. */
void print_aside(FILE *out, const char *text, unsigned indent);

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_WARNING };

/* The escape sequence for `out`: empty unless that is a terminal and NO_COLOR is unset. */
const char *style(FILE *out, enum style which);

enum shade { SHADE_LIVE, SHADE_IDLE, SHADE_DAEMON, SHADE_OUTSIDE, SHADE_WITHHELD, SHADE_FREE };

/* Prints `width` cells. Each shade has its own character, so that colour is never needed. */
void bar_print_cells(FILE *out, enum shade shade, unsigned width);

/* Prints a bar of `width` cells, which stand for `total`; what the parts leave is SHADE_FREE. */
void bar_print(FILE *out, const uint64_t parts[SHADE_FREE], uint64_t total, unsigned width);

struct duration_text {
    char text[48];
};
/* In its two largest units, as in "3 h 20 min". */
struct duration_text duration_format(uint64_t time_ms);
/* In the largest alone. */
struct duration_text duration_format_roughly(uint64_t time_ms);

/* A line on stderr that redraws itself, if stderr is a terminal. */
struct progress {
    const char *label;
    uint64_t done, total;
    uint64_t next_draw_ms;
};

struct progress progress_start(const char *label, uint64_t total);
void progress_advance(struct progress *progress, uint64_t amount);
void progress_erase(void);
