/* Probes of what sleep counts on: new memory at old addresses, copies, and the digest kernel. */
#include "tests/gpu/probe.h"

#include "client/src/gpu/digest.h"
#include "client/src/gpu/digest_ptx.h"

#include <string.h>
#include <sys/mman.h>

#define PAGES_BYTES (2 * SEGMENT_BYTES)
enum { PATTERN = 0x51ee9e12, ROW_BYTES = 4096, COPY_ROUNDS = 8 };

/* ---- New memory at old addresses ---- */

static void fill_pages(char *address, const CUmemAllocationProp *properties) {
    for (size_t offset = 0; offset < PAGES_BYTES; offset += SEGMENT_BYTES) {
        CUmemGenericAllocationHandle handle;
        MUST(driver_calls.create(&handle, SEGMENT_BYTES, properties, 0));
        MUST(driver_map_at((CUdeviceptr)address + offset, handle, SEGMENT_BYTES, 0));
        MUST(driver_calls.release(handle));
    }
}

static char *new_pages(void) {
    CUdeviceptr address;
    MUST(cudaSetDevice(0));
    const CUmemAllocationProp properties = shareable_properties();
    MUST(driver_calls.reserve(&address, PAGES_BYTES, 0, 0, 0));
    fill_pages((char *)address, &properties);
    return (char *)address;
}

/* The old memory is kept, so that whatever still points to it finds the old contents. */
static void replace_pages(char *address, CUmemAllocationProp properties) {
    for (size_t offset = 0; offset < PAGES_BYTES; offset += SEGMENT_BYTES) {
        MUST(driver_calls.retain(&(CUmemGenericAllocationHandle){0}, address + offset));
        MUST(driver_calls.unmap((CUdeviceptr)address + offset, SEGMENT_BYTES));
    }
    fill_pages(address, &properties);
}

static bool graph_follows(CUmemAllocationProp (*new_properties)(void)) {
    char *source = new_pages(), *target = new_pages();
    cudaStream_t stream = new_stream();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    MUST(kernel_fill(source, PAGES_BYTES, 0, PATTERN, stream));
    MUST(cudaMemcpyAsync(target, source, PAGES_BYTES, cudaMemcpyDeviceToDevice, stream));
    MUST(cudaMemsetAsync(source, 1, PAGES_BYTES, stream));
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiate(&executable, graph, 0));
    MUST(cudaGraphLaunch(executable, stream));
    MUST(cudaDeviceSynchronize());
    replace_pages(source, new_properties());
    replace_pages(target, new_properties());
    return !observe_code("the replay", cudaGraphLaunch(executable, stream)) &&
           !observe_code("waiting for it", cudaDeviceSynchronize()) &&
           block_holds(target, PAGES_BYTES, PATTERN) &&
           block_holds(source, PAGES_BYTES, 0x01010101);
}

static void remap_graph(void) {
    conclude(graph_follows(shareable_properties));
}

static CUmemAllocationProp host_properties(void) {
#if CUDA_VERSION >= 12020
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}};
#else
    skip("the toolkit is too old");
#endif
}

static void remap_to_host(void) {
    skip_on_simulator("it has no virtual memory on the host");
    conclude(graph_follows(host_properties));
}

static void copy_rows_across_pages(void) {
    char *source = new_pages(), *target = new_pages();
    MUST(kernel_fill(source, PAGES_BYTES, 0, PATTERN, NULL));
    bool agrees = true;
    for (size_t half = 0; half < ROW_BYTES; half += ROW_BYTES / 2)
        agrees &=
            !observe_code("the copy", cudaMemcpy2DAsync(target + half, ROW_BYTES, source, ROW_BYTES,
                                                        ROW_BYTES / 2, PAGES_BYTES / ROW_BYTES,
                                                        cudaMemcpyDeviceToDevice, NULL));
    conclude(agrees && block_holds(target, PAGES_BYTES, PATTERN));
}

static CUfunction load_kernel(const char *ptx, const char *name) {
    CUlibrary library;
    CUkernel kernel;
    CUfunction function;
    MUST(load_driver()->library_load(&library, ptx, NULL, NULL, 0, NULL, NULL, 0));
    MUST(driver_calls.library_kernel(&kernel, library, name));
    MUST(driver_calls.kernel_function(&function, kernel));
    return function;
}

/* The kernel "fetch" reads the pages' first word through an object that was made for them. */
static bool fetch_follows(const char *ptx, void *object, char *pages) {
    CUfunction fetch = load_kernel(ptx, "fetch");
    uint32_t *word;
    MUST(kernel_word_new(&word));
    bool agrees = true;
    for (uint32_t pattern = 1; pattern <= 2; pattern++) {
        MUST(kernel_fill(pages, PAGES_BYTES, 0, pattern, NULL));
        MUST(driver_calls.launch(fetch, 1, 1, 1, 1, 1, 1, 0, NULL,
                                 (void *[]){object, (void *)&word}, NULL));
        MUST(cudaDeviceSynchronize());
        agrees &= kernel_word_read(word) == pattern;
        replace_pages(pages, shareable_properties());
    }
    return agrees;
}

