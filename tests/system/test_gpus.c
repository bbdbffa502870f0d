/* Finding the GPUs: a driver that comes late, MIG on some, shared memory, and gpucachectl probe. */
#include <sys/stat.h>
#include <unistd.h>

#include "common/procfs.h"
#include "daemon/backend/inventory.h"
#include "tests/system/manager.h"
#include "tests/system/scenario.h"

#define NOT_READY "cudasim/not-ready"

static bool log_has(const char *text) {
    return strstr(sandbox_read(SANDBOX_DAEMON_LOG), text);
}

static void hold_driver_back(void) {
    mkdir("cudasim", 0777);
    sandbox_write(NOT_READY, "");
}

static pid_t start_waiting(void) {
    hold_driver_back();
    const pid_t pid = sandbox_daemon_spawn((const char *const[]){"cuda.limit.client=16MiB", NULL},
                                           SANDBOX_DAEMON_LOG);
    AWAIT(log_has("is waiting for the NVIDIA driver"));
    return pid;
}

static void stop(pid_t daemon) {
    cast_exit();
    kill(daemon, SIGTERM);
    CHECK_EQ(sandbox_wait(daemon), 0);
    CHECK_EQ(access(SANDBOX_SOCKET, F_OK), -1);
}

static void nobody_is_served_until_the_driver_is_ready(void) {
    manager_start();
    const pid_t daemon = start_waiting();
    CHECK_EQ(CTL_AS(AS(0), "stats"), 3);
    CHECK_HAS(sandbox_read(CTL_ERR), "is waiting for the NVIDIA driver (CUDA does not start");
    CHECK_EQ(CTL_AS(AS(0), "run", "--reserve=2MiB", "--", "true"), 3);
    CHECK_EQ(CTL_AS(AS(0), "probe"), 3);
    AWAIT(strstr(manager_notices(), "STATUS=Waiting for the NVIDIA driver"));
    CU_ASSERT(!strstr(manager_notices(), "READY=1"));
    unlink(NOT_READY);
    AWAIT(strstr(manager_notices(), "READY=1"));
    CHECK_EQ(all_books()->pid, daemon);
    CHECK_EQ(ASK(actor_start("daemon=auto"), "alloc 0 128"), -EDQUOT);
    stop(daemon);
}

static void a_waiting_daemon_keeps_its_socket_and_stops_cleanly(void) {
    const pid_t daemon = start_waiting();
    CHECK_EQ(sandbox_wait(sandbox_daemon_spawn((const char *const[]){NULL}, "rival")), 1);
    CHECK_HAS(sandbox_read("rival"), "another daemon is already serving");
    stop(daemon);
}

