#include "client/ctl/replay/worker.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Both ends are one program, so structs travel as they are, one to a packet. */
struct order {
    struct turn turn;
    uint64_t progress_done, progress_total;
};

struct answer {
    int status;
    struct player_totals totals;
    struct error error;
};

static bool send_packet(int socket, const void *packet, size_t size) {
    return TEMP_FAILURE_RETRY(send(socket, packet, size, MSG_NOSIGNAL)) == (ssize_t)size;
}

static bool receive_packet(int socket, void *packet, size_t size) {
    return TEMP_FAILURE_RETRY(recv(socket, packet, size, 0)) == (ssize_t)size;
}

/* ---- The child ---- */

static void serve(int socket, const struct job *job, const struct arguments *arguments) {
    /* The library gives this name to the daemon; the other is for ps. */
    program_invocation_short_name = (char *)job->name;
    prctl(PR_SET_NAME, job->name);

    struct answer answer = {0};
    struct player *player = NULL;
    answer.status = player_open(&player, &job->trace, arguments, true, &answer.error);
    struct order order;
    while (send_packet(socket, &answer, sizeof answer) && answer.status == STATUS_OK &&
           receive_packet(socket, &order, sizeof order)) {
        struct progress progress = progress_start(job->name, order.progress_total);
        progress.done = order.progress_done;
        answer.status =
            player_run(player, order.turn.begin, order.turn.end, &progress, &answer.error);
        answer.totals = player_totals(player);
        if (answer.status != STATUS_OK)
            error_prefix(&answer.error, 0, "%s: ", job_source(job));
    }
    if (player)
        player_close(player);
}

/* ---- The parent ---- */

int worker_stop(struct worker *worker, struct error *error) {
    if (worker->pid == 0)
        return STATUS_OK;
    close(worker->socket);
    int how = 0;
    const pid_t pid = worker->pid;
    worker->pid = 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &how, 0)) < 0 || how == 0)
        return STATUS_OK;
    if (WIFSIGNALED(how))
        return error_set(error, STATUS_FAILED, "%s: its process, %d, died: %s",
                         job_source(worker->job), pid, strsignal(WTERMSIG(how)));
    return error_set(error, STATUS_FAILED, "%s: its process, %d, exited with status %d",
                     job_source(worker->job), pid, WEXITSTATUS(how));
}

static int await_answer(struct worker *worker, struct error *error) {
    struct answer answer;
    if (!receive_packet(worker->socket, &answer, sizeof answer)) {
        error_set(error, 0, "%s: its process ended early", job_source(worker->job));
        worker_stop(worker, error);
        return STATUS_FAILED;
    }
    worker->totals = answer.totals;
    *error = answer.error;
    return answer.status;
}

int worker_start(struct worker *workers, size_t index, const struct job *job,
                 const struct arguments *arguments, struct error *error) {
    struct worker *worker = &workers[index];
    *worker = (struct worker){.job = job};
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_set(error, STATUS_FAILED, "cannot make a socket: %s", strerror(errno));
    worker->socket = sockets[0];

    fflush(NULL);
    const pid_t parent = getpid(), pid = fork();
    if (pid < 0) {
        error_set(error, 0, "cannot start a process: %s", strerror(errno));
        close(sockets[0]);
        close(sockets[1]);
        return STATUS_FAILED;
    }
    if (pid == 0) {
        /* A copy of the parent's end would hide its closing from the worker at the other. */
        for (size_t i = 0; i <= index; i++)
            close(workers[i].socket);
        /* In a turn, perhaps waiting for memory, the child would not notice the parent's death. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent)
            serve(sockets[1], job, arguments);
        exit(EXIT_SUCCESS);
    }
    close(sockets[1]);
    worker->pid = pid;
    return await_answer(worker, error);
}

int worker_run(struct worker *worker, const struct turn *turn, const struct progress *progress,
               struct error *error) {
    const struct order order = {*turn, progress->done, progress->total};
    /* If this fails the worker is dead, which the missing answer reports. */
    send_packet(worker->socket, &order, sizeof order);
    return await_answer(worker, error);
}
