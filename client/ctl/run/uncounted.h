/* Finding the processes of jobs whose GPU memory is not counted after all. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct uncounted {
    pid_t pid;
    const char *name; /* as the process gave it */
    const char *why;  /* with the fix */
};

/* Visits those below the gpucachectl run of that pid, or with 0 below any that can be seen. */
void uncounted_find(pid_t runner, void (*visit)(const struct uncounted *process, void *context),
                    void *context);
/* For gpucachectl run: warns of each once, from a thread that lasts as long as this process. */
void uncounted_watch(void);
