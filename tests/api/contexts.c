#include "tests/api/contexts.h"

#include <string.h>

#include "common/driver.h"

static void find(const char *name, int version, void *function) {
    PFN_cuGetProcAddress_v12000 look_up;
    MUST(driver_get());
    void *symbol = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    memcpy((void *)&look_up, (const void *)&symbol, sizeof look_up);
    OK(look_up(name, function, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL));
}

CUcontext push_new_context(int device) {
    PFN_cuCtxCreate_v3020 create;
    CUcontext context;
    find("cuCtxCreate", 3020, (void *)&create);
    OK(create(&context, 0, device));
    return context;
}

void push_context(CUcontext context) {
    OK(driver_get()->context_push(context));
}

void pop_context(void) {
    OK(driver_get()->context_pop(&(CUcontext){NULL}));
}

void destroy_context(CUcontext context) {
    PFN_cuCtxDestroy_v4000 destroy;
    find("cuCtxDestroy", 4000, (void *)&destroy);
    OK(destroy(context));
}

CUcontext current_context(void) {
    CUcontext context;
    OK(driver_get()->context_current(&context));
    return context;
}

CUcontext context_of_block(const void *block) {
    PFN_cuPointerGetAttribute_v4000 get;
    CUcontext context = NULL;
    find("cuPointerGetAttribute", 4000, (void *)&get);
    get((void *)&context, CU_POINTER_ATTRIBUTE_CONTEXT, (CUdeviceptr)block);
    return context;
}

bool primary_is_active(int device) {
    unsigned flags;
    int is_active;
    OK(driver_get()->primary_state(device, &flags, &is_active));
    return is_active;
}
