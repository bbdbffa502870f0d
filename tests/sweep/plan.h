/* What the sweep tells the process under test, and learns from it, through a file that both map. */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

struct plan {
    /* The allocation that fails, counted from 1, or 0 for none. */
    _Atomic uint64_t nth;
    bool onwards, has_started;
    _Atomic uint64_t allocations;
    uint64_t cuda_calls; /* those that can be made to fail; set at exit */
};

/* In the current folder. NULL on failure. */
static inline struct plan *plan_map(void) {
    const int fd = open("plan", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *plan = fd < 0 || ftruncate(fd, sizeof(struct plan)) < 0
                     ? MAP_FAILED
                     : mmap(NULL, sizeof(struct plan), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return plan == MAP_FAILED ? NULL : plan;
}

/* The sizes of the scenario, in MiB: of each memory, and the client's limit in it. */
enum { CAPACITY_MIB = 64, LIMIT_MIB = 60 };
