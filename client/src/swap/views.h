/* Making a piece's mappings real, and taking them away. Under the engine's lock, in a scope. Each
 * returns 0 or a CUDA error, and after a failure can be called again. */
#pragma once

#include "client/src/swap/table.h"

int view_open(const struct piece *piece, struct view *view);
int view_close(struct view *view);
int views_open(const struct piece *piece);
/* The scratch one too. */
int views_close(struct piece *piece);

/* An address at which the piece's own GPU can read all of it, or write too. It may be the scratch
 * view's, which is closed once the work there has ended. */
int views_reach(struct piece *piece, bool writes, char **address);
int views_close_scratch(struct piece *piece);
