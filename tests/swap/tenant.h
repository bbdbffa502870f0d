/* A server that knows nothing of gpucache: it holds weights that it only reads, a state that each
 * request changes, and some small blocks. Each way of using CUDA supplies these functions. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "tests/shim/steps.h"

/* The first gives CUDA's result. Work is submitted in order, and the last two wait for it. */
int tenant_allocate(char **block, size_t size);
void tenant_fill(char *address, size_t size, uint32_t pattern);
void tenant_copy(char *to, const char *from, size_t size);
void tenant_read(void *to, const char *from, size_t size);
void tenant_wait(void);

/* Steps. `load` takes that many MiB, and gives CUDA's result; `serve` takes a request's number;
 * `sum` gives a checksum of every byte. */
long long load(void);
long long serve(void);
long long sum(void);
#define TENANT_STEPS STEP(load), STEP(serve), STEP(sum)
