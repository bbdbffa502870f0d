/* gpucachectl doctor: the checks, and what they find. */
#pragma once

#include "client/ctl/command.h"
#include "common/text.h"
#include "proto/dial.h"

enum verdict { VERDICT_OK, VERDICT_SKIPPED, VERDICT_WARNING, VERDICT_FAILED };

struct finding {
    const char *check;
    struct clean_text subject;
    enum verdict verdict;
    enum exit_status status; /* if it has failed */
    struct error text, fix;
};

enum { GPUS_MAX = 64, FINDINGS_MAX = 8 * (GPUS_MAX + 4) };

/* A GPU as this process sees it. */
struct seen_gpu {
    struct clean_text product;
    uint8_t uuid[WIRE_UUID_BYTES];
    enum { COMPUTE_SHARED, COMPUTE_EXCLUSIVE, COMPUTE_PROHIBITED } compute_mode;
    bool is_under_mps;
};

/* It is in shared memory, as whatever calls CUDA runs in a child: see run_apart(). */
struct examination {
    const Wire__Welcome *welcome; /* NULL if no daemon answers */
    const char *socket;
    unsigned gpu_count;
    struct seen_gpu gpus[GPUS_MAX];
    size_t count;
    struct finding findings[FINDINGS_MAX];
};

/* ---- findings.c ---- */

/* Adds a finding that all is well, to which one of the next three may then be applied. */
struct finding *find(struct examination *exam, const char *check, const char *subject,
                     const char *format, ...) PRINTF_LIKE(4);
void skip(struct finding *finding);
void warn(struct finding *finding, const char *fix, ...) PRINTF_LIKE(2);
void fail(struct finding *finding, enum exit_status status, const char *fix, ...) PRINTF_LIKE(3);
/* Runs `check` in a child, so that a driver that hangs or crashes is a finding too. */
void run_apart(struct examination *exam, const char *name, const char *subject,
               void (*check)(struct examination *exam, const void *context), const void *context);

/* ---- sockets.c ---- */

/* Tries each path as the library would. Returns whether `dial` is open, and so must be closed. */
bool check_sockets(struct examination *exam, const struct socket_paths *paths, struct dial *dial);

/* ---- setup.c ---- */

void check_process(struct examination *exam);
void check_daemon(struct examination *exam);

/* ---- driver_cuda.c, or driver_none.c: fills in the GPUs ---- */

void check_driver(struct examination *exam, const void *unused);

/* ---- jobs.c ---- */

void check_jobs(struct examination *exam);

/* ---- memories.c ---- */

bool daemon_serves_gpus(const struct examination *exam);
void check_memories(struct examination *exam);
