/* Probes of what keeps users apart: a GPU's device nodes, and the daemon's copies of buffers. */
#include "tests/gpu/probe.h"

#include <fcntl.h>

#include "common/bytes.h"
#include "daemon/backend/processes.h"
#include "daemon/proc/device_nodes.h"

enum { DESCRIPTORS_SEARCHED = 1024, PATTERN = 0x1badb002 };

static bool is_open_here(const struct device_node *node) {
    for (int descriptor = 0; descriptor < DESCRIPTORS_SEARCHED; descriptor++) {
        const struct open_file file = open_file_of(descriptor);
        if (file.device == node->file.device && file.inode == node->file.inode)
            return true;
    }
    return false;
}

static bool can_be_shown(const struct device_node *node) {
    const int descriptor = open(node->path, (node->file.access & W_OK ? O_RDWR : O_RDONLY));
    const struct open_file file = open_file_of(descriptor);
    close(descriptor);
    return file.device == node->file.device && file.inode == node->file.inode &&
           file.access == node->file.access;
}

static void device_nodes(void) {
    static struct device gpu;
    struct cudaDeviceProp properties;
    MUST(cudaSetDevice(0));
    MUST(cudaGetDeviceProperties(&properties, 0));
    driver_device_uuid(0, &properties, gpu.uuid);
    device_nodes_find(&gpu, 1);
    if (gpu.node_count == 0) {
        observe("%s", gpu.no_nodes_reason);
        conclude(false);
    }
    /* The simulated runtime opens no node. */
    bool agrees = cudasim() || is_open_here(&gpu.nodes[0]);
    for (const struct device_node *node = gpu.nodes; node < gpu.nodes + gpu.node_count; node++) {
        observe("CUDA has %s %s", node->path, is_open_here(node) ? "open" : "closed");
        agrees &= can_be_shown(node);
    }
    conclude(agrees);
}

static uint64_t bytes_listed(const struct device *gpu, uint64_t *free_bytes) {
    static struct process_list list;
    struct work_item work = {.kind = WORK_LIST_PROCESSES, .processes = &list};
    processes_list(gpu, &work);
    *free_bytes = work.free_bytes;
    for (unsigned i = 0; work.result == 0 && i < list.count; i++)
        if (list.entries[i].pid == (uint32_t)getpid())
            return list.entries[i].bytes;
    return 0;
}

static void nvml_figures(void) {
    static struct device gpu;
    struct cudaDeviceProp properties;
    MUST(cudaSetDevice(0));
    MUST(cudaGetDeviceProperties(&properties, 0));
    driver_device_uuid(0, &properties, gpu.uuid);
    gpu.total_bytes = properties.totalGlobalMem;
    processes_attach(&gpu);
    if (!gpu.lists_processes) {
        observe("NVML lists no processes");
        conclude(false);
    }
    uint64_t nvml_free;
    const uint64_t before = bytes_listed(&gpu, &nvml_free);
    void *block;
    MUST(cudaMalloc(&block, SEGMENT_BYTES));
    const uint64_t after = bytes_listed(&gpu, &nvml_free);
    size_t cuda_free, total;
    MUST(cudaMemGetInfo(&cuda_free, &total));
    observe("this pid has %s, then %s; NVML has %s free, and CUDA %s; integrated is %d",
            BYTES(before), BYTES(after), BYTES(nvml_free), BYTES(cuda_free), properties.integrated);
    conclude(after >= before + SEGMENT_BYTES &&
             excess(nvml_free, cuda_free) + excess(cuda_free, nvml_free) <= SEGMENT_UNIT);
}

static void vmm_own_copy(void) {
    MUST(cudaSetDevice(0));
    CUmemGenericAllocationHandle handle = new_vmm(SEGMENT_BYTES);
    void *original = map_vmm(handle, SEGMENT_BYTES);
    MUST(kernel_fill(original, SEGMENT_BYTES, 0, PATTERN, NULL));
    MUST(cudaDeviceSynchronize());
    MUST(driver_unmap((CUdeviceptr)original, SEGMENT_BYTES));
    const int descriptor = export_vmm(handle);
    MUST(load_driver()->release(handle));
    MUST(cudaDeviceReset());

    MUST(cudaSetDevice(0));
    const CUresult result = import_vmm(&handle, descriptor);
    observe("import gave %d", result);
    if (result)
        conclude(false);
    void *copy = map_vmm(new_vmm(SEGMENT_BYTES), SEGMENT_BYTES);
    uint32_t *wrong;
    MUST(kernel_word_new(&wrong));
    MUST(cudaMemcpy(copy, map_vmm(handle, SEGMENT_BYTES), SEGMENT_BYTES, cudaMemcpyDeviceToDevice));
    MUST(kernel_check(copy, SEGMENT_BYTES, 0, PATTERN, wrong, NULL));
    MUST(cudaDeviceSynchronize());
    conclude(kernel_word_read(wrong) == 0);
}

const struct probe tenant_probes[] = {
    {"device-nodes", "NVML names the device node that CUDA has open, and it opens again", true,
     device_nodes},
    {"nvml-figures", "NVML lists a process with its memory, and has as much free as CUDA", false,
     nvml_figures},
    {"vmm-own-copy", "a process can import its own descriptor, and copy from it", false,
     vmm_own_copy},
    {0},
};
