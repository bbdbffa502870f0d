/* A build for host memory alone. The library refuses a GPU pool before a device is needed. */
#include "client/ctl/gpu.h"

#include <errno.h>

static int no_gpu(struct error *error) {
    return error_set(error, -ENODEV, "this gpucachectl was built without CUDA; use --memory host");
}

bool gpu_is_present(void) {
    return false;
}

int gpu_select(int device, struct error *error) {
    (void)device;
    return no_gpu(error);
}

int gpu_uuid(int device, uint8_t uuid[16], struct error *error) {
    (void)device, (void)uuid;
    return no_gpu(error);
}

int gpu_copy(void *to, const void *from, size_t size, struct error *error) {
    (void)to, (void)from, (void)size;
    return no_gpu(error);
}

int gpu_stream_create(gpucache_stream *stream, struct error *error) {
    *stream = NULL;
    return no_gpu(error);
}

void gpu_stream_destroy(gpucache_stream stream) {
    (void)stream;
}
