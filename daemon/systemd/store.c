#include "daemon/systemd/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/log.h"
#include "daemon/backend/descriptors.h"
#include "daemon/systemd/notice.h"

enum { RECORD_BYTES_MAX = 1 << 20, ID_DIGITS = 16 };

/* A stored descriptor's name is the part's letter and the buffer's id in hexadecimal. */
enum part { PART_MEMORY, PART_RECORD, PARTS };
static const char part_letters[PARTS] = {'m', 'r'};

struct entry {
    struct map_entry id;
    int descriptors[PARTS];
};

static const char *name_of(char name[NOTICE_NAME_BYTES], unsigned part, uint64_t id) {
    snprintf(name, NOTICE_NAME_BYTES, "%c%016" PRIx64, part_letters[part], id);
    return name;
}

/* With -1 the part is removed. */
static int send_part(struct store *store, unsigned part, uint64_t id, int descriptor) {
    char name[NOTICE_NAME_BYTES], text[NOTICE_BYTES];
    name_of(name, part, id);
    if (!link_is_open(&store->holder))
        return sd_pid_notify_with_fds(0, 0, notice_text(text, name, descriptor), &descriptor,
                                      descriptor >= 0);
    link_send(&store->holder, name, descriptor);
    return 0;
}

static struct entry *find_or_add(struct store *store, uint64_t id) {
    struct entry *entry = MAP_FIND(&store->entries, id, struct entry, id);
    if (!entry && (entry = malloc(sizeof *entry))) {
        entry->descriptors[PART_MEMORY] = entry->descriptors[PART_RECORD] = -1;
        map_insert(&store->entries, &entry->id, id);
    }
    return entry;
}

static void forget(struct store *store, struct entry *entry) {
    for (unsigned part = 0; part < PARTS; part++)
        if (entry->descriptors[part] >= 0)
            close(entry->descriptors[part]);
    map_remove(&store->entries, &entry->id);
    free(entry);
}

void store_close(struct store *store) {
    link_close(&store->holder);
    MAP_FOR_EACH (struct entry, entry, &store->entries, id)
        forget(store, entry);
    map_clear(&store->entries);
}

void store_discard(struct store *store, uint64_t id) {
    /* The record first: whichever half a crash leaves, the next daemon throws it away. */
    for (unsigned part = PARTS; part-- > 0;)
        send_part(store, part, id, -1);
    struct entry *entry = MAP_FIND(&store->entries, id, struct entry, id);
    if (entry)
        forget(store, entry);
}

/* ---- Keeping ---- */

static int write_record(const State__Buffer *record) {
    const size_t size = state__buffer__get_packed_size(record);
    const int descriptor = memfd_create_sized("gpucache-record", size, true);
    if (descriptor < 0)
        return descriptor;
    uint8_t *bytes = malloc(size);
    const int r =
        bytes ? write_quietly(descriptor, bytes, state__buffer__pack(record, bytes)) : -ENOMEM;
    free(bytes);
    if (r < 0)
        close(descriptor);
    return r < 0 ? r : descriptor;
}

static int send_entry(struct store *store, const struct entry *entry) {
    int r = 0;
    for (unsigned part = 0; part < PARTS && r >= 0; part++)
        r = send_part(store, part, entry->id.key, entry->descriptors[part]);
    return r;
}

int store_keep(struct store *store, const State__Buffer *record, int descriptor,
               struct error *error) {
    struct entry *entry = find_or_add(store, record->id);
    if (!entry)
        return out_of_host_memory(error);
    int r = entry->descriptors[PART_RECORD] = write_record(record);
    if (r >= 0 && (entry->descriptors[PART_MEMORY] = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)) < 0)
        r = -errno;
    if (r >= 0 && !descriptors_are_left(FOR_MEMORY))
        r = -EMFILE;
    if (r < 0) {
        forget(store, entry);
        return error_set(error, -ENOMEM, "the daemon cannot keep the buffer: %s",
                         r == -EMFILE ? NO_DESCRIPTORS : strerror(-r));
    }
    if ((r = send_entry(store, entry)) < 0)
        log_warning("a buffer will not survive a restart, as systemd did not take it: %s",
                    strerror(-r));
    return 0;
}

