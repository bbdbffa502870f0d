#include "client/src/base/generation.h"

#include <stdalign.h>

alignas(64) _Atomic uint64_t route_generation = 1;

void routes_invalidate(void) {
    route_generation++;
}
