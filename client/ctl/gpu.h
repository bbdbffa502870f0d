/* The little of CUDA that gpucachectl needs itself: gpu_cuda.c, or gpu_none.c without a toolkit. */
#pragma once

#include <gpucache.h>
#include <stdbool.h>

#include "common/error.h"

bool gpu_is_present(void);

/* These return 0 or a negative errno value. A device is selected for the calling thread. */
int gpu_select(int device, struct error *error);
/* Creates no context. */
int gpu_uuid(int device, uint8_t uuid[16], struct error *error);
int gpu_copy(void *to, const void *from, size_t size, struct error *error);
int gpu_stream_create(gpucache_stream *stream, struct error *error);
void gpu_stream_destroy(gpucache_stream stream);
