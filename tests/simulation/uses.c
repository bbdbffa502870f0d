/* Who may touch which bytes: live blocks, and the kernels that still run on freed ones. The kernels
 * of a dead process never finish, so what they touch is never quiet again. */
#include <stdlib.h>

#include "tests/simulation/world.h"

static bool is_live(const struct use *use) {
    return use->kernel.number == 0;
}

static void delete_use(struct use *use) {
    list_remove(&use->link);
    free(use);
}

bool chunk_is_quiet(struct chunk *chunk) {
    LIST_FOR_EACH (struct use, use, &chunk->uses, link) {
        if (!is_live(use) && use->kernel.end_ms <= min_u64(world.now_ms, use->process->death_ms))
            delete_use(use);
    }
    return list_is_empty(&chunk->uses);
}

bool chunk_has_block(const struct chunk *chunk) {
    LIST_FOR_EACH (struct use, use, &chunk->uses, link)
        if (is_live(use))
            return true;
    return false;
}

/* Takes from the front of a range the part that lies in one chunk, which it returns. */
static struct chunk *take_part(struct range_of_bytes *rest, struct use *part) {
    if (rest->size == 0)
        return NULL;
    const struct view *view = space_view_at(&world.running->space, rest->address);
    EXPECT(view);
    const uint64_t from = rest->address - view->address,
                   size = min_u64(rest->size, view->chunk->size - from);
    *part = (struct use){
        .process = world.running, .base = view->address, .from = from, .to = from + size};
    rest->address += size;
    rest->size -= size;
    chunk_is_quiet(view->chunk);
    return view->chunk;
}

static void add(struct chunk *chunk, struct use part) {
    struct use *use = world_new(sizeof *use);
    *use = part;
    list_append(&chunk->uses, &use->link);
}

/* Returns whether it is the program that must order them. */
static bool expect_ordered(const struct kernel *kernel, unsigned stream,
                           const struct frontier *behind) {
    EXPECT(behind);
    const bool is_ordered = behind->kernels[kernel->stream] >= kernel->number;
    EXPECT(is_ordered || kernel->unordered_on & BIT(stream));
    seen.block_reused_behind_kernel += kernel->stream == stream;
    seen.block_after_waiting += kernel->stream != stream && is_ordered;
    return !is_ordered;
}

unsigned uses_claim(struct range_of_bytes block, unsigned memory, unsigned stream,
                    const struct frontier *behind) {
    struct use part;
    unsigned parts = 0, unordered = 0;
    bool has_old = false, has_new = false;
    for (struct chunk *chunk; (chunk = take_part(&block, &part)); parts++) {
        EXPECT(chunk->memory == memory || (chunk->memory >= HOST && !chunk->is_shared));
        EXPECT(chunk->last_user == part.process && !chunk->is_for_buffer);
        LIST_FOR_EACH (struct use, other, &chunk->uses, link) {
            if (other->from >= part.to || part.from >= other->to)
                continue;
            EXPECT(!is_live(other) && other->process == part.process);
            if (expect_ordered(&other->kernel, stream, behind))
                unordered |= BIT(other->kernel.stream);
        }
        add(chunk, part);
        chunk->pool_memory = memory;
        *(chunk->number.key < world.first_serial ? &has_old : &has_new) = true;
    }
    seen.block_across_pages += parts > 1;
    seen.pages_from_two_daemons += has_old && has_new;
    return unordered;
}

static bool is_of(const struct use *use, struct range_of_bytes block) {
    return is_live(use) && use->process == world.running &&
           use->base + use->from - block.address < block.size;
}

static void drop_from_all(struct range_of_bytes block, bool only_copies) {
    LIST_FOR_EACH (struct view, view, &world.running->space.views, link)
        if (view->chunk->is_copy || !only_copies)
            LIST_FOR_EACH (struct use, use, &view->chunk->uses, link)
                if (is_of(use, block))
                    delete_use(use);
}

void uses_drop(struct range_of_bytes block) {
    drop_from_all(block, false);
}

void uses_launch(struct range_of_bytes bytes, struct kernel kernel) {
    struct use part;
    if (world.has_sleep) /* its copies are outdated */
        drop_from_all(bytes, true);
    const struct range_of_bytes whole = bytes;
    for (struct chunk *chunk; (chunk = take_part(&bytes, &part));) {
        LIST_FOR_EACH (struct use, use, &chunk->uses, link)
            use->is_saved &= !is_of(use, whole);
        part.kernel = kernel;
        add(chunk, part);
    }
}

void uses_copy(uintptr_t to, uintptr_t from, uint64_t size, struct kernel copy) {
    struct use read, written;
    struct chunk *source = take_part(&(struct range_of_bytes){from, size}, &read),
                 *target = take_part(&(struct range_of_bytes){to, size}, &written);
    EXPECT(source->size == size && target->size == size);
    const bool is_out = source->memory < HOST;
    target->is_copy = is_out;
    target->pool_memory = source->pool_memory;
    LIST_FOR_EACH (struct use, use, &target->uses, link)
        if (is_live(use))
            delete_use(use);
    LIST_FOR_EACH (struct use, use, &source->uses, link) {
        EXPECT(is_live(use) || use->kernel.number == copy.number); /* its kernels have ended */
        use->is_saved = is_live(use);
        if (is_live(use))
            add(target, *use);
    }
    read.kernel = written.kernel = copy;
    add(source, read);
    add(target, written);
}

void uses_expect_whole(struct range_of_bytes block) {
    struct use part;
    for (struct chunk *chunk; (chunk = take_part(&block, &part));) {
        unsigned found = 0;
        LIST_FOR_EACH (struct use, use, &chunk->uses, link) {
            EXPECT(use->kernel.number != UINT64_MAX);
            found += is_live(use) && use->base == part.base && use->from == part.from &&
                     use->to == part.to;
        }
        EXPECT(found == 1);
    }
}

void uses_expect_none(const struct view *view) {
    chunk_is_quiet(view->chunk);
    LIST_FOR_EACH (struct use, use, &view->chunk->uses, link)
        EXPECT(use->process != world.running || use->base != view->address || use->is_saved);
}
