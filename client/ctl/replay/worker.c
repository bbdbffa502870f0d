#include "client/ctl/replay/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/ctl/child.h"

/* Both ends are one program, so structs travel as they are, one to a packet. */
struct order {
    enum { ORDER_RUN, ORDER_REWIND, ORDER_REPORT } kind;
    size_t begin, end;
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

static int obey(struct player *player, const struct order *order, struct progress *progress,
                struct error *error) {
    if (order->kind != ORDER_RUN)
        return order->kind == ORDER_REWIND ? player_rewind(player, error) : STATUS_OK;
    progress->done = order->progress_done;
    progress->total = order->progress_total;
    return player_run(player, order->begin, order->end, progress, error);
}

static void serve(int socket, const struct job *job, const struct arguments *arguments) {
    /* The library gives this name to the daemon; the other is for ps. */
    program_invocation_short_name = (char *)job->name;
    prctl(PR_SET_NAME, job->name);

    struct answer answer = {0};
    struct player *player = NULL;
    answer.status = player_open(&player, &job->trace, arguments, true, &answer.error);
    struct progress progress = progress_start(job->name, 0);
    struct order order;
    for (;;) {
        if (player)
            answer.totals = player_totals(player);
        if (!send_packet(socket, &answer, sizeof answer) || !player ||
            !receive_packet(socket, &order, sizeof order))
            break;
        answer.status = obey(player, &order, &progress, &answer.error);
        if (answer.status != STATUS_OK)
            error_prefix(&answer.error, 0, "%s: ", job_source(job));
    }
    if (player)
        player_close(player);
}

/* ---- The parent ---- */

static int worker_stop(struct worker *worker, struct error *error) {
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
        worker->totals.failure = 0;
        worker_stop(worker, error);
        return STATUS_FAILED;
    }
    worker->totals = answer.totals;
    if (answer.status != STATUS_OK)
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

    const pid_t pid = child_fork(error);
    if (pid < 0) {
        close(sockets[0]);
        close(sockets[1]);
        return STATUS_FAILED;
    }
    if (pid == 0) {
        /* A copy of the parent's end would hide its closing from the worker at the other. */
        for (size_t i = 0; i <= index; i++)
            close(workers[i].socket);
        serve(sockets[1], job, arguments);
        exit(EXIT_SUCCESS);
    }
    close(sockets[1]);
    worker->pid = pid;
    return await_answer(worker, error);
}

static int give_order(struct worker *worker, const struct order *order, struct error *error) {
    /* If this fails the worker is dead, which the missing answer reports. */
    send_packet(worker->socket, order, sizeof *order);
    return await_answer(worker, error);
}

int worker_run(struct worker *worker, size_t begin, size_t end, const struct progress *progress,
               struct error *error) {
    const struct order order = {ORDER_RUN, begin, end, progress->done, progress->total};
    return give_order(worker, &order, error);
}

int worker_rewind(struct worker *worker, struct error *error) {
    return give_order(worker, &(struct order){.kind = ORDER_REWIND}, error);
}

int worker_refresh(struct worker *worker, struct error *error) {
    return give_order(worker, &(struct order){.kind = ORDER_REPORT}, error);
}

int workers_stop(struct worker *workers, size_t count, int status, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        struct error late;
        if (worker_stop(&workers[i], &late) != STATUS_OK && status == STATUS_OK)
            status = error_set(error, STATUS_FAILED, "%s", late.text);
    }
    return status;
}
