/* What the C++ tests share. They do not use REQUIRE, whose longjmp would skip destructors. */
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <unistd.h>

#include <gpucache.hpp>

extern "C" {
#include "tests/support/runner.h"
}

constexpr std::size_t MiB = std::size_t{1} << 20;

struct failure {
    int code;
    std::string text;
};

/* What the action throws; a code of 0 if nothing. It must also be of the standard type. */
template <class Standard, class Action> failure failure_of(Action action) {
    try {
        action();
    } catch (const gpucache::error &error) {
        const auto *standard = dynamic_cast<const Standard *>(&error);
        CU_ASSERT(standard && std::string(standard->what()) == error.what());
        return {error.code(), error.what()};
    }
    return {0, ""};
}

template <class Action> std::string stderr_of(Action action) {
    std::FILE *file = std::tmpfile();
    const int saved = dup(STDERR_FILENO);
    dup2(fileno(file), STDERR_FILENO);
    action();
    dup2(saved, STDERR_FILENO);
    close(saved);
    std::string text(MiB, '\0');
    std::rewind(file);
    text.resize(std::fread(text.data(), 1, text.size(), file));
    std::fclose(file);
    return text;
}

inline bool is_aligned(const void *ptr, std::size_t alignment) {
    return ptr && reinterpret_cast<std::uintptr_t>(ptr) % alignment == 0;
}
