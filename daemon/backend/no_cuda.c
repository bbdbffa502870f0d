/* Takes the CUDA backend's place in a build without the CUDA toolkit. */
#include "daemon/backend/backend.h"

unsigned cuda_find_devices(struct device *devices, unsigned room, struct error *why_not,
                           bool *is_pending) {
    *is_pending = false;
    (void)devices;
    (void)room;
    error_set(why_not, 0, "gpucached was built without the CUDA toolkit; install it and rebuild");
    return 0;
}
