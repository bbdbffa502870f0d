#include "daemon/state/state.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <lzma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/clock.h"
#include "common/procfs.h"
#include "common/text.h"

/* ---- Places. Each is a path without the journal's ending. ---- */

struct place {
    char path[PATH_MAX - 16];
};

static struct place beside(const char *socket) {
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", socket);
    const char *slash = strrchr(socket, '/');
    struct place place;
    if (!realpath(dirname(copy), folder) ||
        (size_t)snprintf(place.path, sizeof place.path, "%s/%s", folder,
                         slash ? slash + 1 : socket) >= sizeof place.path)
        snprintf(place.path, sizeof place.path, "%s", socket);
    return place;
}

static bool is_writable(struct place place) {
    return access(dirname(place.path), W_OK) == 0;
}

/* systemd's variables are lists. Several sockets may share the folder, and in a home several nodes.
 */
static bool in_folder(const char *variable, const struct place *socket, struct place *place) {
    const char *folder = getenv(variable);
    if (!folder || folder[0] != '/')
        return false;
    const bool is_home = strcmp(variable, "XDG_STATE_HOME") == 0;
    const int length = (int)(is_home ? strlen(folder) : strcspn(folder, ":"));
    char host[HOST_NAME_MAX + 1] = "";
    if (is_home) {
        gethostname(host, sizeof host - 1);
        snprintf(place->path, sizeof place->path, "%s/gpucache", folder);
        mkdir(folder, 0700);
        mkdir(place->path, 0700);
    }
    const uint64_t hash = lzma_crc64((const uint8_t *)socket->path, strlen(socket->path),
                                     lzma_crc64((const uint8_t *)host, strlen(host), 0));
    return (size_t)snprintf(place->path, sizeof place->path, "%.*s%s/%016" PRIx64, length, folder,
                            is_home ? "/gpucache" : "", hash) < sizeof place->path;
}

static void find_paths(struct state *state, const char *socket_path) {
    static const char *const endings[JOURNAL_KINDS] = {"limits", "events", "roster"};
    const struct place socket = beside(socket_path);
    struct place lasting, fleeting = socket;
    state->is_of_service = in_folder("STATE_DIRECTORY", &socket, &lasting);
    if (!state->is_of_service && !in_folder("XDG_STATE_HOME", &socket, &lasting))
        lasting = socket;
    /* The roster is written on the way to a grant, and a socket's folder is seldom on a disk. */
    if (!is_writable(socket) && !in_folder("RUNTIME_DIRECTORY", &socket, &fleeting))
        fleeting = lasting;
    for (enum journal_kind kind = 0; kind < JOURNAL_KINDS; kind++)
        snprintf(state->journals[kind].path, sizeof state->journals[kind].path, "%s.%s",
                 (kind == JOURNAL_ROSTER ? &fleeting : &lasting)->path, endings[kind]);
}

/* ---- From start to end ---- */

static int recall(void *broker, const State__Entry *entry) {
    return broker_recall(broker, entry);
}

void state_restore(struct state *state, const char *socket, bool may_be_successor,
                   struct broker *broker) {
    struct journal *roster = &state->journals[JOURNAL_ROSTER];
    find_paths(state, socket);
    for (enum journal_kind kind = 0; kind < JOURNAL_ROSTER; kind++) {
        state->journals[kind].is_precious = kind == JOURNAL_LIMITS;
        state->journals[kind].is_lazy = kind == JOURNAL_EVENTS;
        journal_open(&state->journals[kind], "lasting");
    }
    char *boot = procfs_find("/proc/sys/kernel/random/boot_id", "");
    const bool had_file = access(roster->path, F_OK) == 0,
               is_whole = journal_open(roster, boot ? boot : "unknown");
    free(boot);
    state->is_open = true;
    for (enum journal_kind kind = 0; kind < JOURNAL_KINDS; kind++)
        journal_replay(&state->journals[kind], recall, broker);
    broker_recover(broker, !is_whole && (had_file || may_be_successor));
}

void state_record(struct state *state, enum journal_kind journal, const State__Entry *entry) {
    if (state->is_open)
        journal_write(&state->journals[journal], entry);
}

int state_save(struct state *state, enum journal_kind kind, struct error *error) {
    struct journal *journal = &state->journals[kind];
    journal_flush(journal);
    /* Events may come in floods, and each try at a full disk writes them all. */
    const int r = kind == JOURNAL_EVENTS ? -journal->failure : journal_catch_up(journal);
    return r < 0 ? error_set(error, r, "cannot write %s: %s", CLEAN(journal->path), strerror(-r))
                 : 0;
}

uint64_t state_keep_up(struct state *state) {
    uint64_t wait_ms = TIME_NEVER;
    for (enum journal_kind kind = 0; state->is_open && kind < JOURNAL_KINDS; kind++) {
        struct journal *journal = &state->journals[kind];
        if (journal->pending_bytes > 0 && clock_ms() >= journal->flush_ms)
            journal_flush(journal);
        if (journal->pending_bytes > 0)
            wait_ms = min_u64(wait_ms, excess(journal->flush_ms, clock_ms()));
        if (journal->failure && clock_ms() >= journal->retry_ms)
            journal_catch_up(journal);
        if (journal->failure)
            wait_ms = min_u64(wait_ms, excess(journal->retry_ms, clock_ms()));
    }
    return wait_ms;
}

void state_close(struct state *state, struct broker *broker, bool is_unneeded) {
    if (!state->is_open)
        return;
    broker_stop_recording(broker);
    state->is_open = false;
    for (enum journal_kind kind = 0; kind < JOURNAL_KINDS; kind++) {
        struct journal *journal = &state->journals[kind];
        const bool is_wanted = kind != JOURNAL_EVENTS || !is_unneeded;
        /* A service's empty roster tells the next that it need wait for nobody. */
        journal_close(journal, state->is_of_service || (is_wanted && journal->by_key.count > 0));
    }
}
