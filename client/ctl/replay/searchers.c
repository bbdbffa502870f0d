#include "client/ctl/replay/searchers.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/child.h"
#include "client/ctl/terminal.h"
#include "proto/jobs.h"

enum { SEARCHERS_MAX = 32 };

struct searcher {
    int cpu; /* -1 for any */
    pid_t pid;
    size_t search;
};

/* In memory that the children share. */
struct slot {
    struct search search;
    bool is_done;
};

struct team {
    struct searcher searchers[SEARCHERS_MAX];
    size_t size;
    struct slot *slots;
    size_t count, started, reported;
    char folder[80]; /* a socket's path has room for 107 bytes */
    sigset_t awaited, mask_before;
};

static void find_cpus(struct team *team) {
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        for (int cpu = 0; cpu < CPU_SETSIZE && team->size < SEARCHERS_MAX; cpu++)
            if (CPU_ISSET((size_t)cpu, &cpus))
                team->searchers[team->size++].cpu = cpu;
    if (team->size == 0)
        team->searchers[team->size++].cpu = -1;
}

static void search_in_child(struct team *team, struct searcher *searcher) {
    sigprocmask(SIG_SETMASK, &team->mask_before, NULL);
    /* A daemon and its clients only ever run in turn, and wake each other faster on one core. */
    if (searcher->cpu >= 0) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET((size_t)searcher->cpu, &cpus);
        sched_setaffinity(0, sizeof cpus, &cpus);
    }
    unsetenv(JOBS_VARIABLE); /* that job is another daemon's */
    char socket[sizeof team->folder + 16];
    snprintf(socket, sizeof socket, "%s/%d.sock", team->folder, (int)(searcher - team->searchers));
    search_run(&team->slots[searcher->search].search, socket);
}

static int start_searches(struct team *team, struct error *error) {
    for (struct searcher *searcher = team->searchers;
         searcher < team->searchers + team->size && team->started < team->count; searcher++) {
        if (searcher->pid != 0)
            continue;
        searcher->search = team->started++;
        const pid_t pid = child_fork(error);
        if (pid < 0)
            return STATUS_FAILED;
        if (pid == 0) {
            search_in_child(team, searcher);
            _exit(EXIT_SUCCESS);
        }
        searcher->pid = pid;
    }
    return STATUS_OK;
}

static int collect_searches(struct team *team, struct error *error) {
    for (struct searcher *searcher = team->searchers; searcher < team->searchers + team->size;
         searcher++) {
        int how;
        if (searcher->pid == 0 || waitpid(searcher->pid, &how, WNOHANG) != searcher->pid)
            continue;
        searcher->pid = 0;
        struct slot *slot = &team->slots[searcher->search];
        if (how != 0)
            return error_set(error, STATUS_FAILED, "a searching process died: %s",
                             WIFSIGNALED(how) ? strsignal(WTERMSIG(how)) : "it exited");
        if (slot->search.status != STATUS_OK)
            return error_set(error, slot->search.status, "%s", slot->search.error.text);
        slot->is_done = true;
    }
    return STATUS_OK;
}

/* Their daemons and workers die with them. */
static void end_searches(struct team *team) {
    for (size_t i = 0; i < team->size; i++)
        if (team->searchers[i].pid != 0)
            kill(team->searchers[i].pid, SIGKILL);
    for (size_t i = 0; i < team->size; i++)
        if (team->searchers[i].pid != 0)
            waitpid(team->searchers[i].pid, NULL, 0);
}

static int make_folder(struct team *team, struct error *error) {
    static const char name[] = "gpucache-fit-XXXXXX";
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || strlen(parent) + sizeof name >= sizeof team->folder)
        parent = "/tmp";
    snprintf(team->folder, sizeof team->folder, "%s/%s", parent, name);
    if (!mkdtemp(team->folder))
        return error_set(error, STATUS_FAILED, "cannot make a folder in %s: %s; set TMPDIR", parent,
                         strerror(errno));
    return STATUS_OK;
}

static void remove_folder(const struct team *team) {
    DIR *folder = opendir(team->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    if (folder)
        closedir(folder);
    rmdir(team->folder);
}

/* A signal that would end us waits until the folder is gone. One that is ignored stays so. */
static void hold_signals(struct team *team) {
    static const int ending[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
    signal(SIGCHLD, SIG_DFL);
    sigemptyset(&team->awaited);
    sigaddset(&team->awaited, SIGCHLD);
    for (size_t i = 0; i < LENGTH(ending); i++) {
        struct sigaction action;
        if (sigaction(ending[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&team->awaited, ending[i]);
    }
    sigprocmask(SIG_BLOCK, &team->awaited, &team->mask_before);
}

static int await_searches(struct team *team, struct error *error) {
    struct progress progress = progress_start("searching", team->count);
    for (size_t i = 0; i < team->started; i++)
        progress.done += team->slots[i].is_done;
    progress_advance(&progress, 0);
    const int number = (int)TEMP_FAILURE_RETRY(sigwaitinfo(&team->awaited, NULL));
    progress_erase();
    if (number == SIGCHLD)
        return collect_searches(team, error);
    raise(number);
    return error_set(error, STATUS_FAILED, "the search was interrupted");
}

int searchers_run(const struct search *searches, size_t count,
                  void (*report)(const struct search *search, void *context), void *context,
                  struct error *error) {
    struct team team = {.count = count};
    team.slots = mmap(NULL, count * sizeof *team.slots, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (team.slots == MAP_FAILED)
        return error_set(error, STATUS_FAILED, "no host memory for the search");
    for (size_t i = 0; i < count; i++)
        team.slots[i].search = searches[i];
    find_cpus(&team);
    hold_signals(&team);

    int status = make_folder(&team, error);
    if (status == STATUS_OK) {
        while (team.reported < count && (status = start_searches(&team, error)) == STATUS_OK &&
               (status = await_searches(&team, error)) == STATUS_OK)
            for (; team.reported < count && team.slots[team.reported].is_done; team.reported++)
                report(&team.slots[team.reported].search, context);
        end_searches(&team);
        remove_folder(&team);
    }
    sigprocmask(SIG_SETMASK, &team.mask_before, NULL);
    munmap(team.slots, count * sizeof *team.slots);
    return status;
}
