/* Probes of what communication libraries do with a pointer: export it, copy it to a peer GPU, and
 * reduce it with NCCL. */
#include "tests/gpu/probe.h"

#include <string.h>

enum origin { ORIGIN_OWN, ORIGIN_IPC, ORIGIN_VMM };
enum { PATTERN = 0x01020304, RANKS_MAX = 2 };

/* Peers inherit these. */
static enum origin origin;
static int device, rank_count;

static void export_segment(int fd) {
    MUST(cudaSetDevice(device));
    if (origin == ORIGIN_IPC)
        send_segment(fd, SEGMENT_BYTES);
    else
        send_vmm(fd, SEGMENT_BYTES);
    peer_await(fd);
}

/* It must be the process's first use of CUDA. */
static void *obtain_segment(enum origin wanted) {
    origin = wanted;
    const int fd = origin == ORIGIN_OWN ? -1 : peer_start(export_segment).fd;
    void *segment;
    MUST(cudaSetDevice(device));
    if (origin != ORIGIN_OWN)
        return origin == ORIGIN_IPC ? receive_segment(fd) : receive_vmm(fd, SEGMENT_BYTES);
    MUST(cudaMalloc(&segment, SEGMENT_BYTES));
    return segment;
}

static void send_device_count(int fd) {
    int count;
    MUST(cudaGetDeviceCount(&count));
    PEER_SEND(fd, count);
}

/* Asks a peer, so that this process can still start others. */
static int count_devices(void) {
    const struct peer peer = peer_start(send_device_count);
    int count;
    PEER_RECEIVE(peer.fd, count);
    peer_join(peer);
    return count;
}

static bool exports_by_ipc(void *segment) {
    cudaIpcMemHandle_t handle;
    return !observe_code("cudaIpcGetMemHandle", cudaIpcGetMemHandle(&handle, segment));
}

