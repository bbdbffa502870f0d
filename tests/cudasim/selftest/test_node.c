/* Many kinds of process on one node: contexts, exec, users, namespaces, MPS and MIG. */
#include "scenario.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#define SIZE (2 * MIB)
enum { PATTERN = 0x11223344, SECOND_USER = 60001, THIRD_USER = 60002 };

/* Reports the result of making a context, whenever it is asked to. */
static void try_context(int fd) {
    for (;;) {
        peer_await(fd);
        const cudaError_t error = cudaSetDevice(0);
        PEER_SEND(fd, error);
    }
}

static cudaError_t context_in(struct peer peer) {
    cudaError_t error;
    peer_signal(peer.fd);
    PEER_RECEIVE(peer.fd, error);
    return error;
}

SCENARIO(a_reset_ends_the_context_and_frees_an_exclusive_device, NULL) {
    setenv("CUDASIM_EXCLUSIVE", "1", 1);
    const struct peer rival = peer_start(try_context);
    OK(cudaDeviceReset());
    EXPECT(cudasim()->contexts(0), 0);
    new_block(MIB);
    EXPECT(cudasim()->has_context(0, getpid()) && !cudasim()->has_context(1, getpid()), true);
    EXPECT(context_in(rival), cudaErrorDevicesUnavailable);
    OK(cudaDeviceReset());
    EXPECT(cudasim()->contexts(0) + cudasim()->bytes_in_use(0), 0);
    OK(context_in(rival));
    EXPECT(cudasim()->has_context(0, rival.pid) && !cudasim()->has_context(0, getpid()), true);
    const CUmemAllocationProp properties = shareable(0);
    CUmemGenericAllocationHandle handle;
    EXPECT(driver_get()->create(&handle, SIZE, &properties, 0), cudaErrorDevicesUnavailable);
    peer_kill(rival);
    EXPECT(cudasim()->contexts(0), 0);
    new_block(MIB);
    EXPECT(cudasim()->contexts(0), 1);
}

SCENARIO(vmm_and_pool_memory_outlive_a_reset, NULL) {
    char *block = map_descriptor(new_descriptor(SIZE, PATTERN), SIZE);
    void *pooled;
    OK(cudaMallocAsync(&pooled, MIB, NULL));
    OK(cudaDeviceReset());
    EXPECT(mismatches(block, SIZE, PATTERN), 0);
    OK(cudaFree(pooled));
}

