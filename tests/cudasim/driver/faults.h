/* Errors and stalls that a test asks for. */
#pragma once

#include "api.h"

/* From CUDASIM_FAIL and CUDASIM_STALL. */
void faults_read(void);
void faults_set_error(enum function function, uint64_t nth, cudaError_t error, bool onwards);
void faults_set_stall(enum function function, int ms);
/* Stalls if asked to, then returns the error that this call must give, if any. */
cudaError_t faults_apply(enum function function);
