#include "node.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TABLE_RECORDS = 1 << 18, FILE_NAME_BYTES = 32 };

/* All zeros is the empty state, so no process has to come first and set it up. */
struct node {
    _Atomic uint32_t processes;
    _Atomic uint64_t serial;
    _Atomic uint64_t violations;
    _Atomic uint64_t counters[NODE_COUNTERS];
    _Atomic uint32_t table_ends[TABLE_COUNT];
    struct record tables[TABLE_COUNT][TABLE_RECORDS];
};

static struct node *node;
static int folder_fd = -1; /* stays so without CUDASIM_DIR: the files are then anonymous */
static int locks_fd = -1;
static uint32_t self;
static uint32_t records_made;

void fatal(const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "cudasim: %s\n", text);
    abort();
}

void *resize(void *array, size_t count, size_t size) {
    void *resized = reallocarray(array, count ? count : 1, size);
    if (!resized)
        fatal("out of host memory");
    return resized;
}

/* Any user may share the folder, so the mode ignores the umask. */
static int open_file(const char *name, int flags) {
    if (folder_fd < 0)
        return memfd_create(name, MFD_CLOEXEC);
    const int fd = openat(folder_fd, name, flags, 0600);
    if (fd >= 0 && flags & O_CREAT)
        fchmod(fd, 0666);
    return fd;
}

/* For a file that several processes may make at once: it gets its name only once it has its mode.
 */
static int open_common_file(const char *name, int flags) {
    flags |= O_RDWR | O_CLOEXEC;
    const int fd = open_file(name, flags);
    uint64_t nonce;
    if (fd >= 0 || errno != ENOENT || getrandom(&nonce, sizeof nonce, 0) < 0)
        return fd;
    char draft[FILE_NAME_BYTES];
    snprintf(draft, sizeof draft, "draft-%" PRIx64, nonce);
    const int draft_fd = open_file(draft, flags | O_CREAT);
    if (draft_fd < 0)
        return -1;
    close(draft_fd);
    if (linkat(folder_fd, draft, folder_fd, name, 0) < 0 && errno != EEXIST)
        fatal("cannot make the file \"%s\": %s", name, strerror(errno));
    unlinkat(folder_fd, draft, 0);
    return open_file(name, flags);
}

/* Each process locks the byte at its own number, and the bytes below those stand for devices.
 * Linux drops such a lock at exit and at exec, does not wait for a zombie to be reaped, and does
 * not pass it to a forked child. */
static struct flock byte_lock(uint32_t byte, short type) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

static bool set_lock(uint32_t byte, short type) {
    struct flock lock = byte_lock(byte, type);
    return fcntl(locks_fd, F_SETLK, &lock) == 0;
}

/* Another process's lock that stands in the way of this one. Its type is F_UNLCK if none does. */
static struct flock rival_lock(uint32_t byte, short type) {
    struct flock lock = byte_lock(byte, type);
    fcntl(locks_fd, F_GETLK, &lock);
    return lock;
}

