#include "client/src/swap/transfer.h"

#include <string.h>

#include "client/src/swap/views.h"

/* A gap of less than this share of a piece is copied too, which bounds the calls. */
enum { GAP_PARTS = 8 };

struct run {
    uint64_t first, end; /* parts */
};

/* Whether a part must cross the bus: out, given what the piece holds `now`; or else in. */
static bool must_move(const struct copy *copy, const struct part *now, uint64_t i) {
    return now ? now[i].kind != PART_ZERO && !parts_are_equal(now[i], copy->parts[i])
               : copy->parts[i].kind != PART_ZERO;
}

/* The next after `run`. */
static bool find_run(const struct copy *copy, const struct part *now, struct run *run) {
    const uint64_t count = copy->size / PART_BYTES, gap = count / GAP_PARTS;
    for (run->first = run->end; run->first < count && !must_move(copy, now, run->first);)
        run->first++;
    run->end = run->first;
    for (uint64_t i = run->first; i < count && i <= run->end + gap; i++)
        run->end = must_move(copy, now, i) ? i + 1 : run->end;
    return run->end > run->first;
}

int transfer_out(struct mover *mover, unsigned lane, struct piece *piece, const struct part *now) {
    struct copy *copy = piece->copy;
    for (uint64_t i = 0; i < piece_parts(piece); i++) {
        if (now[i].kind == PART_ZERO && copy->parts[i].kind != PART_ZERO) {
            memset(copy->bytes + i * PART_BYTES, 0, PART_BYTES);
            copy->parts[i] = now[i];
        }
    }
    char *address;
    int status = views_reach(piece, false, &address);
    for (struct run run = {0}; status == 0 && find_run(copy, now, &run);) {
        const uint64_t offset = run.first * PART_BYTES, size = (run.end - run.first) * PART_BYTES;
        memset(&copy->parts[run.first], 0, (run.end - run.first) * sizeof copy->parts[0]);
        status =
            gpu_start_copy(copy->bytes + offset, address + offset, size, mover_stream(mover, lane));
        engine.copied_out[mover->device] += status ? 0 : size;
    }
    return status;
}

static int zero(struct mover *mover, char *address, uint64_t from, uint64_t to) {
    return from < to ? gpu_start_zeroing(address + from, to - from, mover_stream(mover, 0)) : 0;
}

int transfer_in(struct mover *mover, struct piece *piece) {
    if (piece->contents == DISCARDED)
        return 0;
    char *address;
    uint64_t done = 0;
    int status = views_reach(piece, true, &address);
    for (struct run run = {0};
         status == 0 && piece->contents == IN_COPY && find_run(piece->copy, NULL, &run);) {
        const uint64_t offset = run.first * PART_BYTES, size = (run.end - run.first) * PART_BYTES;
        if ((status = zero(mover, address, done, offset)) == 0)
            status = gpu_start_copy(address + offset, piece->copy->bytes + offset, size,
                                    mover_stream(mover, 0));
        engine.copied_in[mover->device] += status ? 0 : size;
        done = offset + size;
    }
    return status ? status : zero(mover, address, done, piece->size);
}
