/* The actor in a build without CUDA. */
#include "tests/system/actor/actor.h"
#include "tests/system/actor/runtime.h"

const struct engine *gpu_engine(int device) {
    (void)device;
    actor_fail("open", "built without CUDA");
}

long long gpu_mappings(void) {
    return 0;
}

static long long runtime(const struct words *words) {
    (void)words;
    return RUNTIME_NONE;
}

const struct command gpu_commands[] = {{"runtime", runtime}, {0}};
