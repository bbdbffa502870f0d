#include "common/nvml.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include "common/text.h"

static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address;
}

int nvml_start(struct nvml *nvml, struct error *error) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    bool is_complete = library;
#define FIND(member, function)                                                                     \
    is_complete = is_complete && find(library, #function, (void *)&nvml->member);
    NVML_CALLS(FIND)
    if (!is_complete) {
        error_set(error, 0, "%s", dlerror());
        return -ENODEV;
    }
    const int result = nvml->init();
    return result ? error_set(error, -ENODEV, "NVML does not start: %s", nvml->error_text(result))
                  : 0;
}

int nvml_find(const struct nvml *nvml, const uint8_t uuid[16], nvml_device *device) {
    struct uuid_text text = uuid_format(uuid);
    if (nvml->by_uuid(text.text, device) == NVML_SUCCESS)
        return NVML_SUCCESS;
    memcpy(text.text, "MIG", strlen("MIG"));
    return nvml->by_uuid(text.text, device);
}