static const char fetch_ptx[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry fetch(.param .u64 p_texture, .param .u64 p_word) {\n"
    "    .reg .b64 texture, word;\n"
    "    .reg .b32 at, x, y, z, w;\n"
    "    ld.param.u64 texture, [p_texture];\n"
    "    ld.param.u64 word, [p_word];\n"
    "    mov.u32 at, 0;\n"
    "    tex.1d.v4.u32.s32 {x, y, z, w}, [texture, {at}];\n"
    "    st.u32 [word], x;\n"
    "    ret;\n"
    "}\n";

static void remap_texture(void) {
    skip_on_simulator("it has no textures");
    char *pages = new_pages();
    PFN_cuTexObjectCreate_v5000 create;
    find_driver_call("cuTexObjectCreate", (void *)&create);
    const CUDA_RESOURCE_DESC resource = {
        .resType = CU_RESOURCE_TYPE_LINEAR,
        .res.linear = {(CUdeviceptr)pages, CU_AD_FORMAT_UNSIGNED_INT32, 1, PAGES_BYTES}};
    CUtexObject texture;
    MUST(create(&texture, &resource, &(CUDA_TEXTURE_DESC){.flags = CU_TRSF_READ_AS_INTEGER}, NULL));
    conclude(fetch_follows(fetch_ptx, &texture, pages));
}

static const char tensor_fetch_ptx[] =
    ".version 8.0\n"
    ".target sm_90\n"
    ".address_size 64\n"
    ".visible .entry fetch(.param .align 64 .b8 p_map[128], .param .u64 p_word) {\n"
    "    .shared .align 128 .b8 tile[128];\n"
    "    .shared .align 8 .b64 barrier;\n"
    "    .reg .b64 map, word, phase;\n"
    "    .reg .b32 at, x;\n"
    "    .reg .pred done;\n"
    "    mov.b64 map, p_map;\n"
    "    cvta.param.u64 map, map;\n"
    "    ld.param.u64 word, [p_word];\n"
    "    mov.u32 at, 0;\n"
    "    mbarrier.init.shared.b64 [barrier], 1;\n"
    "    fence.proxy.async;\n"
    "    mbarrier.arrive.expect_tx.shared.b64 phase, [barrier], 16;\n"
    "    cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes\n"
    "        [tile], [map, {at}], [barrier];\n"
    "WAIT:\n"
    "    mbarrier.try_wait.shared.b64 done, [barrier], phase;\n"
    "    @!done bra WAIT;\n"
    "    ld.shared.u32 x, [tile];\n"
    "    st.u32 [word], x;\n"
    "    ret;\n"
    "}\n";

static void remap_tensor_map(void) {
    skip_on_simulator("it has no tensor maps");
    char *pages = new_pages();
    int major;
    MUST(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    if (major < 9)
        skip("tensor maps need compute capability 9");
    PFN_cuTensorMapEncodeTiled_v12000 encode;
    find_driver_call("cuTensorMapEncodeTiled", (void *)&encode);
    CUtensorMap map;
    MUST(encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 1, pages, &(cuuint64_t){PAGES_BYTES / 4},
                &(cuuint64_t){0}, &(cuuint32_t){4}, &(cuuint32_t){1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    conclude(fetch_follows(tensor_fetch_ptx, &map, pages));
}

static void remap_spares_copies(void) {
    char *moved = new_pages(), *other = new_pages();
    void *pinned;
    MUST(cudaMallocHost(&pinned, PAGES_BYTES));
    cudaStream_t stream = new_stream();
    uint32_t *gate = hold_stream(stream, KERNEL_MS_MAX);
    MUST(cudaMemcpyAsync(pinned, other, PAGES_BYTES, cudaMemcpyDeviceToHost, stream));
    replace_pages(moved, shareable_properties());
    conclude(kernel_gate_open(gate));
}

/* ---- Copies ---- */

static size_t copy_bytes(void) {
    return cudasim() ? SEGMENT_BYTES : (size_t)256 << 20;
}

static void observe_rate(const char *what, size_t bytes, double started_us) {
    if (!cudasim())
        observe("%s: %.1f GB/s", what, (double)bytes / (now_us() - started_us) / 1e3);
}

static char *new_host_memory(const char *what, int advice, int descriptor) {
    const double started_us = now_us();
    char *memory = mmap(NULL, copy_bytes(), PROT_READ | PROT_WRITE,
                        descriptor < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, descriptor, 0);
    MUST(memory == MAP_FAILED);
    madvise(memory, copy_bytes(), advice);
    memset(memory, 1, copy_bytes());
    if (what) {
        MUST(cudaHostRegister(memory, copy_bytes(), cudaHostRegisterPortable));
        observe_rate(what, copy_bytes(), started_us);
    }
    return memory;
}

static void time_copies(const char *what, void *to, const void *from) {
    cudaStream_t stream = new_stream();
    const double started_us = now_us();
    for (int i = 0; i < COPY_ROUNDS; i++)
        MUST(cudaMemcpyAsync(to, from, copy_bytes(), cudaMemcpyDefault, stream));
    MUST(cudaStreamSynchronize(stream));
    observe_rate(what, COPY_ROUNDS * copy_bytes(), started_us);
}

static void *new_device_memory(void) {
    MUST(cudaSetDevice(0));
    return map_vmm(new_vmm(copy_bytes()), copy_bytes());
}

static void copy_in_beside(int fd) {
    void *device = new_device_memory();
    char *pinned = new_host_memory("pinning small pages", MADV_NOHUGEPAGE, -1);
    peer_signal(fd);
    peer_await(fd);
    time_copies("in, while another process copies out", device, pinned);
}

static void copy_rates(void) {
    const struct peer waker = peer_start(copy_in_beside);
    peer_await(waker.fd);
    void *device = new_device_memory();
    const int descriptor = memfd_create("copy", MFD_CLOEXEC);
    MUST(descriptor < 0 || ftruncate(descriptor, (off_t)copy_bytes()) < 0);
    char *pinned = new_host_memory("pinning huge pages", MADV_HUGEPAGE, -1),
         *shared = new_host_memory("pinning a memfd", MADV_HUGEPAGE, descriptor),
         *pageable = new_host_memory(NULL, MADV_HUGEPAGE, -1);
    time_copies("out", pinned, device);
    time_copies("in", device, pinned);
    time_copies("out, to a memfd", shared, device);
    time_copies("in, from a memfd", device, shared);
    time_copies("out, to pageable memory", pageable, device);
    time_copies("in, from pageable memory", device, pageable);
    peer_signal(waker.fd);
    time_copies("out, while another process copies in", pinned, device);
    MUST(peer_join(waker));
    skip_on_simulator("simulated times mean nothing");
    conclude(true);
}

/* ---- Digests ---- */

static void digest_kernel(void) {
    const size_t size = copy_bytes();
    uint64_t chunks = size / DIGEST_CHUNK_BYTES, *words = malloc(size);
    void *device = new_device_memory();
    struct digest *digests;
    struct digest_key key = {digest_mix(1), digest_mix(2)};
    MUST(!words || cudaMallocHost((void **)&digests, chunks * sizeof *digests));
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = digest_mix(i);
    MUST(cudaMemcpy(device, words, size, cudaMemcpyHostToDevice));
    CUfunction kernel = load_kernel(digest_ptx, DIGEST_KERNEL);
    MUST(cudaDeviceSynchronize());
    const double started_us = now_us();
    for (int i = 0; i < COPY_ROUNDS; i++)
        MUST(driver_calls.launch(
            kernel, (unsigned)chunks, 1, 1, DIGEST_THREADS, 1, 1, 0, NULL,
            (void *[]){(void *)&device, (void *)&digests, &chunks, &key.first, &key.second}, NULL));
    MUST(cudaDeviceSynchronize());
    observe_rate("digests", COPY_ROUNDS * size, started_us);
    bool agrees = true;
    for (size_t i = 0; i < chunks; i++) {
        const struct digest own =
            digest_of_chunk(words + i * DIGEST_CHUNK_BYTES / sizeof *words, i, key);
        agrees &= memcmp(&own, &digests[i], offsetof(struct digest, unused)) == 0;
    }
    free(words);
    conclude(agrees);
}

const struct probe sleep_probes[] = {
    {"remap-graph", "a graph's kernels, copies and fills use new memory at old addresses", true,
     remap_graph},
    {"remap-texture", "so does a texture object", true, remap_texture},
    {"remap-tensor-map", "and a tensor map", true, remap_tensor_map},
    {"remap-to-host", "a graph also runs on host memory that is mapped there", false,
     remap_to_host},
    {"remap-spares-copies", "unmapping and mapping wait for no other copy", false,
     remap_spares_copies},
    {"rows-across-pages", "a 2D copy may span pages", true, copy_rows_across_pages},
    {"digest-kernel", "the digest kernel agrees with the CPU", false, digest_kernel},
    {"copy-rates", "pinned copies are fast both ways at once, and pinning is slow", false,
     copy_rates},
    {0},
};
