/* A probe of gpucached's place beside MPS: outside the server, exporting to its clients. */
#include "tests/gpu/probe.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

static char folder[] = "/tmp/probe-mps-XXXXXX";
static const char *command;

static void become_shell(int fd) {
    (void)fd;
    MUST(execl("/bin/sh", "sh", "-c", command, (char *)NULL));
}

static bool shell(const char *text) {
    command = text;
    return peer_join(peer_start(become_shell)) == 0;
}

/* Outlives the probe, however that ends, in order to stop the server. */
static void keep_server(int fd) {
    char byte;
    prctl(PR_SET_PDEATHSIG, 0);
    signal(SIGPIPE, SIG_IGN);
    const bool started = shell("nvidia-cuda-mps-control -d >/dev/null 2>&1");
    if (write(fd, &started, sizeof started) > 0)
        TEMP_FAILURE_RETRY(read(fd, &byte, 1));
    if (started)
        shell("echo quit -t 5 | nvidia-cuda-mps-control >/dev/null 2>&1");
    remove_folder(folder);
}

static void start_private_server(void) {
    const char *wanted = getenv("PROBE_MPS");
    if (!wanted || strcmp(wanted, "1") != 0)
        skip("set PROBE_MPS=1 to let it start an MPS server of its own");
    MUST(!mkdtemp(folder));
    setenv("CUDA_MPS_PIPE_DIRECTORY", folder, 1);
    setenv("CUDA_MPS_LOG_DIRECTORY", folder, 1);
    bool started;
    peer_receive(peer_start(keep_server).fd, &started, sizeof started);
    if (!started)
        skip("nvidia-cuda-mps-control is not in PATH, or did not start");
}

static void export_from_outside(int fd) {
    setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null/no-mps", 1);
    if (observe_code("the exporter's context", cudaSetDevice(0)))
        conclude(false);
    observe("the exporter is %s MPS client", is_mps_client() ? "an" : "no");
    if (is_mps_client())
        conclude(false);
    send_segment(fd, SEGMENT_BYTES);
    send_vmm(fd, SEGMENT_BYTES);
    cudaEvent_t event = send_event(fd);
    peer_await(fd);
    observe_code("the exporter's query", cudaEventQuery(event));
    peer_signal(fd);
    peer_await(fd);
}

static void mps_outsider(void) {
    if (cudasim()) {
        setenv("CUDASIM_MPS", "1", 1);
        unsetenv("CUDA_MPS_PIPE_DIRECTORY");
    } else {
        start_private_server();
    }
    const struct peer exporter = peer_start(export_from_outside);
    need_context();
    if (!is_mps_client())
        skip("this process did not become an MPS client, or its runtime cannot tell");

    cudaIpcMemHandle_t handle;
    void *segment;
    PEER_RECEIVE(exporter.fd, handle);
    const bool ipc_works =
        !observe_code("open", open_segment(handle, &segment)) && segment_works(segment);
    const bool vmm_works = segment_works(receive_vmm(exporter.fd, SEGMENT_BYTES));
    observe("in an MPS client, IPC memory %s and VMM memory %s", ipc_works ? "works" : "fails",
            vmm_works ? "works" : "fails");
    const bool event_works =
        !observe_code("record", cudaEventRecord(receive_event(exporter.fd), NULL)) &&
        !cudaDeviceSynchronize();
    peer_signal(exporter.fd);
    peer_await(exporter.fd);
    conclude(ipc_works && vmm_works && event_works);
}

const struct probe mps_probes[] = {
    {"mps-outsider", "a process can stay out of MPS, and export to its clients", false,
     mps_outsider},
    {0},
};
