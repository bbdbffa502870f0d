#include "daemon/state/journal.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <lzma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#define HEADING_START "gpucached journal "
enum {
    VERSION = 1,
    ENTRY_BYTES_MAX = 1 << 20,
    SLACK_BYTES = 256 << 10,
    RETRY_MS = 1000,
    LAG_MS = 100
};
enum { MODE_WHOLE = 0600, MODE_BEHIND = 0400 };

/* An entry, as it stands in the file. */
struct record {
    struct map_entry key;
    struct list link;
    size_t size; /* from `length` on */
    uint32_t length, checksum;
    uint8_t packed[];
};
enum { PREFIX_BYTES = 2 * sizeof(uint32_t) };

static const uint8_t *bytes_of(const struct record *record) {
    return (const uint8_t *)record + offsetof(struct record, length);
}

static struct record *record_new(size_t length) {
    struct record *record = malloc(sizeof *record + length);
    if (record)
        *record =
            (struct record){.size = PREFIX_BYTES + length, .length = htole32((uint32_t)length)};
    return record;
}

static uint32_t checksum_of(const struct record *record) {
    return htole32(lzma_crc32(record->packed, record->size - PREFIX_BYTES, record->length));
}

static State__Entry *unpack(const struct record *record) {
    return state__entry__unpack(NULL, record->size - PREFIX_BYTES, record->packed);
}

/* ---- The entries ---- */

static void drop(struct journal *journal, struct record *record) {
    journal->live_bytes -= record->size;
    map_remove(&journal->by_key, &record->key);
    list_remove(&record->link);
    free(record);
}

/* Takes the record of that entry. */
static void apply(struct journal *journal, const State__Entry *entry, struct record *record) {
    struct record *old = MAP_FIND(&journal->by_key, entry->key, struct record, key);
    const bool deletes =
        entry->body_case == STATE__ENTRY__BODY__NOT_SET && entry->base.n_unknown_fields == 0;
    if (!deletes)
        list_append(old ? &old->link : &journal->entries, &record->link);
    if (old)
        drop(journal, old);
    if (deletes) {
        free(record);
        return;
    }
    map_insert(&journal->by_key, &record->key, entry->key);
    journal->live_bytes += record->size;
}

/* ---- Writing ---- */

/* Where there is no file, an empty one says it. */
static void mark_as_behind(const struct journal *journal) {
    if (journal->descriptor >= 0)
        fchmod(journal->descriptor, MODE_BEHIND);
    else if (mknod(journal->path, S_IFREG | MODE_BEHIND, 0) < 0)
        fchmodat(AT_FDCWD, journal->path, MODE_BEHIND, AT_SYMLINK_NOFOLLOW);
}

static void note_failure(struct journal *journal, int code) {
    mark_as_behind(journal);
    if (!journal->failure)
        log_warning("cannot write %s: %s; until that is mended, a restart loses what it would hold",
                    CLEAN(journal->path), strerror(code));
    journal->failure = code;
    journal->retry_ms = clock_ms() + RETRY_MS;
}

static bool write_all(const struct journal *journal, int descriptor) {
    const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    FILE *file = copy < 0 ? NULL : fdopen(copy, "a");
    if (!file) {
        if (copy >= 0)
            close(copy);
        return false;
    }
    fputs(journal->heading, file);
    LIST_FOR_EACH (struct record, record, &journal->entries, link)
        fwrite(bytes_of(record), 1, record->size, file);
    const bool has_failed = ferror(file);
    return fclose(file) == 0 && !has_failed &&
           (!journal->is_precious || journal->live_bytes == 0 || fsync(descriptor) == 0);
}

static void rewrite(struct journal *journal) {
    char temporary[sizeof journal->path + 8];
    snprintf(temporary, sizeof temporary, "%s.new", journal->path);
    unlink(temporary);
    const int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC,
                                journal->has_gap ? MODE_BEHIND : MODE_WHOLE);
    if (descriptor < 0 || !write_all(journal, descriptor) || rename(temporary, journal->path) < 0) {
        note_failure(journal, errno);
        unlink(temporary);
        if (descriptor >= 0)
            close(descriptor);
        return;
    }
    if (journal->descriptor >= 0)
        close(journal->descriptor);
    journal->descriptor = descriptor;
    journal->file_bytes = strlen(journal->heading) + journal->live_bytes;
    journal->failure = 0;
    journal->pending_bytes = 0;
}

static void append(struct journal *journal, const uint8_t *bytes, size_t size) {
    const ssize_t written = write(journal->descriptor, bytes, size);
    if (written == (ssize_t)size) {
        journal->file_bytes += size;
        return;
    }
    note_failure(journal, written < 0 ? errno : ENOSPC);
    (void)!ftruncate(journal->descriptor, (off_t)journal->file_bytes);
}

void journal_flush(struct journal *journal) {
    if (journal->pending_bytes > 0)
        append(journal, journal->pending, journal->pending_bytes);
    journal->pending_bytes = 0;
}

static void add(struct journal *journal, const struct record *record) {
    if (journal->pending_bytes + record->size > sizeof journal->pending)
        journal_flush(journal);
    if (!journal->is_lazy || record->size > sizeof journal->pending) {
        append(journal, bytes_of(record), record->size);
        return;
    }
    if (journal->pending_bytes == 0)
        journal->flush_ms = clock_ms() + LAG_MS;
    memcpy(journal->pending + journal->pending_bytes, bytes_of(record), record->size);
    journal->pending_bytes += record->size;
}

