/* Each memory: whether the daemon and this process agree about it, and a trial of each transport.
 */
#include <gpucache.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/doctor/doctor.h"
#include "client/ctl/gpu.h"

enum { TRIAL_BYTES = 64 << 10 };

struct trial {
    const Wire__Memory *served;
    const struct seen_gpu *gpu; /* or NULL */
    char name[16];              /* in this process */
};

static const struct transport {
    Wire__Transport bit;
    const char *name, *option, *fix;
} transports[] = {
    {WIRE__TRANSPORT__TRANSPORT_IPC, "ipc", "ipc",
     "set GPUCACHE_OPTIONS=transport=vmm, which transport=auto turns to only after a failure"},
    {WIRE__TRANSPORT__TRANSPORT_VMM, "vmm", "vmm",
     "set GPUCACHE_OPTIONS=transport=local, and read the daemon's log; after a driver's upgrade, "
     "restart the daemon"},
    {WIRE__TRANSPORT__TRANSPORT_MEMFD, "memfd", "auto",
     "set GPUCACHE_OPTIONS=transport=local, and check the limits on descriptors and on address "
     "space (ulimit -n, -v)"},
    {WIRE__TRANSPORT__TRANSPORT_LOCAL, "local", "local",
     "this process cannot allocate by itself either; see whether nvidia-smi works"},
};

/* ---- Trials, in a child ---- */

static int copy(const struct trial *trial, void *to, const void *from, struct error *error) {
    if (trial->gpu)
        return gpu_copy(to, from, TRIAL_BYTES, error);
    memcpy(to, from, TRIAL_BYTES);
    return 0;
}

static int write_and_read(const struct trial *trial, void *block, struct error *error) {
    static unsigned char written[TRIAL_BYTES], read[TRIAL_BYTES], serial;
    serial++;
    for (size_t i = 0; i < TRIAL_BYTES; i++)
        written[i] = (unsigned char)(i % 251 + serial);
    int r = copy(trial, block, written, error);
    if (r == 0)
        r = copy(trial, read, block, error);
    if (r == 0 && memcmp(read, written, TRIAL_BYTES) != 0)
        r = error_set(error, -EIO, "what was written does not read back");
    return r;
}

/* The library goes on to the local transport where memfd fails. */
static int check_arrival(const struct transport *transport, void *block, struct error *error) {
    if (transport->bit != WIRE__TRANSPORT__TRANSPORT_MEMFD)
        return 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    bool is_private = false;
    for (char line[256]; maps && fgets(line, sizeof line, maps);) {
        char *rest;
        const uintptr_t start = strtoull(line, &rest, 16);
        if (*rest == '-' && start <= (uintptr_t)block &&
            (uintptr_t)block < strtoull(rest + 1, &rest, 16))
            is_private = !strstr(rest, "/memfd:");
    }
    if (maps)
        fclose(maps);
    return is_private ? error_set(error, -EIO, "the daemon's memfd could not be used") : 0;
}

static int lease_and_use(const struct trial *trial, const struct transport *transport,
                         struct error *error) {
    char options[64];
    snprintf(options, sizeof options, "daemon=require,policy=exact,transport=%s",
             transport->option);
    gpucache_pool *pool = NULL;
    void *block = NULL;
    int r = gpucache_pool_open(&pool, trial->name, options);
    if (r == 0)
        r = gpucache_pool_alloc(pool, &block, TRIAL_BYTES, NULL);
    if (r < 0)
        error_set(error, r, "%s", library_error());
    else if ((r = check_arrival(transport, block, error)) == 0)
        r = write_and_read(trial, block, error);
    if (block && gpucache_pool_free(pool, block, NULL) < 0 && r == 0)
        r = error_set(error, -EIO, "%s", library_error());
    if (pool)
        gpucache_pool_close(pool);
    return r;
}

static void try_transport(struct examination *exam, const struct trial *trial,
                          const struct transport *transport) {
    char subject[32];
    snprintf(subject, sizeof subject, "%s by %s", trial->name, transport->name);
    if (!(trial->served->transports & transport->bit)) {
        if (trial->gpu && transport->bit != WIRE__TRANSPORT__TRANSPORT_MEMFD)
            skip(find(exam, "import", subject, "not offered: %s", trial->served->transport_note));
        return;
    }
    struct error why = {"leased, written and read back"};
    int r = trial->gpu ? gpu_select((int)(trial->gpu - exam->gpus), &why) : 0;
    if (r == 0)
        r = lease_and_use(trial, transport, &why);
    struct finding *finding = find(exam, "import", subject, "%s", why.text);
    if (status_of(r) == STATUS_OUT_OF_MEMORY)
        warn(finding, "there is no room for a trial; gpucachectl top shows who has the memory");
    else if (r < 0 && trial->gpu && trial->gpu->compute_mode == COMPUTE_EXCLUSIVE)
        fail(finding, STATUS_FAILED, "another process may have the GPU; nvidia-smi shows which");
    else if (r < 0)
        fail(finding, STATUS_FAILED, "%s", transport->fix);
}

