#include "peer.h"

#include "context.h"
#include "device.h"
#include "hazard.h"
#include "settings.h"

/* By the device that runs the kernels, then by the one that has the memory. */
static bool is_enabled[DEVICES_MAX][DEVICES_MAX];

bool peer_path_exists(void) {
    return settings.has_peers && !settings.is_mig;
}

static bool is_open_on(int device, const struct region *region) {
    for (int i = 0; i < CONTEXTS_MAX; i++)
        if (region->opens[i] && context_at(i) && context_at(i)->device == device)
            return true;
    return false;
}

/* Enabling peer access covers neither imports nor the memory of pools. */
bool peer_maps(int device, const struct region *region) {
    if (region->kind == REGION_IMPORT)
        return is_open_on(device, region);
    return region->device == device || (is_enabled[device][region->device] && !region->pool);
}

void peers_reset(int device) {
    for (int other = 0; other < DEVICES_MAX; other++)
        is_enabled[device][other] = is_enabled[other][device] = false;
}

static cudaError_t ask(int *answer, int device, int peer) {
    if (!device_exists(device) || !device_exists(peer))
        return cudaErrorInvalidDevice;
    if (!answer)
        return cudaErrorInvalidValue;
    *answer = device != peer && peer_path_exists();
    return cudaSuccess;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice) {
    API(DeviceCanAccessPeer, NEEDS_DRIVER, ask(canAccessPeer, device, peerDevice));
}

static cudaError_t enable(int device, int peer) {
    if (peer == device || !peer_path_exists())
        return cudaErrorInvalidDevice;
    if (is_enabled[device][peer])
        return cudaErrorPeerAccessAlreadyEnabled;
    is_enabled[device][peer] = true;
    return cudaSuccess;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags) {
    API(DeviceEnablePeerAccess, NEEDS_NO_CAPTURE_IF_STRICT,
        Flags                        ? cudaErrorInvalidValue
        : context_check(peerContext) ? cudaErrorDeviceUninitialized
                                     : enable(device_current(), peerContext->device));
}

static cudaError_t disable(int device, int peer) {
    if (!is_enabled[device][peer])
        return cudaErrorPeerAccessNotEnabled;
    is_enabled[device][peer] = false;
    for (size_t i = 0; region_at(i); i++) {
        const struct region *region = region_at(i);
        if (region->kind == REGION_DEVICE && region->device == peer &&
            hazard_is_busy_on(device, region->address, region->size))
            violation("%s: work is still pending on the peer's memory", api_name());
    }
    return cudaSuccess;
}

CUresult cuCtxDisablePeerAccess(CUcontext peerContext) {
    API(DeviceDisablePeerAccess, NEEDS_NO_CAPTURE,
        context_check(peerContext) ? cudaErrorDeviceUninitialized
                                   : disable(device_current(), peerContext->device));
}
