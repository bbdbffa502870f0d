/* The address ranges that CUDA knows in this process. */
#pragma once

#include "node.h"

enum region_kind {
    REGION_DEVICE,
    REGION_IMPORT,
    REGION_MAPPING, /* of a VMM handle */
    REGION_MANAGED,
    REGION_PINNED,
    REGION_REGISTERED
};

struct region {
    enum region_kind kind;
    int device;
    struct CUctx_st *context; /* that it ends with; NULL for imports, pools and VMM */
    char *address;            /* what the caller sees; for device memory, touching it faults */
    char *bytes;              /* where the contents are */
    size_t size;
    struct ref allocation; /* device memory only */
    struct ref import;
    unsigned opens[CONTEXTS_MAX];    /* of an import, by the context that was current */
    struct CUmemPoolHandle_st *pool; /* if it comes from cudaMallocAsync */
    bool is_doomed;                  /* goes once a stream reaches its cudaFreeAsync */
    uint64_t handle;                 /* of a mapping */
    uint32_t readers, writers;       /* of a mapping: a bit for each device */
};

static inline bool region_is_on_device(const struct region *region) {
    return region->kind == REGION_DEVICE || region->kind == REGION_IMPORT ||
           region->kind == REGION_MAPPING;
}

/* Pointers to regions last until the next addition or removal. */
void region_add(const struct region *region);
void region_remove(const struct region *region);
/* A region that overlaps the range, or NULL. */
struct region *region_find(const void *address, size_t size);
/* The VMM mapping that goes on where this one ends, in the same reservation; or NULL. */
struct region *region_after(const struct region *region);
/* Whether the range, which begins in the region, lies within it and those that go on from it. */
bool region_covers(const struct region *region, const char *address, size_t size);
/* NULL past the last. */
struct region *region_at(size_t index);