/* The shell knows nothing of CUDA, and inherits the descriptor that is made inheritable. */
static void use_cuda_and_exec(int fd) {
    new_block(8 * MIB);
    map_handle(new_handle(4 * MIB), 4 * MIB);
    new_descriptor(SIZE, PATTERN);
    fcntl(new_descriptor(SIZE, PATTERN), F_SETFD, 0);
    dup2(fd, STDIN_FILENO);
    dup2(fd, STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c", "echo; read -r line", (char *)NULL);
}

SCENARIO(an_exec_keeps_only_the_descriptors, NULL) {
    setenv("CUDASIM_EXCLUSIVE", "1", 1);
    const struct peer peer = peer_start(use_cuda_and_exec);
    peer_await(peer.fd);
    EXPECT(cudasim()->contexts(0), 0);
    EXPECT(cudasim()->bytes_in_use(0), SIZE);
    OK(cudaSetDevice(0));
    peer_kill(peer);
    EXPECT(cudasim()->bytes_in_use(0), 0);
}

struct offer {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
};

static void send_offer(int fd) {
    struct offer offer;
    OK(cudaIpcGetMemHandle(&offer.memory, new_block(SIZE)));
    OK(cudaIpcGetEventHandle(&offer.event, new_event(cudaEventInterprocess)));
    PEER_SEND(fd, offer);
    peer_send_descriptor(fd, new_descriptor(SIZE, PATTERN));
}

static void take_only_vmm(int fd) {
    struct offer offer;
    cudaEvent_t event;
    void *block;
    PEER_RECEIVE(fd, offer);
    EXPECT(cudaIpcOpenMemHandle(&block, offer.memory, cudaIpcMemLazyEnablePeerAccess),
           cudaErrorInvalidResourceHandle);
    EXPECT(cudaIpcOpenEventHandle(&event, offer.event), cudaErrorInvalidResourceHandle);
    EXPECT(mismatches(map_descriptor(peer_receive_descriptor(fd), SIZE), SIZE, PATTERN), 0);
}

static void take_as_third_user(int fd) {
    EXPECT(peer_become_user(THIRD_USER), true);
    take_only_vmm(fd);
}

static void take_as_pid_one(int fd) {
    EXPECT(peer_become_pid_one(), true);
    take_only_vmm(fd);
}

static void offer_across_users(void) {
    umask(077);
    setenv("CUDASIM_IPC_ACROSS", "0", 1);
    const struct peer taker = peer_start(take_as_third_user);
    EXPECT(peer_become_user(SECOND_USER), true);
    send_offer(taker.fd);
    EXPECT(peer_join(taker), 0);
}

static void offer_across_namespaces(void) {
    setenv("CUDASIM_IPC_ACROSS", "0", 1);
    const struct peer taker = peer_start(take_as_pid_one);
    send_offer(taker.fd);
    EXPECT(peer_join(taker), 0);
}

static void try_another_user(int fd) {
    const char *temporary = getenv("TMPDIR");
    (void)fd;
    _exit(!peer_become_user(SECOND_USER) || access(temporary ? temporary : "/tmp", X_OK) < 0);
}

static void try_another_namespace(int fd) {
    (void)fd;
    _exit(unshare(CLONE_NEWPID) < 0);
}

static void on_some_drivers_only_vmm_crosses_users(void) {
    if (peer_join(peer_start(try_another_user)) == 0)
        scenario_run(offer_across_users, NULL);
    else
        test_skip("it needs root, and a TMPDIR that other users can enter");
}

static void on_some_drivers_only_vmm_crosses_pid_namespaces(void) {
    if (peer_join(peer_start(try_another_namespace)) == 0)
        scenario_run(offer_across_namespaces, NULL);
    else
        test_skip("this process may not make a PID namespace");
}

static void try_context_without_mps(int fd) {
    setenv("CUDA_MPS_PIPE_DIRECTORY", "/nonexistent", 1);
    try_context(fd);
}

SCENARIO(mps_clients_share_an_exclusive_device, NULL) {
    setenv("CUDASIM_EXCLUSIVE", "1", 1);
    setenv("CUDASIM_MPS", "1", 1);
    unsetenv("CUDA_MPS_PIPE_DIRECTORY");
    const struct peer client = peer_start(try_context);
    const struct peer outsider = peer_start(try_context_without_mps);
    EXPECT(cudasim()->is_mps_client(getpid()), false);
    OK(cudaSetDevice(0));
    OK(context_in(client));
    EXPECT(context_in(outsider), cudaErrorDevicesUnavailable);
    EXPECT(cudasim()->is_mps_client(getpid()) && cudasim()->is_mps_client(client.pid), true);
    EXPECT(cudasim()->is_mps_client(outsider.pid), false);
    EXPECT(cudasim()->contexts(0), 2);
}

static void import_on_the_second_device(int fd) {
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    CUmemGenericAllocationHandle handle;
    EXPECT(import_descriptor(&handle, peer_receive_descriptor(fd)), CUDA_ERROR_INVALID_DEVICE);
}

SCENARIO(a_hidden_device_refuses_an_import, NULL) {
    const struct peer importer = peer_start(import_on_the_second_device);
    peer_send_descriptor(importer.fd, new_descriptor(SIZE, PATTERN));
    EXPECT(peer_join(importer), 0);
}

static void take_on_the_second_instance(int fd) {
    setenv("CUDA_VISIBLE_DEVICES", "MIG-c1", 1);
    CUmemGenericAllocationHandle handle;
    struct offer offer;
    void *block;
    PEER_RECEIVE(fd, offer);
    EXPECT(cudaIpcOpenMemHandle(&block, offer.memory, cudaIpcMemLazyEnablePeerAccess),
           cudaErrorInvalidValue);
    EXPECT(import_descriptor(&handle, peer_receive_descriptor(fd)), CUDA_ERROR_INVALID_DEVICE);
}

SCENARIO(mig_instances_share_a_parent_and_nothing_else, NULL) {
    setenv("CUDASIM_MIG", "1", 1);
    const struct peer taker = peer_start(take_on_the_second_instance);
    struct cudaDeviceProp properties[2];
    CUuuid instances[2];
    for (int device = 0; device < 2; device++) {
        OK(cudaGetDeviceProperties(&properties[device], device));
        OK(driver_get()->uuid(&instances[device], device));
        EXPECT(strstr(properties[device].name, "MIG") != NULL, true);
        EXPECT(memcmp(&instances[device], &properties[device].uuid, sizeof(CUuuid)) != 0, true);
    }
    EXPECT(memcmp(&properties[0].uuid, &properties[1].uuid, sizeof(CUuuid)), 0);
    EXPECT(memcmp(&instances[0], &instances[1], sizeof(CUuuid)) != 0, true);
    EXPECT(driver_set_access((CUdeviceptr)map_handle(new_handle(SIZE), SIZE), SIZE, 1,
                             CU_MEM_ACCESS_FLAGS_PROT_READ),
           CUDA_ERROR_INVALID_DEVICE);
    send_offer(taker.fd);
    EXPECT(peer_join(taker), 0);
}

static const struct test tests[] = {
    TEST(on_some_drivers_only_vmm_crosses_users),
    TEST(on_some_drivers_only_vmm_crosses_pid_namespaces),
    TEST(a_reset_ends_the_context_and_frees_an_exclusive_device),
    TEST(vmm_and_pool_memory_outlive_a_reset),
    TEST(an_exec_keeps_only_the_descriptors),
    TEST(mps_clients_share_an_exclusive_device),
    TEST(a_hidden_device_refuses_an_import),
    TEST(mig_instances_share_a_parent_and_nothing_else),
};
TESTS_MAIN("cudasim node", tests)
