/* What is thrown. Part of gpucache.hpp. */
#ifndef GPUCACHE_ERROR_HPP
#define GPUCACHE_ERROR_HPP

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <new>
#include <stdexcept>
#include <string>

#include "../gpucache.h"

namespace gpucache {

/* Catches all that gpucache.hpp throws. Each is also a std::exception: a std::bad_alloc for any
 * failure to allocate, and elsewhere for a shortage; a std::bad_array_new_length for a count that
 * overflows; and otherwise a std::runtime_error. */
class error {
  public:
    virtual ~error() = default;
    /* The negative errno value, as in gpucache.h. */
    virtual int code() const noexcept = 0;
    /* What gpucache_last_error() said. */
    virtual const char *what() const noexcept = 0;
};

namespace detail {

template <class Standard> class thrown final : public Standard, public error {
  public:
    thrown(const Standard &base, int code, const char *text)
        : Standard(base), code_(code), text_(text) {
    }
    int code() const noexcept override {
        return code_;
    }
    const char *what() const noexcept override {
        return text_.what();
    }

  private:
    int code_;
    std::runtime_error text_; /* unlike a string, it is copied without throwing */
};

/* A shortage, which freeing memory may cure, or a size that is too large. */
constexpr bool is_lack_of_room(int code) noexcept {
    return code == -ENOMEM || code == -EDQUOT || code == -EDEADLK || code == -E2BIG;
}

[[noreturn]] inline void throw_last_error(int code) {
    const char *text = gpucache_last_error();
    if (is_lack_of_room(code))
        throw thrown<std::bad_alloc>({}, code, text);
    throw thrown<std::runtime_error>(std::runtime_error(text), code, text);
}

inline void report(int code, const char *doing) noexcept {
    if (code < 0)
        std::fprintf(stderr, "gpucache: while %s: %s\n", doing, gpucache_last_error());
}

template <class T> std::size_t bytes_of(std::size_t count) {
    if (count > SIZE_MAX / sizeof(T)) {
        const std::string text = std::to_string(count) + " elements of " +
                                 std::to_string(sizeof(T)) + " bytes do not fit a size_t";
        throw thrown<std::bad_array_new_length>({}, -E2BIG, text.c_str());
    }
    return count * sizeof(T);
}

} // namespace detail

/* Throws if a function of gpucache.h has failed: check(gpucache_stream_attach(stream)). */
inline void check(int result) {
    if (result < 0)
        detail::throw_last_error(result);
}

} // namespace gpucache

#endif
