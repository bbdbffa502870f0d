/* Starting the copies between a piece and its host memory. Under the engine's lock, in the mover's
 * scope. Each returns 0 or a CUDA error. */
#pragma once

#include "client/src/swap/mover.h"
#include "client/src/swap/table.h"

/* Brings the copy up to `now`, what the piece holds. Once the lane has finished, the caller gives
 * the copy those parts. */
int transfer_out(struct mover *mover, unsigned lane, struct piece *piece, const struct part *now);
int transfer_in(struct mover *mover, struct piece *piece);
