/* The whole terminal, for a program that redraws it, and gives it back however it ends.
 *
 * It needs only sequences that every terminal of today has, so the wheel needs no terminfo. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <termios.h>

#include "client/ctl/watch/keys.h"
#include "common/error.h"

struct screen {
    int signals;
    sigset_t mask_before;
    bool has_keys, is_taken;
    struct termios modes_before;
    int ending_signal; /* or 0 */
    struct key_reader key_reader;
};

/* Returns an exit_status. */
int screen_open(struct screen *screen, struct error *error);
/* If a signal has ended it, the process dies of that one here. */
void screen_close(struct screen *screen);

/* Shows lines, cut to fit. They may have the sequences of terminal.h, and no other control. */
void screen_show(const char *lines);

enum screen_news { SCREEN_TIME_IS_UP, SCREEN_NEEDS_DRAWING, SCREEN_QUIT };
/* It quits for q, and the space bar ends the wait. Other keys are passed on. */
enum screen_news screen_wait(struct screen *screen, uint64_t deadline_ms,
                             void (*press)(void *context, int key), void *context);
