/* Pressure callbacks. Part of gpucache.hpp. */
#ifndef GPUCACHE_PRESSURE_HPP
#define GPUCACHE_PRESSURE_HPP

#include <cstddef>
#include <cstdint>
#include <utility>

#include "error.hpp"

namespace gpucache {

/* A pressure callback for as long as this object lives. The function takes a gpucache_pressure &
 * and returns a size, as gpucache.h describes. If it throws, it counts as having nothing. */
template <class Function> class on_pressure {
  public:
    explicit on_pressure(Function function) : function_(std::move(function)) {
        check(gpucache_pressure_add(call, this));
    }
    on_pressure(const on_pressure &) = delete;
    on_pressure &operator=(const on_pressure &) = delete;
    /* Waits for a call that is under way. */
    ~on_pressure() {
        gpucache_pressure_remove(call, this, UINT64_MAX);
    }

  private:
    static std::size_t call(gpucache_pressure *pressure, void *self) noexcept {
        try {
            return static_cast<on_pressure *>(self)->function_(*pressure);
        } catch (...) {
            return 0;
        }
    }

    Function function_;
};

} // namespace gpucache

#endif
