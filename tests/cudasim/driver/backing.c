#include "backing.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Below this, writing is quicker than punching a hole. */
enum { HOLE_BYTES_MIN = 256 << 10 };

bool backing_prepare(int fd, size_t size) {
    char poison[POISON_BYTES];
    const size_t length = size < sizeof poison ? size : sizeof poison;
    memset(poison, POISON, sizeof poison);
    return ftruncate(fd, (off_t)size) == 0 && pwrite(fd, poison, length, 0) > 0 &&
           pwrite(fd, poison, length, (off_t)(size - length)) > 0;
}

char *backing_map(int fd, size_t size) {
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    /* Read-ahead would turn a sparse fill into a dense one. */
    madvise(bytes, size, MADV_RANDOM);
    madvise(bytes, size, MADV_DONTFORK);
    return bytes;
}

char *backing_map_anonymous(size_t size, int protection) {
    char *bytes = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}

void backing_zero(char *bytes, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t head = -(uintptr_t)bytes % page, tail = ((uintptr_t)bytes + size) % page;
    if (size < HOLE_BYTES_MIN || madvise(bytes + head, size - head - tail, MADV_REMOVE) < 0) {
        memset(bytes, 0, size);
        return;
    }
    memset(bytes, 0, head);
    memset(bytes + size - tail, 0, tail);
}