static bool exports_by_vmm(void *segment) {
    PFN_cuMemRetainAllocationHandle_v11000 retain;
    CUmemGenericAllocationHandle handle;
    int descriptor;
    find_driver_call("cuMemRetainAllocationHandle", (void *)&retain);
    CUresult result = retain(&handle, segment);
    observe("cuMemRetainAllocationHandle gave %d", result);
    if (result)
        return false;
    result = load_driver()->export_handle(&descriptor, handle,
                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    observe("cuMemExportToShareableHandle gave %d", result);
    return !result;
}

static void reexport(enum origin wanted) {
    void *segment = obtain_segment(wanted);
    const bool by_ipc = exports_by_ipc(segment), by_vmm = exports_by_vmm(segment);
    conclude(!by_ipc && !by_vmm);
}

static void reexport_ipc(void) {
    reexport(ORIGIN_IPC);
}

static void reexport_vmm(void) {
    reexport(ORIGIN_VMM);
}

static void copy_to_peer(enum origin wanted) {
    if (count_devices() < 2)
        skip("there is only one GPU");
    void *segment = obtain_segment(wanted), *copy;
    int is_reachable;
    MUST(kernel_fill(segment, SEGMENT_BYTES, 0, PATTERN, NULL));
    MUST(cudaDeviceSynchronize());
    MUST(cudaDeviceCanAccessPeer(&is_reachable, 1, 0));
    MUST(cudaSetDevice(1));
    MUST(cudaMalloc(&copy, SEGMENT_BYTES));
    bool works =
        !observe_code("cudaMemcpyPeer", cudaMemcpyPeer(copy, 1, segment, 0, SEGMENT_BYTES)) &&
        block_holds(copy, SEGMENT_BYTES, PATTERN);
    observe("the copy is %s; the GPUs are %speers", works ? "right" : "wrong",
            is_reachable ? "" : "not ");
    if (wanted == ORIGIN_VMM && is_reachable) {
        const CUresult result = driver_set_access((CUdeviceptr)segment, SEGMENT_BYTES, 1,
                                                  CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        observe("cuMemSetAccess for the peer gave %d", result);
        works &= !result && block_holds(segment, SEGMENT_BYTES, PATTERN);
    }
    conclude(works);
}

static void peer_copy_ipc(void) {
    copy_to_peer(ORIGIN_IPC);
}

static void peer_copy_vmm(void) {
    copy_to_peer(ORIGIN_VMM);
}

/* The little of NCCL's interface that is used here, so that the build does not need it. */
enum { NCCL_UINT32 = 3, NCCL_SUM = 0 };
struct nccl_id {
    char bytes[128];
};
static struct {
    int (*get_version)(int *version);
    int (*get_id)(struct nccl_id *id);
    int (*join)(void **communicator, int rank_count, struct nccl_id id, int rank);
    int (*register_buffer)(void *communicator, void *buffer, size_t size, void **registration);
    int (*all_reduce)(const void *from, void *to, size_t count, int type, int operation,
                      void *communicator, cudaStream_t stream);
} nccl;

static void find_in(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    if (!address)
        skip("this NCCL is older than 2.19");
    memcpy(function, (const void *)&address, sizeof address);
}

static void load_nccl(void) {
    const char *path = getenv("PROBE_NCCL");
    void *library = dlopen(path ? path : "libnccl.so.2", RTLD_NOW);
    if (!library)
        skip("NCCL did not load; set PROBE_NCCL to the path of libnccl.so.2");
    find_in(library, "ncclGetVersion", (void *)&nccl.get_version);
    find_in(library, "ncclGetUniqueId", (void *)&nccl.get_id);
    find_in(library, "ncclCommInitRank", (void *)&nccl.join);
    find_in(library, "ncclCommRegister", (void *)&nccl.register_buffer);
    find_in(library, "ncclAllReduce", (void *)&nccl.all_reduce);
}

/* The first rank makes the id, and their parent hands it to all. */
static void *join_ranks(int fd) {
    struct nccl_id id;
    void *communicator;
    int version;
    load_nccl();
    if (device == 0) {
        MUST(nccl.get_version(&version));
        observe("NCCL %d, ranks: %d", version, rank_count);
        MUST(nccl.get_id(&id));
        PEER_SEND(fd, id);
    }
    PEER_RECEIVE(fd, id);
    MUST(nccl.join(&communicator, rank_count, id, device));
    return communicator;
}

/* Sums the first half of the segment into the second. */
static void run_rank(int fd) {
    const size_t half = SEGMENT_BYTES / 2;
    char *segment = obtain_segment(origin);
    void *communicator = join_ranks(fd), *registration;
    cudaStream_t stream = new_stream();
    MUST(kernel_fill(segment, half, 0, PATTERN, stream));
    MUST(kernel_fill(segment + half, half, 0, 0, stream));
    const int registered =
        nccl.register_buffer(communicator, segment, SEGMENT_BYTES, &registration);
    const int reduced = nccl.all_reduce(segment, segment + half, half / sizeof(uint32_t),
                                        NCCL_UINT32, NCCL_SUM, communicator, stream);
    const bool works = !reduced && !cudaStreamSynchronize(stream) &&
                       block_holds(segment + half, half, PATTERN * (uint32_t)rank_count);
    observe("rank %d: ncclCommRegister gave %d, ncclAllReduce %d, and the sum is %s", device,
            registered, reduced, works ? "right" : "wrong");
    PEER_SEND(fd, works);
    peer_await(fd);
}

static void reduce(enum origin wanted) {
    skip_on_simulator("NCCL needs a real GPU");
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    origin = wanted;
    rank_count = count_devices() < RANKS_MAX ? 1 : RANKS_MAX;
    if (rank_count == 1)
        observe("with one GPU there is one rank, which exports nothing");
    struct peer ranks[RANKS_MAX] = {0};
    for (device = 0; device < rank_count; device++)
        ranks[device] = peer_start(run_rank);
    struct nccl_id id;
    PEER_RECEIVE(ranks[0].fd, id);
    for (int rank = 0; rank < rank_count; rank++)
        PEER_SEND(ranks[rank].fd, id);
    bool all_work = true, works;
    for (int rank = 0; rank < rank_count; rank++) {
        PEER_RECEIVE(ranks[rank].fd, works);
        all_work &= works;
    }
    conclude(all_work);
}

static void nccl_own(void) {
    reduce(ORIGIN_OWN);
}

static void nccl_ipc(void) {
    reduce(ORIGIN_IPC);
}

static void nccl_vmm(void) {
    reduce(ORIGIN_VMM);
}

const struct probe library_probes[] = {
    {"reexport-ipc", "imported IPC memory cannot be exported again", false, reexport_ipc},
    {"reexport-vmm", "nor can imported VMM memory", false, reexport_vmm},
    {"peer-copy-ipc", "imported IPC memory copies to another GPU", false, peer_copy_ipc},
    {"peer-copy-vmm", "imported VMM memory does too, and maps on a peer", false, peer_copy_vmm},
    {"nccl-own", "NCCL reduces memory from cudaMalloc", false, nccl_own},
    {"nccl-ipc", "NCCL reduces imported IPC memory", false, nccl_ipc},
    {"nccl-vmm", "NCCL reduces imported VMM memory", false, nccl_vmm},
    {0},
};