static void try_transports(struct examination *exam, const void *trial) {
    unsetenv("GPUCACHE_OPTIONS");
    setenv("GPUCACHE_CLIENT_NAME", "gpucachectl doctor", 1);
    setenv("GPUCACHE_SOCKET", exam->socket, 1);
    for (size_t i = 0; i < LENGTH(transports); i++)
        try_transport(exam, trial, &transports[i]);
}

/* ---- GPUs ---- */

static bool is_same(const Wire__Memory *served, const struct seen_gpu *gpu) {
    return served->kind == WIRE__KIND__KIND_CUDA && served->uuid.len == sizeof gpu->uuid &&
           memcmp(served->uuid.data, gpu->uuid, sizeof gpu->uuid) == 0;
}

bool daemon_serves_gpus(const struct examination *exam) {
    for (size_t i = 0; exam->welcome && i < exam->welcome->n_memories; i++)
        if (exam->welcome->memories[i]->kind == WIRE__KIND__KIND_CUDA)
            return true;
    return false;
}

static void check_compute_mode(struct examination *exam, const struct trial *trial) {
    static const char check[] = "compute_mode";
    const bool is_exclusive = trial->gpu->compute_mode == COMPUTE_EXCLUSIVE;
    const bool is_only_local =
        trial->served && trial->served->transports == WIRE__TRANSPORT__TRANSPORT_LOCAL;
    if (trial->gpu->compute_mode == COMPUTE_PROHIBITED)
        fail(find(exam, check, trial->name, "prohibited: no process may use it"), STATUS_FAILED,
             "as root run nvidia-smi -c DEFAULT, and restart the daemon");
    else if (is_exclusive && trial->served && !is_only_local)
        fail(find(exam, check, trial->name, "exclusive, which it was not when the daemon started"),
             STATUS_FAILED, "restart the daemon, or as root run nvidia-smi -c DEFAULT");
    else if (is_exclusive)
        warn(find(exam, check, trial->name,
                  "exclusive: the daemon keeps limits there, but no cache and no named buffers"),
             "for those, as root run nvidia-smi -c DEFAULT, and restart the daemon");
    else if (is_only_local && !strstr(trial->served->transport_note, "cudaIpc"))
        warn(find(exam, check, trial->name, "default, but exclusive when the daemon started"),
             "restart the daemon");
    else
        find(exam, check, trial->name, "default");
}

static void check_serving(struct examination *exam, const struct trial *trial) {
    const struct seen_gpu *gpu = trial->gpu;
    const bool is_mig = strstr(gpu->product.text, "MIG");
    struct finding *finding =
        find(exam, "gpu", trial->name, "%s%s%s", gpu->product.text,
             is_mig ? ", a MIG instance" : "", gpu->is_under_mps ? ", through MPS" : "");
    if (trial->served && strcmp(trial->served->name, trial->name) != 0)
        error_append(&finding->text, "; the daemon calls it %s", CLEAN(trial->served->name));
    if (trial->served || !exam->welcome)
        return;
    error_append(&finding->text, "; the daemon does not serve it");
    if (*exam->welcome->no_gpu_reason)
        error_append(&finding->text, ": %s", CLEAN(exam->welcome->no_gpu_reason));
    fail(finding, STATUS_FAILED, "%s",
         is_mig ? "start a gpucached for this instance, with it in CUDA_VISIBLE_DEVICES and a "
                  "socket of its own, and name that in GPUCACHE_SOCKET"
                : "restart the daemon, with the GPU in its CUDA_VISIBLE_DEVICES and its devices");
}

static void check_gpu(struct examination *exam, unsigned device) {
    struct trial trial = {.gpu = &exam->gpus[device]};
    snprintf(trial.name, sizeof trial.name, "cuda:%u", device);
    for (size_t i = 0; exam->welcome && i < exam->welcome->n_memories; i++)
        if (is_same(exam->welcome->memories[i], trial.gpu))
            trial.served = exam->welcome->memories[i];
    check_serving(exam, &trial);
    check_compute_mode(exam, &trial);
    if (trial.served && trial.gpu->compute_mode != COMPUTE_PROHIBITED)
        run_apart(exam, "import", trial.name, try_transports, &trial);
}

static void check_served(struct examination *exam, const Wire__Memory *served) {
    struct trial trial = {.served = served};
    snprintf(trial.name, sizeof trial.name, "%s", served->name);
    for (unsigned device = 0; device < exam->gpu_count; device++)
        if (is_same(served, &exam->gpus[device]))
            return;
    if (served->kind == WIRE__KIND__KIND_HOST ||
        (served->kind == WIRE__KIND__KIND_PINNED && exam->gpu_count > 0))
        run_apart(exam, "import", trial.name, try_transports, &trial);
    else
        skip(find(exam, "import", "", "this process cannot see the daemon's %s", trial.name));
}

void check_memories(struct examination *exam) {
    for (unsigned device = 0; device < exam->gpu_count; device++)
        check_gpu(exam, device);
    for (size_t i = 0; exam->welcome && i < exam->welcome->n_memories; i++)
        check_served(exam, exam->welcome->memories[i]);
}
