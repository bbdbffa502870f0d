/* What all roaming actors have done, in a file that they share, as most of them end killed. */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

#define ROAM_COUNTS_FILE "counts"

enum { ROAM_PLACES = 32 };

struct roam_counts {
    _Atomic unsigned blocks, published, opened, refusals;
    /* Each actor's live bytes, which it raises after an allocation and lowers before a free. */
    struct roam_holding {
        _Atomic unsigned bytes, frees;
    } holdings[ROAM_PLACES];
};

/* NULL if it fails. */
static inline struct roam_counts *roam_counts_map(void) {
    const int file = open(ROAM_COUNTS_FILE, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    void *address =
        mmap(NULL, sizeof(struct roam_counts), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return address == MAP_FAILED ? NULL : address;
}
