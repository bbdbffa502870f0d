#include "settings.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_DELAY_US = 500 };

struct settings settings;

uint64_t settings_number(const char *variable, const char *text) {
    char *end;
    errno = 0;
    const uint64_t number = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno)
        fatal("%s: \"%s\" is not a number", variable, text);
    return number;
}

void settings_each(const char *list, bool (*take)(char *item)) {
    if (!list || !*list)
        return;
    char *copy = strdup(list), *rest = copy;
    while (rest && take(strsep(&rest, ","))) {
    }
    free(copy);
}

cudaUUID_t settings_uuid(int physical) {
    cudaUUID_t uuid;
    /* Includes a zero byte and bytes above 127, which trip code that treats it as text. */
    for (int i = 0; i < 16; i++)
        uuid.bytes[i] = (char)(i == 2 ? 0 : 0xc0 + physical + 0x25 * i);
    return uuid;
}

const char *settings_uuid_text(int physical, char text[UUID_TEXT_BYTES]) {
    const cudaUUID_t uuid = settings_uuid(physical);
    char *end = stpcpy(text, settings_is_instance(physical) ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *end++ = '-';
        end += snprintf(end, 3, "%02x", (unsigned char)uuid.bytes[i]);
    }
    return text;
}

bool settings_is_instance(int physical) {
    return physical >= settings.whole_count && physical < settings.physical_count;
}

int settings_board(int physical) {
    return physical < settings.whole_count ? physical : settings.whole_count;
}

cudaUUID_t settings_parent_uuid(int physical) {
    return settings_uuid(settings_is_instance(physical) ? DEVICES_MAX : physical);
}

int settings_ordinal(int physical) {
    for (int device = 0; device < settings.visible_count; device++)
        if (settings.physical[device] == physical)
            return device;
    return -1;
}

static bool add_device(char *item) {
    const uint64_t mib = settings_number("CUDASIM_DEVICES", item);
    if (settings.physical_count == DEVICES_MAX || mib == 0 || mib > UINT32_MAX)
        fatal("CUDASIM_DEVICES: give at most %d sizes in MiB, or \"none\"", DEVICES_MAX);
    settings.capacity[settings.physical_count++] = mib << 20;
    return true;
}

static bool names_device(const char *item, int physical) {
    char text[UUID_TEXT_BYTES];
    snprintf(text, sizeof text, "%d", physical);
    if (strcmp(item, text) == 0)
        return true;
    settings_uuid_text(physical, text);
    return strlen(item) > strlen("GPU-") && strncmp(item, text, strlen(item)) == 0;
}

/* The list ends at the first item that does not name exactly one new device. */
static bool show_device(char *item) {
    int matches = 0, physical = 0;
    for (int p = 0; p < settings.physical_count; p++) {
        if (names_device(item, p)) {
            matches++;
            physical = p;
        }
    }
    if (settings_ordinal(physical) >= 0)
        return false;
    if (matches == 1)
        settings.physical[settings.visible_count++] = physical;
    return matches == 1;
}

static uint64_t number_or(const char *variable, uint64_t fallback) {
    const char *text = getenv(variable);
    return text && *text ? settings_number(variable, text) : fallback;
}

/* The driver looks for the control daemon in one folder, and runs without MPS if it is not there.
 */
static bool reaches_mps(void) {
    static const char usual[] = "/tmp/nvidia-mps";
    const char *folder = getenv("CUDA_MPS_PIPE_DIRECTORY");
    return number_or("CUDASIM_MPS", 0) && (!folder || strcmp(folder, usual) == 0);
}

static bool is_ready(void) {
    const char *folder = getenv("CUDASIM_DIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/not-ready", folder ? folder : "");
    return !folder || access(path, F_OK) < 0;
}

/* Once CUDA shows a MIG instance, it shows no whole GPU. */
static void prefer_instances(void) {
    int count = 0;
    for (int device = 0; device < settings.visible_count; device++)
        if (settings_is_instance(settings.physical[device]))
            settings.physical[count++] = settings.physical[device];
    settings.is_mig = count > 0;
    if (settings.is_mig)
        settings.visible_count = count;
}

void settings_read(void) {
    const char *devices = getenv("CUDASIM_DEVICES");
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    settings = (struct settings){
        .has_driver = !devices || strcmp(devices, "none") != 0,
        .is_ready = is_ready(),
        .is_strict = number_or("CUDASIM_STRICT", 1),
        .exclusive = number_or("CUDASIM_EXCLUSIVE", 0),
        .has_vmm = number_or("CUDASIM_VMM", 1),
        .has_rdma = number_or("CUDASIM_RDMA", 1),
        .has_peers = number_or("CUDASIM_PEERS", 1),
        .has_context_events = number_or("CUDASIM_CONTEXT_EVENTS", 1),
        .has_ipc_across = number_or("CUDASIM_IPC_ACROSS", 1),
        .has_nvml = number_or("CUDASIM_NVML", 1),
        .has_graphics = number_or("CUDASIM_GRAPHICS", 0),
        .is_integrated = number_or("CUDASIM_INTEGRATED", 0),
        .is_mps_client = reaches_mps(),
        .delay_us = number_or("CUDASIM_DELAY_US", DEFAULT_DELAY_US),
        .seed = number_or("CUDASIM_SEED", 0),
    };
    if (settings.has_driver)
        settings_each(devices ? devices : "4096", add_device);
    const int whole =
        number_or("CUDASIM_MIG", 0) ? (int)number_or("CUDASIM_WHOLE", 0) : DEVICES_MAX;
    settings.whole_count = whole < settings.physical_count ? whole : settings.physical_count;
    settings_each(visible, show_device);
    for (int p = 0; !visible && p < settings.physical_count; p++)
        settings.physical[settings.visible_count++] = p;
    prefer_instances();
}