void store_bequeath(struct store *store, struct handover *handover) {
    MAP_FOR_EACH (struct entry, entry, &store->entries, id) {
        for (unsigned part = 0; part < PARTS; part++) {
            char name[NOTICE_NAME_BYTES];
            handover_add(handover, name_of(name, part, entry->id.key), entry->descriptors[part]);
        }
    }
}

/* ---- Taking back ---- */

void store_take(struct store *store, const char *name, int descriptor) {
    const char *letter = *name ? memchr(part_letters, *name, PARTS) : NULL;
    const bool is_ours = letter && strlen(name + 1) == ID_DIGITS &&
                         strspn(name + 1, "0123456789abcdef") == ID_DIGITS;
    struct entry *entry = is_ours ? find_or_add(store, strtoull(name + 1, NULL, 16)) : NULL;
    if (entry && entry->descriptors[letter - part_letters] < 0)
        entry->descriptors[letter - part_letters] = descriptor;
    else
        close(descriptor);
}

/* After the start the daemon knows best: what it lacks was removed while it had no connection. */
static void on_held(void *context, const char *name, int descriptor) {
    struct store *store = context;
    if (!store->is_restored) {
        store_take(store, name, descriptor);
        return;
    }
    close(descriptor);
    if (*name && !MAP_FIND(&store->entries, strtoull(name + 1, NULL, 16), struct entry, id))
        link_send(&store->holder, name, -1);
}

static void on_connected(void *context) {
    struct store *store = context;
    MAP_FOR_EACH (struct entry, entry, &store->entries, id)
        send_entry(store, entry);
}

int store_use_holder(struct store *store, const char *path, struct error *error) {
    return link_open(&store->holder, path, (struct link_handler){on_held, on_connected, store},
                     error);
}

static State__Buffer *read_record(int descriptor) {
    struct stat status;
    if (fstat(descriptor, &status) < 0 || status.st_size > RECORD_BYTES_MAX)
        return NULL;
    const size_t size = (size_t)status.st_size;
    uint8_t *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    State__Buffer *record = state__buffer__unpack(NULL, size, bytes);
    munmap(bytes, size);
    return record;
}

static int restore(const struct entry *entry, struct broker *broker, struct error *error) {
    State__Buffer *record = read_record(entry->descriptors[PART_RECORD]);
    const int descriptor = fcntl(entry->descriptors[PART_MEMORY], F_DUPFD_CLOEXEC, 0);
    const int r = record && record->id == entry->id.key && descriptor >= 0
                      ? broker_restore(broker, record, descriptor, error)
                      : error_set(error, -EBADMSG, "its record cannot be read");
    if (r < 0 && descriptor >= 0)
        close(descriptor);
    if (record)
        state__buffer__free_unpacked(record, NULL);
    return r;
}

void store_restore(struct store *store, struct broker *broker, uv_loop_t *loop) {
    store->is_restored = true;
    if (link_is_open(&store->holder))
        link_start(&store->holder, loop);
    unsigned restored = 0;
    MAP_FOR_EACH (struct entry, entry, &store->entries, id) {
        struct error error;
        if (entry->descriptors[PART_MEMORY] < 0 || entry->descriptors[PART_RECORD] < 0)
            store_discard(store, entry->id.key);
        else if (restore(entry, broker, &error) == 0)
            restored++;
        else
            log_warning("leaving buffer %016" PRIx64 " in the store: %s; stopping the service "
                        "frees it",
                        entry->id.key, error.text);
    }
    if (restored)
        log_info("took back %u buffer%s from the last daemon", restored, restored == 1 ? "" : "s");
}
