#include "client/ctl/watch/screen.h"

#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>
#include <wchar.h>

#include "client/ctl/status.h"
#include "client/ctl/terminal.h"
#include "common/clock.h"

/* The other screen, with no cursor and no wrapping; and back. */
#define TAKE "\033[?1049h\033[?25l\033[?7l"
#define GIVE_BACK "\033[0m\033[?7h\033[?25h\033[?1049l"

/* In the background tcdrain() stops us. Nothing needs undoing then, so any signal may end us. */
static void await_foreground(const struct screen *screen) {
    sigset_t watched;
    sigprocmask(SIG_SETMASK, &screen->mask_before, &watched);
    tcdrain(STDOUT_FILENO);
    sigprocmask(SIG_SETMASK, &watched, NULL);
}

static void take(struct screen *screen) {
    if (!screen->is_taken)
        await_foreground(screen);
    screen->has_keys = isatty(STDIN_FILENO) &&
                       (screen->is_taken || tcgetattr(STDIN_FILENO, &screen->modes_before) == 0);
    struct termios modes = screen->modes_before;
    modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    fputs(TAKE, stdout);
    screen->is_taken = true;
}

static void give_back(struct screen *screen) {
    fputs(GIVE_BACK, stdout);
    fflush(stdout);
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->modes_before);
    screen->is_taken = false;
}

int screen_open(struct screen *screen, struct error *error) {
    static const int handled[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH};
    static char buffer[1 << 16]; /* a frame in one write does not flicker */
    *screen = (struct screen){0};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < LENGTH(handled); i++)
        sigaddset(&set, handled[i]);
    screen->signals = signalfd(-1, &set, SFD_CLOEXEC);
    if (screen->signals < 0)
        return error_set(error, STATUS_FAILED, "cannot watch for signals: %s", strerror(errno));
    sigprocmask(SIG_BLOCK, &set, &screen->mask_before);
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    take(screen);
    return STATUS_OK;
}

void screen_close(struct screen *screen) {
    give_back(screen);
    close(screen->signals);
    sigprocmask(SIG_SETMASK, &screen->mask_before, NULL);
    if (screen->ending_signal)
        raise(screen->ending_signal);
}

/* What the locale cannot show becomes a question mark. Returns where the next line starts. */
static const char *show_line(const char *text, unsigned columns) {
    const char *end = strchrnul(text, '\n');
    mbstate_t state = {0};
    for (unsigned used = 0; text < end;) {
        if (*text == '\033') {
            const size_t length = strcspn(text, "m") + 1;
            fwrite(text, 1, length, stdout);
            text += length;
            continue;
        }
        wchar_t character;
        const size_t length = mbrtowc(&character, text, (size_t)(end - text), &state);
        const bool is_known = length <= (size_t)(end - text);
        const int width = is_known ? wcwidth(character) : -1;
        used += width < 0 ? 1 : (unsigned)width;
        if (used <= columns)
            fwrite(width < 0 ? "?" : text, 1, width < 0 ? 1 : length, stdout);
        text += is_known ? length : 1;
        state = (mbstate_t){0};
    }
    return *end ? end + 1 : end;
}

void screen_show(const char *lines) {
    const struct extent extent = terminal_extent(stdout);
    for (unsigned row = 1; row <= extent.rows; row++) {
        printf("\033[%u;1H\033[K", row);
        lines = show_line(lines, extent.columns);
    }
    fflush(stdout);
}

static void suspend(struct screen *screen) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    give_back(screen);
    raise(SIGTSTP);
    sigprocmask(SIG_UNBLOCK, &stop, NULL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

static enum screen_news on_signal(struct screen *screen) {
    struct signalfd_siginfo info;
    if (read(screen->signals, &info, sizeof info) != sizeof info)
        return SCREEN_QUIT;
    switch (info.ssi_signo) {
    case SIGTSTP:
        suspend(screen);
        take(screen);
        return SCREEN_NEEDS_DRAWING;
    case SIGCONT: /* after SIGSTOP the shell has set its own modes */
        take(screen);
        return SCREEN_NEEDS_DRAWING;
    case SIGWINCH:
        return SCREEN_NEEDS_DRAWING;
    default:
        screen->ending_signal = (int)info.ssi_signo;
        return SCREEN_QUIT;
    }
}

enum screen_news screen_wait(struct screen *screen, uint64_t deadline_ms,
                             void (*press)(void *context, int key), void *context) {
    struct pollfd files[] = {{.fd = screen->signals, .events = POLLIN},
                             {.fd = screen->has_keys ? STDIN_FILENO : -1, .events = POLLIN}};
    if (poll(files, LENGTH(files), poll_timeout_until(deadline_ms)) <= 0)
        return SCREEN_TIME_IS_UP;
    if (files[0].revents)
        return on_signal(screen);
    char bytes[64];
    const ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
    enum screen_news news = count > 0 ? SCREEN_NEEDS_DRAWING : SCREEN_QUIT;
    for (ssize_t i = 0; i < count; i++) {
        const int key = key_reader_add(&screen->key_reader, bytes[i]);
        if (key == 'q' || key == 'Q')
            return SCREEN_QUIT;
        if (key == ' ')
            news = SCREEN_TIME_IS_UP;
        else if (key != KEY_NONE)
            press(context, key);
    }
    return news;
}
