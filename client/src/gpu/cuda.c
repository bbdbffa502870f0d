#include <string.h>

#include "client/src/gpu/context.h"
#include "common/bytes.h"
#include "common/procfs.h"
#include "common/text.h"

/* A scope may have waited since it began. So what could harm the next owner of an address or a
 * handle asks again. */
static void ask_again(void) {
    if (!gpu_context_is_alive(gpu_innermost->context))
        gpu_innermost->status = GPU_CONTEXT_ENDED;
}

#define CALL_ON_OLD(name, ...) (ask_again(), CALL(name, __VA_ARGS__))

int gpu_describe(int device, struct gpu_description *description) {
    char name[256];
    size_t total_bytes;
    CUuuid uuid;
    CUresult result = driver_calls.name(name, sizeof name, device);
    if (result || (result = driver_calls.total_bytes(&total_bytes, device)) ||
        (result = driver_calls.uuid(&uuid, device)))
        return (int)result;
    text_clean(description->name, sizeof description->name, name);
    memcpy(description->uuid, uuid.bytes, sizeof description->uuid);
    description->total_bytes = total_bytes;
    return 0;
}

int gpu_synchronize(void) {
    return scope_status() ? scope_status() : after((int)driver_calls.context_synchronize());
}

int gpu_malloc(void **address, uint64_t size) {
    CUdeviceptr made = 0;
    const int status = CALL(allocate, &made, size);
    *address = (void *)made;
    return status;
}

int gpu_malloc_managed(void **address, uint64_t size) {
    CUdeviceptr made = 0;
    const int status = CALL(allocate_managed, &made, size, CU_MEM_ATTACH_GLOBAL);
    *address = (void *)made;
    return status;
}

