/* NVML, and what the daemon's backend makes of it. */
#include "scenario.h"

#include <string.h>
#include <sys/prctl.h>

#include "common/nvml.h"
#include "daemon/backend/processes.h"

enum { CROWD = 70 }; /* more than the backend asks for at first */

static struct nvml nvml;

static nvml_device first_gpu(void) {
    struct error error;
    nvml_device device;
    OK(nvml_start(&nvml, &error));
    OK(nvml.by_index(0, &device));
    return device;
}

static struct device attach(void) {
    struct device gpu = {0};
    struct cudaDeviceProp properties;
    OK(cudaGetDeviceProperties(&properties, 0));
    driver_device_uuid(0, &properties, gpu.uuid);
    gpu.total_bytes = properties.totalGlobalMem;
    processes_attach(&gpu);
    return gpu;
}

static struct work_item list(const struct device *gpu) {
    static struct process_list processes;
    struct work_item work = {.kind = WORK_LIST_PROCESSES, .processes = &processes};
    processes_list(gpu, &work);
    OK(work.result);
    return work;
}

static void hold_memory(int fd) {
    prctl(PR_SET_NAME, "out\033sider");
    export_block(fd, 8 * MIB);
    map_handle(new_handle(4 * MIB), 4 * MIB);
    new_descriptor(2 * MIB, 1);
    peer_signal(fd);
    peer_await(fd);
}

SCENARIO(the_figures_agree_with_cuda, NULL) {
    nvml_device device = first_gpu();
    new_block(8 * MIB);
    struct nvml_memory old;
    struct nvml_memory_v2 memory = {0};
    EXPECT(nvml.memory_v2(device, &memory), NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
    memory.version = NVML_MEMORY_V2;
    OK(nvml.memory_v2(device, &memory));
    OK(nvml.memory(device, &old));
    size_t free_bytes, total_bytes;
    OK(cudaMemGetInfo(&free_bytes, &total_bytes));
    EXPECT(free_bytes, 56 * MIB);
    EXPECT(memory.free, free_bytes);
    EXPECT(memory.reserved > 0 && memory.total - memory.reserved == total_bytes, true);
    EXPECT(old.used, memory.used + memory.reserved);
    unsigned count = 0;
    EXPECT(nvml.compute_processes(device, &count, NULL), NVML_ERROR_INSUFFICIENT_SIZE);
    struct nvml_process own;
    OK(nvml.compute_processes(device, &count, &own));
    EXPECT(count == 1 && own.pid == (unsigned)getpid() && own.bytes == 8 * MIB, true);
}

SCENARIO(memory_counts_once_and_for_its_maker, NULL) {
    setenv("CUDASIM_GRAPHICS", "1", 1);
    const struct peer peer = peer_start(hold_memory);
    char *imported = import_block(peer.fd);
    peer_await(peer.fd);
    const struct device gpu = attach();
    struct work_item work = list(&gpu);
    EXPECT(work.processes->count, 2);
    const struct device_process *maker = &work.processes->entries[0];
    EXPECT(maker->pid == (uint32_t)peer.pid && maker->uid == geteuid(), true);
    EXPECT(strcmp(maker->name, "out\\x1bsider"), 0);
    EXPECT(maker->bytes, 12 * MIB);
    EXPECT(work.processes->entries[1].bytes, 0);
    EXPECT(gpu.total_bytes - work.free_bytes, 14 * MIB);
    OK(cudaIpcCloseMemHandle(imported));
    peer_kill(peer);
    OK(cudaDeviceReset());
    work = list(&gpu);
    EXPECT(work.processes->count + cudasim()->contexts(0), 0);
    EXPECT(work.free_bytes, gpu.total_bytes);
}

static void hold_context(int fd) {
    OK(cudaSetDevice(0));
    peer_signal(fd);
    peer_await(fd);
}

SCENARIO(a_long_list_comes_whole, NULL) {
    struct peer peers[CROWD];
    for (int i = 0; i < CROWD; i++) {
        peers[i] = peer_start(hold_context);
        peer_await(peers[i].fd);
    }
    const struct device gpu = attach();
    EXPECT(list(&gpu).processes->count, CROWD);
    for (int i = 0; i < CROWD; i++)
        peer_kill(peers[i]);
}

SCENARIO(a_mig_instance_is_asked_itself, NULL) {
    setenv("CUDASIM_MIG", "1", 1);
    setenv("CUDASIM_WHOLE", "1", 1);
    new_block(8 * MIB);
    const struct device gpu = attach();
    EXPECT(gpu.lists_processes && gpu.total_bytes == 32 * MIB, true);
    EXPECT(list(&gpu).processes->entries[0].bytes, 8 * MIB);
    unsigned current, pending;
    nvml_device whole = first_gpu(), parent;
    OK(nvml.mig_mode(whole, &current, &pending));
    EXPECT(current, 0);
    OK(nvml.parent(gpu.nvml, &parent));
    OK(nvml.mig_mode(parent, &current, &pending));
    EXPECT(current, 1);
}

SCENARIO(it_may_be_missing, NULL) {
    setenv("CUDASIM_NVML", "0", 1);
    EXPECT(attach().lists_processes, false);
}

static const struct test tests[] = {
    TEST(the_figures_agree_with_cuda), TEST(memory_counts_once_and_for_its_maker),
    TEST(a_long_list_comes_whole),     TEST(a_mig_instance_is_asked_itself),
    TEST(it_may_be_missing),
};
TESTS_MAIN("cudasim nvml", tests)
