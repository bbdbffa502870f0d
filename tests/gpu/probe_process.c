/* Probes of what a dying or faulting process leaves behind. */
#include "tests/gpu/probe.h"

#include <signal.h>
#include <stdio.h>

enum { WATCH_US = 300000, CHILD_LIFE_S = 2 };

static uint32_t *pulse;
static bool leaves_child;

static void pulse_until_killed(int fd) {
    void *on_device;
    if (is_under_mps())
        skip("killing a client with work in flight is not safe under MPS");
    MUST(cudaHostRegister(pulse, (size_t)getpagesize(), cudaHostRegisterMapped));
    MUST(cudaHostGetDevicePointer(&on_device, pulse, 0));
    MUST(kernel_pulse(on_device, KERNEL_MS_MAX, NULL));
    /* The child keeps the driver's files open, but must not hide the socket's end. */
    if (leaves_child && fork() == 0) {
        close(fd);
        sleep(CHILD_LIFE_S);
        _exit(EXIT_SUCCESS);
    }
    peer_signal(fd);
    peer_await(fd);
}

static bool writes_after_death(void) {
    pulse = new_shared_page();
    const struct peer victim = peer_start(pulse_until_killed);
    peer_await(victim.fd);
    while (kernel_word_read(pulse) == 0)
        usleep(1000);
    kill(victim.pid, SIGKILL);
    char byte;
    MUST(read(victim.fd, &byte, 1));
    const uint32_t at_eof = kernel_word_read(pulse);
    const double eof_us = now_us();
    peer_kill(victim); /* It returns at the moment when a pidfd turns readable. */
    const uint32_t at_death = kernel_word_read(pulse);
    observe_time("from EOF to death", now_us() - eof_us);
    usleep(WATCH_US);
    const uint32_t later = kernel_word_read(pulse) - at_death;
    observe("writes between EOF and death: %u; after death: %u", at_death - at_eof, later);
    return later > 0;
}

static void killed_kernel(void) {
    conclude(!writes_after_death());
}

static void killed_kernel_child(void) {
    leaves_child = true;
    writes_after_death();
    conclude(true);
}

static void fault_before_record(int fd) {
    receive_segment(fd);
    cudaEvent_t event = receive_event(fd);
    /* The simulator faults at the launch, and would print its complaint into the report. */
    if (cudasim())
        MUST(!freopen("/dev/null", "w", stderr));
    uint32_t *gate = hold_stream(NULL, KERNEL_MS_MAX);
    if (!cudasim())
        MUST(kernel_fill(NULL, 256, 0, 0, NULL));
    MUST(cudaEventRecord(event, NULL));
    if (cudasim())
        MUST(kernel_fill(NULL, 256, 0, 0, NULL));
    kernel_gate_open(gate);
    MUST(!observe_code("the importer", cudaDeviceSynchronize()));
    peer_signal(fd);
    peer_await(fd);
}

/* Returns what the exporter reads from the event that was pending at the fault. */
static cudaError_t witness_fault(void **segment) {
    const struct peer importer = peer_start(fault_before_record);
    if (is_under_mps())
        skip("under MPS a fault would reach every client of the GPU");
    *segment = send_segment(importer.fd, SEGMENT_BYTES);
    cudaEvent_t event = send_event(importer.fd);
    peer_await(importer.fd);
    usleep(WATCH_US);
    return observe_code("its event, in the exporter", cudaEventQuery(event));
}

static void importer_fault(void) {
    void *segment;
    witness_fault(&segment);
    conclude(segment_works(segment));
}

static void faulted_event(void) {
    void *segment;
    conclude(witness_fault(&segment) == cudaErrorNotReady);
}

const struct probe process_probes[] = {
    {"killed-kernel", "a killed process's kernel stops before its death shows", false,
     killed_kernel},
    {"killed-kernel-child", "it may run on while a forked child lives", false, killed_kernel_child},
    {"importer-fault", "an importer's fault leaves the exporter unharmed", true, importer_fault},
    {"faulted-event", "an event queued behind a fault never completes", false, faulted_event},
    {0},
};
