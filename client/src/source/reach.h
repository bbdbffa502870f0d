/* Whether the process's GPU memory must be its own.
 *
 * MPI, UCX and NCCL export and register the pointers that they are given, and kernels may use
 * another GPU's memory. Memory that was imported from the daemon allows little of that. So from the
 * first sign of such use, pools that may choose their transport take local segments. */
#pragma once

#include <stdbool.h>

/* Once true it stays so. */
bool reach_is_wide(void);
/* The program says that it is one of several ranks. */
void reach_expect_ranks(void);
/* By that, by its launcher, or by having MPI. */
bool reach_has_ranks(void);
/* Looks for those signs, on a thread of the application that uses a GPU. */
void reach_update(void);
/* The same for the sweeper, since a hit does not look. */
void reach_watch(void);
/* MPI and UCX can export a block only if it lies in one allocation. */
bool reach_has_mpi(void);
