/* Keeping a thread from being cancelled, which would leave locks held. */
#pragma once

#include <pthread.h>

static inline int cancel_disable(void) {
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void cancel_restore(const int *before) {
    pthread_setcancelstate(*before, NULL);
}

/* Until the end of the block. */
#define NO_CANCEL const int cancel_state __attribute__((cleanup(cancel_restore))) = cancel_disable()