void node_open(void) {
    const char *folder = getenv("CUDASIM_DIR");
    if (folder && *folder) {
        if (mkdir(folder, 0700) == 0)
            chmod(folder, 0777);
        folder_fd = open(folder, O_DIRECTORY | O_CLOEXEC);
        if (folder_fd < 0)
            fatal("CUDASIM_DIR=%s: %s", folder, strerror(errno));
    }
    const int fd = open_common_file("node", 0);
    locks_fd = open_common_file("locks", 0);
    if (fd < 0 || locks_fd < 0 || ftruncate(fd, sizeof *node) < 0)
        fatal("cannot make the shared state: %s", strerror(errno));
    node = mmap(NULL, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (node == MAP_FAILED)
        fatal("cannot map the shared state: %s", strerror(errno));
    /* On a disk, read-ahead would fill megabytes of page cache with holes for each test. */
    madvise(node, sizeof *node, MADV_RANDOM);
    close(fd);
    self = DEVICES_MAX + atomic_fetch_add(&node->processes, 1);
    if (!set_lock(self, F_WRLCK))
        fatal("cannot lock a file in the state folder: %s", strerror(errno));
}

uint32_t node_self(void) {
    return self;
}

bool node_is_shared(void) {
    return folder_fd >= 0;
}

struct realm node_realm(void) {
    struct stat status;
    return (struct realm){geteuid(), stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0};
}

bool node_is_in_realm(struct realm realm) {
    const struct realm own = node_realm();
    return realm.user == own.user && realm.pid_namespace == own.pid_namespace;
}

/* Unlike F_GETLK this sees the caller's own locks, as NVML must see those of libcuda.so.1. */
static struct flock lock_of(uint32_t process) {
    struct flock lock = byte_lock(process, F_WRLCK);
    fcntl(locks_fd, F_OFD_GETLK, &lock);
    return lock;
}

bool node_is_alive(uint32_t process) {
    return process == self || lock_of(process).l_type != F_UNLCK;
}

pid_t node_pid(uint32_t process) {
    return process == self ? getpid() : lock_of(process).l_pid;
}

bool node_take_device(int physical, bool is_mps_client) {
    return set_lock((uint32_t)physical, is_mps_client ? F_RDLCK : F_WRLCK);
}

void node_give_device_back(int physical) {
    set_lock((uint32_t)physical, F_UNLCK);
}

bool node_can_take_device(int physical, bool is_mps_client) {
    return rival_lock((uint32_t)physical, is_mps_client ? F_RDLCK : F_WRLCK).l_type == F_UNLCK;
}

uint64_t node_serial(void) {
    return atomic_fetch_add(&node->serial, 1) + 1;
}

_Atomic uint64_t *node_counter(unsigned index) {
    return &node->counters[index];
}

struct ref record_add(enum table table, const uint64_t fields[RECORD_FIELDS]) {
    const uint64_t tag = (uint64_t)self << 32 | ++records_made;
    for (uint32_t i = 0; i < TABLE_RECORDS; i++) {
        struct record *record = &node->tables[table][i];
        uint64_t vacant = 0;
        if (record->tag || !atomic_compare_exchange_strong(&record->tag, &vacant, tag))
            continue;
        uint32_t end = node->table_ends[table];
        while (end <= i && !atomic_compare_exchange_weak(&node->table_ends[table], &end, i + 1)) {
        }
        for (size_t f = 0; f < RECORD_FIELDS; f++)
            record->fields[f] = fields[f];
        /* Dying before this line wastes one slot, which no reader ever sees. */
        record->ready = tag;
        return (struct ref){tag, i};
    }
    fatal("shared table %d is full", table);
}

struct record *record_find(enum table table, struct ref ref) {
    if (!ref.tag || ref.index >= TABLE_RECORDS)
        return NULL;
    struct record *record = &node->tables[table][ref.index];
    return record->tag == ref.tag ? record : NULL;
}

void record_drop(enum table table, struct ref ref) {
    atomic_compare_exchange_strong(&node->tables[table][ref.index].tag, &ref.tag, 0);
}

bool record_next(enum table table, uint32_t *cursor, struct snapshot *snapshot) {
    while (*cursor < node->table_ends[table]) {
        const uint32_t index = (*cursor)++;
        struct record *record = &node->tables[table][index];
        const uint64_t tag = record->tag;
        if (!tag || record->ready != tag)
            continue;
        for (size_t f = 0; f < RECORD_FIELDS; f++)
            snapshot->fields[f] = record->fields[f];
        snapshot->ref = (struct ref){tag, index};
        if (record->tag == tag)
            return true;
    }
    return false;
}

static const char *file_name(struct ref allocation, char name[FILE_NAME_BYTES]) {
    snprintf(name, FILE_NAME_BYTES, "memory-%" PRIx64, allocation.tag);
    return name;
}

int node_file_open(struct ref allocation, int flags) {
    char name[FILE_NAME_BYTES];
    return open_file(file_name(allocation, name), flags);
}

void node_file_remove(struct ref allocation) {
    char name[FILE_NAME_BYTES];
    if (folder_fd >= 0)
        unlinkat(folder_fd, file_name(allocation, name), 0);
}

void violation(const char *format, ...) {
    char text[384];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "cudasim: violation in %s[%d]: %s\n", program_invocation_short_name, getpid(),
            text);
    if (folder_fd < 0)
        abort(); /* With no folder for a test to look in, only this can fail it. */
    const int fd = open_common_file("violations", O_APPEND);
    if (fd < 0 || dprintf(fd, "%s[%d]: %s\n", program_invocation_short_name, getpid(), text) < 0)
        fatal("cannot record that: %s", strerror(errno));
    close(fd);
    node->violations++;
}

uint64_t node_violations(void) {
    return node->violations;
}
