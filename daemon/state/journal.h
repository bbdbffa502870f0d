/* A set of entries that is kept in a file.
 *
 * The file is a line that names its version, and then each change as a length, a CRC-32 and an
 * Entry of state.proto. A change is there whole or not at all. When most of the
 * file is out of date, a new one is written beside it and renamed over it. A file that lacks a
 * change is marked by its mode, which takes no room on a full disk. */
#pragma once

#include <limits.h>

#include "common/list.h"
#include "common/map.h"
#include "daemon/state.pb-c.h"

struct journal {
    char path[PATH_MAX];
    char heading[96];
    bool is_precious; /* a new file reaches the disk before it replaces the old one */
    bool is_lazy;     /* changes wait for journal_flush(), or until many have gathered */

    int descriptor; /* or -1 */
    struct map by_key;
    struct list entries; /* in the order in which their keys came */
    uint64_t file_bytes, live_bytes;
    int failure;       /* the errno value that has left the file behind; or 0 */
    uint64_t retry_ms; /* after such a failure */
    uint8_t pending[16 << 10];
    size_t pending_bytes;
    uint64_t flush_ms; /* by when what is pending should be written */
    bool has_gap;      /* a change is not even among the entries */
};

/* Reads the file, and opens it for changes. One of another `epoch` is dropped; one that is damaged
 * gives what comes before the damage, and is set aside. Failures are logged, and leave a journal
 * that is kept in memory. Returns whether there was a whole file that is known to lack no change.
 */
bool journal_open(struct journal *journal, const char *epoch);
/* An entry that `take` calls -EBADMSG is deleted. `take` may change the journal. */
void journal_replay(struct journal *journal, int (*take)(void *context, const State__Entry *entry),
                    void *context);
void journal_write(struct journal *journal, const State__Entry *entry);
void journal_flush(struct journal *journal);
/* Flushes, and writes a file that is behind anew. Returns 0 if it now has all changes, or a
 * negative errno value.
 */
int journal_catch_up(struct journal *journal);
void journal_close(struct journal *journal, bool keeps_file);
