/* Time in milliseconds, monotonic unless it says otherwise. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <time.h>

#define TIME_NEVER UINT64_MAX

static inline uint64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline uint64_t clock_ms(void) {
    return clock_ns() / 1000000;
}

static inline uint64_t unix_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Adds, and stops at TIME_NEVER. */
static inline uint64_t time_after(uint64_t time_ms, uint64_t delay_ms) {
    return delay_ms > TIME_NEVER - time_ms ? TIME_NEVER : time_ms + delay_ms;
}

static inline struct timespec timespec_of(uint64_t time_ms) {
    return (struct timespec){(time_t)(time_ms / 1000), (long)(time_ms % 1000) * 1000000};
}

static inline int poll_timeout_until(uint64_t deadline_ms) {
    const uint64_t now_ms = clock_ms();
    if (deadline_ms <= now_ms)
        return 0;
    return deadline_ms - now_ms > INT_MAX ? -1 : (int)(deadline_ms - now_ms);
}

static inline void sleep_us(long microseconds) {
    nanosleep(&(struct timespec){microseconds / 1000000, microseconds % 1000000 * 1000}, NULL);
}
