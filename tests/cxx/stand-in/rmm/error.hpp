/* As much of RMM as gpucache.hpp uses. */
#pragma once

#include <new>

namespace rmm {

struct bad_alloc : std::bad_alloc {
    bad_alloc(const char *) {
    }
};

struct out_of_memory : bad_alloc {
    using bad_alloc::bad_alloc;
};

} // namespace rmm
