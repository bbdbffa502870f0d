#include "client/src/base/generation.h"

#include <stdalign.h>

#include "client/src/base/lock.h"

alignas(64) _Atomic uint64_t tcache_generation = 1;

void tcache_invalidate(void) {
    tcache_generation++;
    lock_users_revoke_passes();
}
