#include "client/shim/books.h"

#include <pthread.h>

#include "client/shim/pools.h"
#include "client/shim/start.h"
#include "common/bytes.h"

/* The driver packs allocations up to this size into shared blocks, and rounds larger ones up. */
#define SMALL_MAX MIB
enum { SMALL_ALIGNMENT = 512 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct account {
    uint64_t live, requested;
    bool has_meter;
    struct meter small;
} accounts[DEVICES_MAX];

void books_lock(void) {
    pthread_mutex_lock(&lock);
}

void books_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void books_count(int device, int sign, uint64_t live, uint64_t requested) {
    struct account *account = &accounts[device];
    books_lock();
    account->live += (uint64_t)sign * live;
    account->requested += (uint64_t)sign * requested;
    library->report(device, account->live, account->requested);
    books_unlock();
}

uint64_t books_live(int device) {
    books_lock();
    const uint64_t live = accounts[device].live;
    books_unlock();
    return live;
}

static struct meter *small_meter(int device) {
    struct account *account = &accounts[device];
    books_lock();
    if (!account->has_meter)
        meter_init(&account->small, device);
    account->has_meter = true;
    books_unlock();
    return &account->small;
}

bool size_is_chargeable(uint64_t size) {
    return size > 0 && size <= BYTES_MAX;
}

uint64_t charge_bytes(const struct charge *charge) {
    return align_up(charge->size, charge->meter ? SMALL_ALIGNMENT : SEGMENT_UNIT);
}

CUresult charge_take(struct charge *charge, int device, uint64_t size, struct meter *meter,
                     const struct call *call) {
    if (!graphs_are_covered(device))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *charge = (struct charge){.device = device,
                              .size = size,
                              .meter = meter || size > SMALL_MAX ? meter : small_meter(device)};
    const CUresult result = charge->meter ? meter_add(charge->meter, charge_bytes(charge), call)
                                          : grant_take(device, size, NEEDED, call, &charge->grant);
    if (result == CUDA_SUCCESS)
        charge_set_live(charge, true);
    return result;
}

void charge_set_live(const struct charge *charge, bool is_live) {
    books_count(charge->device, is_live ? 1 : -1, charge_bytes(charge), charge->size);
}

void charge_end(const struct charge *charge) {
    if (charge->meter)
        meter_subtract(charge->meter, charge_bytes(charge));
    else
        grant_end(charge->grant);
}

uint64_t books_shrink(int device) {
    return meter_shrink(small_meter(device), 0);
}