int gpu_register(void *address, uint64_t size) {
    return CALL(host_register, address, size,
                CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
}

int gpu_unregister(void *address) {
    return CALL_ON_OLD(host_unregister, address);
}

int gpu_fill(void *address, int byte, uint64_t size, gpu_stream stream) {
    const int status = CALL(fill, (CUdeviceptr)address, (unsigned char)byte, size, stream);
    return status ? status : gpu_stream_synchronize(stream);
}

int gpu_memcpy(void *to, const void *from, uint64_t size, gpu_stream stream) {
    const int status = CALL(copy, (CUdeviceptr)to, (CUdeviceptr)from, size, stream);
    return status ? status : gpu_stream_synchronize(stream);
}

int gpu_free(void *address) {
    return CALL_ON_OLD(deallocate, (CUdeviceptr)address);
}

int gpu_import(void **address, const uint8_t *handle) {
    CUipcMemHandle copy;
    CUdeviceptr opened = 0;
    memcpy(&copy, handle, sizeof copy);
    const int status = CALL(ipc_open, &opened, copy, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *address = (void *)opened;
    return status;
}

/* The opening may enable peer access, and the program's own call for that would then fail. So it is
 * left as found; CUDA has no call that only asks. */
int gpu_import_on_peer(void **address, const uint8_t *handle, gpu_context owner) {
    CUcontext peer = gpu_context_handle(owner);
    if (!gpu_context_is_alive(owner))
        return GPU_CONTEXT_ENDED;
    const bool was_off = CALL(enable_peer, peer, 0) == 0;
    const int status = gpu_import(address, handle);
    if (was_off)
        driver_calls.disable_peer(peer);
    return status;
}

bool gpu_can_reach(int device, int owner) {
    int can = 0;
    return driver_calls.can_access_peer(&can, device, owner) == CUDA_SUCCESS && can;
}

int gpu_close_import(void *address) {
    return CALL_ON_OLD(ipc_close, (CUdeviceptr)address);
}

int gpu_export(uint8_t *handle, void *address) {
    CUipcMemHandle copy;
    const int status = CALL(ipc_export, &copy, (CUdeviceptr)address);
    if (status == 0)
        memcpy(handle, &copy, sizeof copy);
    return status;
}

/* ---- Virtual memory, which belongs to no context ---- */

int gpu_export_page(int *descriptor, void *address) {
    CUmemGenericAllocationHandle handle;
    CUresult result = driver_calls.retain(&handle, address);
    if (result != CUDA_SUCCESS)
        return (int)result;
    result =
        driver_calls.export_handle(descriptor, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    driver_calls.release(handle);
    return (int)result;
}

/* A device with no path to the memory refuses, which is no error. */
static void give_peers_access(CUdeviceptr address, uint64_t size, int device,
                              CUmemAccess_flags access) {
    for (int peer = 0; peer < gpu_known_devices(); peer++)
        if (peer != device)
            driver_set_access(address, size, peer, access);
}

int gpu_reserve(void **address, uint64_t size, int device) {
    (void)device; /* all share one space of addresses */
    CUdeviceptr reserved = 0;
    const CUresult result = driver_calls.reserve(&reserved, size, SEGMENT_UNIT, 0, 0);
    *address = (void *)reserved;
    return (int)result;
}

void gpu_free_addresses(void *address, uint64_t size) {
    driver_calls.free_address((CUdeviceptr)address, size);
}

bool gpu_has_attribute(int device, CUdevice_attribute attribute) {
    int value = 0;
    return driver_calls.attribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

CUmemAllocationProp gpu_page_properties(int device) {
    CUmemAllocationProp own = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    if (gpu_has_attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        own.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    own.allocFlags.gpuDirectRDMACapable =
        gpu_has_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    return own;
}

int gpu_map_page(void *address, int descriptor, uint64_t size, int device) {
    CUmemGenericAllocationHandle handle = 0;
    const CUmemAllocationProp own =
        descriptor < 0 ? gpu_page_properties(device) : (CUmemAllocationProp){0};
    int status = (int)(descriptor < 0
                           ? driver_calls.create(&handle, size, &own, 0)
                           : driver_calls.import_handle(&handle, (void *)(intptr_t)descriptor,
                                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    if (status != 0)
        return status;
    status = (int)driver_map_at((CUdeviceptr)address, handle, size, device);
    driver_calls.release(handle); /* the mapping holds the memory */
    if (status == 0)
        give_peers_access((CUdeviceptr)address, size, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return status;
}

int gpu_unmap_page(void *address, uint64_t size) {
    return (int)driver_calls.unmap((CUdeviceptr)address, size);
}

int gpu_map(void **address, int descriptor, uint64_t size, int device) {
    void *reserved;
    int status = gpu_reserve(&reserved, size, device);
    if (status != 0)
        return status;
    if ((status = gpu_map_page(reserved, descriptor, size, device)) == 0)
        *address = reserved;
    else
        gpu_free_addresses(reserved, size);
    return status;
}

int gpu_make_read_only(void *address, uint64_t size, int device) {
    give_peers_access((CUdeviceptr)address, size, device, CU_MEM_ACCESS_FLAGS_PROT_READ);
    return (int)driver_set_access((CUdeviceptr)address, size, device,
                                  CU_MEM_ACCESS_FLAGS_PROT_READ);
}

int gpu_map_over(void *address, int descriptor, uint64_t size, int device) {
    CUmemGenericAllocationHandle old = 0;
    int status = (int)driver_calls.retain(&old, address);
    if (status != 0)
        return status;
    if ((status = gpu_unmap_page(address, size)) == 0 &&
        (status = gpu_map_page(address, descriptor, size, device)) != 0 &&
        driver_calls.map((CUdeviceptr)address, size, 0, old, 0) == CUDA_SUCCESS)
        gpu_make_read_only(address, size, device);
    driver_calls.release(old);
    return status;
}

int gpu_unmap(void *address, uint64_t size) {
    return (int)driver_unmap((CUdeviceptr)address, size);
}

/* ---- The rest ---- */

uint64_t gpu_free_bytes(void) {
    size_t free_bytes = 0, total_bytes = 0;
    if (CALL(memory_info, &free_bytes, &total_bytes) != 0)
        return 0;
    int is_integrated = 0;
    driver_calls.attribute(&is_integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, gpu_current_device());
    return is_integrated ? procfs_shared_free(total_bytes, free_bytes) : free_bytes;
}

int gpu_event_create(gpu_event *event) {
    return CALL(event_create, event, CU_EVENT_DISABLE_TIMING);
}

int gpu_event_import(gpu_event *event, const uint8_t *handle) {
    CUipcEventHandle copy;
    memcpy(&copy, handle, sizeof copy);
    return CALL(ipc_open_event, event, copy);
}

int gpu_event_record(gpu_event event, gpu_stream stream) {
    return CALL(event_record, event, stream);
}

bool gpu_can_record_context(void) {
    return driver_calls.record_context;
}

int gpu_event_record_context(gpu_event event) {
    return CALL(record_context, gpu_context_handle(gpu_innermost->context), event);
}

int gpu_event_query(gpu_event event) {
    return CALL(event_query, event);
}

void gpu_event_destroy(gpu_event event) {
    (void)CALL_ON_OLD(event_destroy, event);
}

int gpu_stream_create(gpu_stream *stream) {
    return CALL(stream_create, stream, CU_STREAM_NON_BLOCKING);
}

void gpu_stream_destroy(gpu_stream stream) {
    (void)CALL_ON_OLD(stream_destroy, stream);
}

int gpu_stream_query(gpu_stream stream) {
    return CALL(stream_query, stream);
}

int gpu_stream_synchronize(gpu_stream stream) {
    return CALL(stream_synchronize, stream);
}

int gpu_stream_wait(gpu_stream stream, gpu_event event) {
    return CALL(stream_wait, stream, event, 0);
}

bool gpu_stream_is_blocking(gpu_stream stream) {
    unsigned flags = 0;
    return CALL(stream_flags, stream, &flags) != 0 || !(flags & CU_STREAM_NON_BLOCKING);
}

bool gpu_stream_is(gpu_stream stream, uint64_t id) {
    CUstreamCaptureStatus capture;
    /* A capture forbids asking for its own stream's id, and a global one may for any stream's. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    if (driver_calls.is_capturing(stream, &capture) != CUDA_SUCCESS ||
        capture != CU_STREAM_CAPTURE_STATUS_NONE ||
        driver_calls.exchange_capture_mode(&mode) != CUDA_SUCCESS)
        return false;
    unsigned long long found;
    const bool is_same = driver_calls.stream_id(stream, &found) == CUDA_SUCCESS && found == id;
    driver_calls.exchange_capture_mode(&mode);
    return is_same;
}

int gpu_stream_id(gpu_stream stream, uint64_t *id) {
    unsigned long long value = 0;
    const int status = CALL(stream_id, stream, &value);
    *id = value;
    return status;
}

int gpu_stream_is_capturing(gpu_stream stream, bool *capturing) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    const int status = CALL(is_capturing, stream, &capture);
    *capturing = status == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
                 (status == 0 && capture != CU_STREAM_CAPTURE_STATUS_NONE);
    return *capturing ? 0 : status;
}

uint64_t gpu_stream_capture_id(gpu_stream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    const int status = CALL(capture_info, stream, &capture, &id, NULL, NULL, NULL);
    return status == 0 && capture == CU_STREAM_CAPTURE_STATUS_ACTIVE ? id + 1 : 0;
}
