/* What the files of the tenant on the driver API share. */
#pragma once

#include <cuda.h>

#include "tests/swap/tenant.h"

enum kind { PLAIN, MAPPED, ORDERED };
enum { PAGE = 2 * MIB };

extern CUcontext context;
extern CUstream stream;
extern const CUmemAllocationProp page_properties;

/* Whether the first and last word of the range have the pattern, by way of the stream. */
int holds(CUdeviceptr address, size_t size, uint32_t pattern, CUstream on);

/* habits.c */
long long describe(void);
long long aliases(void);
long long pool_figures(void);
long long race(void);
