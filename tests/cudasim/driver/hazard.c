#include "hazard.h"

#include "peer.h"
#include "region.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static bool overlaps(const struct span *span, const void *address, size_t size) {
    return span->use != USE_NONE && (uintptr_t)span->address < (uintptr_t)address + size &&
           (uintptr_t)address < (uintptr_t)span->address + span->size;
}

static bool uses(const struct op *op, const void *address, size_t size) {
    for (size_t i = 0; i < WORK_SPANS; i++)
        if (overlaps(&op->work.spans[i], address, size))
            return true;
    return false;
}

bool hazard_is_busy(const void *address, size_t size) {
    for (const struct op *op = queue_newest(); op; op = op->previous)
        if (uses(op, address, size))
            return true;
    return false;
}

bool hazard_is_busy_on(int device, const void *address, size_t size) {
    for (const struct op *op = queue_newest(); op; op = op->previous)
        if (op->device == device && uses(op, address, size))
            return true;
    return false;
}

bool hazard_is_mapped(const void *address, size_t size) {
    const uintptr_t slack = (uintptr_t)address % (uintptr_t)sysconf(_SC_PAGESIZE);
    /* MS_ASYNC does nothing but check the range. */
    return msync((void *)((uintptr_t)address - slack), size + slack, MS_ASYNC) == 0;
}

static void fault(const struct op *op, const struct span *span, const char *why) {
    violation("%s on %p+%zu: %s", op->work.name, (const void *)span->address, span->size, why);
    queue_fail(cudaErrorIllegalAddress);
}

/* The device that has the memory can carry out a copy for any other. */
static void check_access(const struct op *op, const struct span *span,
                         const struct region *region) {
    const uint32_t devices = 1U << op->device | (span->may_be_pageable ? 1U << region->device : 0);
    if (!(region->readers & devices))
        fault(op, span, "cuMemSetAccess has not given the device access");
    else if (span->use != USE_READ && !(region->writers & devices))
        fault(op, span, "the mapping is read-only");
}

/* NULL once the span has ended. */
static const struct region *next_in(const struct span *span, const struct region *region) {
    return region->address + region->size < span->address + span->size ? region_after(region)
                                                                       : NULL;
}

static void resolve(const struct op *op, struct span *span) {
    const struct region *region = region_find(span->address, 1);
    span->bytes = (char *)span->address;
    if (!region) {
        if (!span->may_be_pageable)
            fault(op, span, "the range is not allocated, open or registered");
        return;
    }
    if (!region_covers(region, span->address, span->size))
        fault(op, span, "the range runs past the end of its allocation");
    else if (region->is_doomed)
        fault(op, span, "cudaFreeAsync has freed the range");
    else if (region->kind == REGION_MAPPING)
        for (const struct region *part = region; part && !sticky_error; part = next_in(span, part))
            check_access(op, span, part);
    else if (region_is_on_device(region) && !span->may_be_pageable &&
             !peer_maps(op->device, region))
        fault(op, span,
              region->kind == REGION_IMPORT ? "the handle was opened on another device only"
                                            : "the memory is on another device");
    span->bytes = region->bytes + (span->address - region->address);
    span->allocation = region->allocation;
    span->is_registered = region->kind == REGION_REGISTERED;
}

static bool clash(const struct work *a, const struct work *b) {
    for (const struct span *x = a->spans; x < a->spans + WORK_SPANS; x++)
        for (const struct span *y = b->spans; y < b->spans + WORK_SPANS; y++)
            if (y->use != USE_NONE && (x->use == USE_WRITE || y->use == USE_WRITE) &&
                overlaps(x, y->address, y->size))
                return true;
    return false;
}

static void mark_predecessors(const struct op *op) {
    for (size_t i = 0; i < op->after_count; i++)
        op->after[i]->is_ancestor = true;
}

/* Newest first, each operation is reached after all that could mark it. */
static void check_this_process(const struct op *op) {
    const struct op *rival = NULL;
    mark_predecessors(op);
    for (struct op *other = queue_newest(); other; other = other->previous) {
        if (other->is_ancestor)
            mark_predecessors(other);
        else if (clash(&op->work, &other->work))
            rival = other;
        other->is_ancestor = false;
    }
    if (rival)
        violation("%s on %p+%zu: unordered with an unfinished %s on another stream", op->work.name,
                  (const void *)op->work.spans[0].address, op->work.spans[0].size,
                  rival->work.name);
}

/* A process that dies leaves its unfinished accesses on the books until the memory is freed.
 * Nothing says when its kernels stop, so here they never do. */
static void check_other_processes(const struct op *op, struct span *span,
                                  const struct region *region) {
    const uint64_t begin = span->address > region->address
                               ? (uint64_t)(span->address - region->address)
                               : 0,
                   end = (uint64_t)(span->address + span->size - region->address);
    const bool writes = span->use == USE_WRITE;
    span->accesses = resize(span->accesses, span->access_count + 1, sizeof *span->accesses);
    span->accesses[span->access_count++] = record_add(
        TABLE_ACCESSES, (uint64_t[RECORD_FIELDS]){region->allocation.tag, begin, end, writes});
    struct snapshot other;
    for (uint32_t i = 0; record_next(TABLE_ACCESSES, &i, &other);) {
        if (other.fields[ACCESS_ALLOCATION] != region->allocation.tag ||
            ref_owner(other.ref) == node_self() || other.fields[ACCESS_BEGIN] >= end ||
            other.fields[ACCESS_END] <= begin || !(writes || other.fields[ACCESS_WRITES]))
            continue;
        violation("%s on %p+%zu: unordered with unfinished work of %s process", op->work.name,
                  (const void *)span->address, span->size,
                  node_is_alive(ref_owner(other.ref)) ? "another" : "a dead");
        return;
    }
}

static void publish(struct op *op) {
    for (struct span *span = op->work.spans; span < op->work.spans + WORK_SPANS; span++)
        for (const struct region *part = span->allocation.tag ? region_find(span->address, 1)
                                                              : NULL;
             part; part = next_in(span, part))
            check_other_processes(op, span, part);
}

void hazard_admit(struct op *op) {
    bool uses_memory = false;
    for (struct span *span = op->work.spans; span < op->work.spans + WORK_SPANS; span++) {
        if (span->use != USE_NONE) {
            resolve(op, span);
            uses_memory = true;
        }
    }
    if (!uses_memory || sticky_error)
        return;
    check_this_process(op);
    /* What a peer's event stands for is not known here. Work behind one is judged when it
     * starts, since by then all that was ordered before it has finished. */
    if (!op->is_behind_peer)
        publish(op);
}

void hazard_start(struct op *op) {
    for (const struct span *span = op->work.spans; span < op->work.spans + WORK_SPANS; span++)
        if (span->is_registered && !hazard_is_mapped(span->address, span->size))
            fault(op, span, "the range was unmapped with work pending");
    if (op->is_behind_peer)
        publish(op);
}

void hazard_withdraw(struct op *op) {
    for (struct span *span = op->work.spans; span < op->work.spans + WORK_SPANS; span++) {
        while (span->access_count > 0)
            record_drop(TABLE_ACCESSES, span->accesses[--span->access_count]);
        free(span->accesses);
        span->accesses = NULL;
    }
}
