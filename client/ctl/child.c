#include "client/ctl/child.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

pid_t child_fork(struct error *error) {
    fflush(NULL);
    const pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        error_set(error, 0, "cannot start a process: %s", strerror(errno));
    /* Waiting for memory or for the driver, a child would not notice its parent's death. */
    if (pid == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        _exit(EXIT_FAILURE);
    return pid;
}