void journal_write(struct journal *journal, const State__Entry *entry) {
    struct record *record = record_new(state__entry__get_packed_size(entry));
    if (!record) {
        log_error("%s misses a change: out of host memory", CLEAN(journal->path));
        journal->has_gap = true;
        mark_as_behind(journal);
        return;
    }
    state__entry__pack(entry, record->packed);
    record->checksum = checksum_of(record);
    if (journal->descriptor >= 0)
        add(journal, record);
    apply(journal, entry, record);
    if (!journal->failure && journal->file_bytes > SLACK_BYTES + 4 * journal->live_bytes)
        rewrite(journal);
}

int journal_catch_up(struct journal *journal) {
    journal_flush(journal);
    if (journal->failure)
        rewrite(journal);
    return journal->has_gap ? -ENOMEM : -journal->failure;
}

/* ---- Reading ---- */

/* Returns why the rest cannot be read, or NULL at the end. */
static const char *read_entries(struct journal *journal, FILE *file) {
    uint32_t prefix[2];
    for (size_t size; (size = fread(prefix, 1, PREFIX_BYTES, file)) > 0;) {
        const uint32_t length = size == PREFIX_BYTES ? le32toh(prefix[0]) : UINT32_MAX;
        struct record *record = length <= ENTRY_BYTES_MAX ? record_new(length) : NULL;
        const bool is_whole = record && fread(record->packed, 1, length, file) == length &&
                              checksum_of(record) == prefix[1];
        State__Entry *entry = is_whole ? unpack(record) : NULL;
        if (!entry) {
            free(record);
            return "it is damaged or cut short";
        }
        record->checksum = prefix[1];
        journal->file_bytes += record->size;
        apply(journal, entry, record);
        state__entry__free_unpacked(entry, NULL);
    }
    return ferror(file) ? "it cannot be read" : NULL;
}

/* Sets *is_current unless the file is of another epoch. */
static const char *read_file(struct journal *journal, FILE *file, bool *is_current,
                             bool *is_behind) {
    struct stat status;
    if (fstat(fileno(file), &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid())
        return "it is not a file of the daemon's user";
    *is_behind = (status.st_mode & ALLPERMS) == MODE_BEHIND;
    if (*is_behind && status.st_size == 0)
        return NULL;
    char line[sizeof journal->heading];
    if (!fgets(line, sizeof line, file) || strncmp(line, HEADING_START, strlen(HEADING_START)) != 0)
        return "it is damaged, or no journal";
    if (strtol(line + strlen(HEADING_START), NULL, 10) != VERSION)
        return "it is of a later release";
    journal->file_bytes = strlen(line);
    *is_current = strcmp(line, journal->heading) == 0;
    if (*is_current)
        return read_entries(journal, file);
    return journal->is_precious ? "its first line is damaged" : NULL;
}

static void set_aside(const struct journal *journal, const char *why) {
    char aside[sizeof journal->path + 16];
    snprintf(aside, sizeof aside, "%s.damaged", journal->path);
    const bool is_moved = rename(journal->path, aside) == 0;
    log_warning("%s cannot be used whole: %s. Going on with the %zu entries that were read; %s",
                CLEAN(journal->path), why, journal->by_key.count,
                is_moved ? "the file is set aside, with .damaged after its name"
                         : "remove the file");
}

bool journal_open(struct journal *journal, const char *epoch) {
    snprintf(journal->heading, sizeof journal->heading, HEADING_START "%d %s\n", VERSION, epoch);
    list_init(&journal->entries);
    journal->descriptor = -1;
    const int descriptor = open(journal->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "r");
    bool is_current = false, is_behind = false;
    const char *trouble = file              ? read_file(journal, file, &is_current, &is_behind)
                          : errno == ENOENT ? NULL
                                            : strerror(errno);
    if (file)
        fclose(file);
    else if (descriptor >= 0)
        close(descriptor);
    if (trouble)
        set_aside(journal, trouble);
    if (is_behind)
        log_warning("%s may lack changes that the last daemon could not write",
                    CLEAN(journal->path));
    if (is_current && !trouble && !is_behind)
        journal->descriptor = open(journal->path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    if (journal->descriptor < 0)
        rewrite(journal);
    /* On a disk that cannot be written, the last daemon could not even mark it. */
    return file && !trouble && !is_behind && !journal->failure;
}

void journal_replay(struct journal *journal, int (*take)(void *context, const State__Entry *entry),
                    void *context) {
    const size_t count = journal->by_key.count;
    uint64_t *keys = calloc(count + 1, sizeof *keys), *key = keys;
    if (!keys) {
        log_error("cannot take back %s: out of host memory", CLEAN(journal->path));
        return;
    }
    LIST_FOR_EACH (struct record, record, &journal->entries, link)
        *key++ = record->key.key;
    for (key = keys; key < keys + count; key++) {
        const struct record *record = MAP_FIND(&journal->by_key, *key, struct record, key);
        State__Entry *entry = record ? unpack(record) : NULL, deletion = STATE__ENTRY__INIT;
        const int r = entry ? take(context, entry) : record ? -ENOMEM : 0;
        if (r < 0)
            log_warning("an entry of %s is left out: %s", CLEAN(journal->path), strerror(-r));
        deletion.key = *key;
        if (r == -EBADMSG)
            journal_write(journal, &deletion);
        if (entry)
            state__entry__free_unpacked(entry, NULL);
    }
    free(keys);
}

void journal_close(struct journal *journal, bool keeps_file) {
    if (keeps_file)
        journal_catch_up(journal);
    else
        unlink(journal->path);
    if (journal->descriptor >= 0) {
        if (keeps_file && journal->is_precious)
            fsync(journal->descriptor);
        close(journal->descriptor);
    }
    journal->descriptor = -1;
    for (struct record *record; (record = LIST_POP(&journal->entries, struct record, link));)
        free(record);
    map_clear(&journal->by_key);
}
