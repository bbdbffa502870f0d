/* The pools behind stream-ordered allocation. */
#pragma once

#include "api.h"

/* After the memory of one of its allocations has been freed. */
void pool_take_back(CUmemoryPool pool, size_t size);