static void it_may_serve_the_host_meanwhile(void) {
    hold_driver_back();
    DAEMON("wait_for_driver=off");
    CHECK_EQ(all_books()->n_memories, 1);
    sandbox_write("in", "kept");
    CHECK_EQ(CTL_AS(AS(0), "put", "--memory=host", "file", "in"), 0);
    unlink(NOT_READY);
    AWAIT(log_has("serving cuda:0"));
    DO(actor_start(""), "alloc 0 8");
    CHECK_EQ(CTL_AS(AS(0), "get", "file"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "kept");
}

static void with_all_gpus_hidden_it_does_not_wait(void) {
    hold_driver_back();
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    DAEMON(NULL);
    CHECK_EQ(all_books()->n_memories, 1);
    CHECK_EQ(CTL_AS(AS(0), "probe"), 3);
    CHECK_HAS(sandbox_read(CTL_ERR), "the daemon serves no GPU: CUDA does not start");
    CHECK_EQ(CTL_AS(AS(0), "probe", "--memory=host"), 0);
}

static void add_pci_device(const char *slot, const char *vendor, const char *class,
                           const char *driver) {
    REQUIRE(mkdir(slot, 0700) == 0);
    sandbox_write(text_of("%s/vendor", slot), vendor);
    sandbox_write(text_of("%s/class", slot), class);
    REQUIRE(!driver || symlink(driver, text_of("%s/driver", slot)) == 0);
}

static void only_a_gpu_that_no_other_driver_has_counts(void) {
    CU_ASSERT(!inventory_has_gpu("missing"));
    add_pci_device("other-vendor", "0x1a03\n", "0x030000\n", NULL);
    add_pci_device("sound", "0x10de\n", "0x040300\n", NULL);
    add_pci_device("guests", "0x10de\n", "0x030200\n", "../../drivers/vfio-pci");
    CU_ASSERT(!inventory_has_gpu("."));
    add_pci_device("gpu", "0x10de\n", "0x030200\n", NULL);
    CU_ASSERT(inventory_has_gpu("."));
    REQUIRE(symlink("../../drivers/nvidia", "gpu/driver") == 0);
    CU_ASSERT(inventory_has_gpu("."));
}

/* ---- Kinds of GPU ---- */

static void mix_mig_in(void) {
    setenv("CUDASIM_DEVICES", "256,512,64,64", 1);
    setenv("CUDASIM_MIG", "1", 1);
    setenv("CUDASIM_WHOLE", "2", 1);
}

static void check_whole_gpus_are_served(struct actor *a) {
    DO(a, "alloc 0 8");
    CHECK_EQ(all_books()->n_memories, 4);
    CHECK_EQ(books_of("cuda:0")->leased, 0);
    CU_ASSERT(books_of("cuda:1")->leased >= 8 * MIB);
    CHECK_HAS(all_books()->no_gpu_reason, "GPU 2 of nvidia-smi is in MIG mode");
}

static void whole_gpus_are_served_beside_mig(void) {
    mix_mig_in();
    DAEMON(NULL);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    check_whole_gpus_are_served(actor_start(""));
}

static void a_spawned_daemon_serves_them_too(void) {
    mix_mig_in();
    daemons_adopt();
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    check_whole_gpus_are_served(actor_start("daemon=spawn"));
    const pid_t daemon = (pid_t)all_books()->pid;
    stop(daemon);
}

/* CUDA says that nothing is free, which is below any headroom. */
static void the_page_cache_does_not_fill_a_gpu_that_shares_the_hosts_memory(void) {
    setenv("CUDASIM_INTEGRATED", "1", 1);
    setenv("CUDASIM_DEVICES", "256", 1);
    DAEMON("cuda.headroom=16MiB", WARM);
    struct actor *a = actor_start("");
    DO(a, "alloc 0 40");
    DO(a, "free 0");
    DO(a, "trim");
    AWAIT(books()->cached == 40 * MIB);
    STAYS(books()->cached == 40 * MIB);
    CHECK_EQ(ASK(a, "available"), 100 * MIB);
    struct actor *alone = actor_spawn();
    DO(alone, "defaults daemon=off");
    DO(alone, "open cuda:0 daemon=off");
    CU_ASSERT(ASK(alone, "available") >= (long long)(100 * MIB));
}

static void what_is_free_of_it_is_the_hosts_figure(void) {
    const uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t available = procfs_shared_free(UINT64_MAX, 0);
    CU_ASSERT(available > 16 * MIB && available < ram);
    CHECK_EQ(procfs_shared_free(MIB, 0), MIB);
}

/* ---- The probe ---- */

static void the_probe_allocates_and_leaves_nothing(void) {
    DAEMON(NULL);
    CHECK_EQ(CTL_AS(AS(0), "probe"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "cuda:0: allocates");
    AWAIT(books()->driver_frees == 1 && books()->reserved == 0);
    DO(actor_start(""), "alloc 0 100");
    CHECK_EQ(CTL_AS(AS(0), "probe"), 0);
    CHECK_HAS(sandbox_read(CTL_OUT), "cuda:0: is full");
    CHECK_EQ(books()->refusals + books()->reclaims, 0);
    CHECK_EQ(CTL_AS(AS(0), "probe", "--memory=cuda:9"), 3);
}

static void the_probe_sees_a_daemon_that_cannot_export(void) {
    setenv("CUDASIM_FAIL", "cuMemExportToShareableHandle:1+:304", 1);
    DAEMON(NULL);
    CHECK_EQ(CTL_AS(AS(0), "stats"), 0);
    CHECK_EQ(CTL_AS(AS(0), "probe"), 1);
    CHECK_HAS(sandbox_read(CTL_ERR), "the daemon's driver failed on cuda:0");
}

static const struct scenario scenarios[] = {
    SCENARIO(nobody_is_served_until_the_driver_is_ready, SIMULATOR),
    SCENARIO(a_waiting_daemon_keeps_its_socket_and_stops_cleanly, SIMULATOR),
    SCENARIO(it_may_serve_the_host_meanwhile, SIMULATOR),
    SCENARIO(with_all_gpus_hidden_it_does_not_wait, SIMULATOR),
    SCENARIO(only_a_gpu_that_no_other_driver_has_counts, HOST),
    SCENARIO(whole_gpus_are_served_beside_mig, SIMULATOR),
    SCENARIO(a_spawned_daemon_serves_them_too, SIMULATOR),
    SCENARIO(the_page_cache_does_not_fill_a_gpu_that_shares_the_hosts_memory, SIMULATOR),
    SCENARIO(what_is_free_of_it_is_the_hosts_figure, HOST),
    SCENARIO(the_probe_allocates_and_leaves_nothing, GPU),
    SCENARIO(the_probe_sees_a_daemon_that_cannot_export, SIMULATOR),
};
SCENARIOS_MAIN(scenarios)
