/* The state that simulated processes share: a mapped file of records.
 *
 * Tests kill and stop processes at arbitrary instants, so there is no lock here. A record is taken
 * and given back by one atomic step on its tag, and totals are summed afresh, never stored. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

enum table {
    TABLE_ALLOCATIONS,
    TABLE_IMPORTS,
    TABLE_ACCESSES,
    TABLE_EVENTS,
    TABLE_CONTEXTS,
    TABLE_MPS_CLIENTS,
    TABLE_COUNT
};
enum { RECORD_FIELDS = 4, NODE_COUNTERS = 192, DEVICES_MAX = 16, CONTEXTS_MAX = 32 };

/* What the fields of a record mean, table by table. */
enum { ALLOCATION_DEVICE, ALLOCATION_BYTES, ALLOCATION_STATE, ALLOCATION_IS_LET_GO };
enum { IMPORT_ALLOCATION };
enum { ACCESS_ALLOCATION, ACCESS_BEGIN, ACCESS_END, ACCESS_WRITES };
enum { EVENT_RECORDED, EVENT_COMPLETED, EVENT_RECORDER, EVENT_WAITER };
enum { CONTEXT_DEVICE };

struct record {
    _Atomic uint64_t tag;   /* 0 when free; else unique, with the owning process in its top half */
    _Atomic uint64_t ready; /* equals the tag once the fields are written */
    _Atomic uint64_t fields[RECORD_FIELDS];
};

/* Names one record in every process, and goes stale when that is dropped. */
struct ref {
    uint64_t tag;
    uint32_t index;
};

struct snapshot {
    struct ref ref;
    uint64_t fields[RECORD_FIELDS];
};

/* A user and a PID namespace, which IPC events do not leave, nor IPC memory on some drivers. */
struct realm {
    uint64_t user, pid_namespace;
};

void node_open(void);
/* False without CUDASIM_DIR. */
bool node_is_shared(void);
struct realm node_realm(void);
bool node_is_in_realm(struct realm realm);
uint32_t node_self(void);
/* Turns false after the process's robust mutexes are flagged and before its pidfd is readable. */
bool node_is_alive(uint32_t process);
/* Its pid as this process sees it, or 0 if it is dead or out of sight. */
pid_t node_pid(uint32_t process);
/* Takes a device until it is given back or this process dies. MPS clients take it together, through
 * their server; any other process takes it alone. False if it is not to be had. */
bool node_take_device(int physical, bool is_mps_client);
void node_give_device_back(int physical);
bool node_can_take_device(int physical, bool is_mps_client);
/* Rises with each call, across processes. */
uint64_t node_serial(void);
_Atomic uint64_t *node_counter(unsigned index);

static inline uint32_t ref_owner(struct ref ref) {
    return (uint32_t)(ref.tag >> 32);
}

struct ref record_add(enum table table, const uint64_t fields[RECORD_FIELDS]);
/* NULL if the reference is stale or garbage. */
struct record *record_find(enum table table, struct ref ref);
void record_drop(enum table table, struct ref ref);
/* Copies the next record at or after *cursor, which starts at 0. False at the end. */
bool record_next(enum table table, uint32_t *cursor, struct snapshot *snapshot);

/* The file behind an allocation. `flags` are those of open(). Returns a descriptor, or -1. */
int node_file_open(struct ref allocation, int flags);
void node_file_remove(struct ref allocation);

/* Reports a misuse on which real CUDA is silent or undefined. */
__attribute__((format(printf, 1, 2))) void violation(const char *format, ...);
uint64_t node_violations(void);
/* For a bad setting or a lack of resources, where going on would test nothing. */
__attribute__((format(printf, 1, 2))) _Noreturn void fatal(const char *format, ...);
/* realloc() for an array, which never fails. */
void *resize(void *array, size_t count, size_t size);
