#include "daemon/systemd/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>

/* As "NAME=DESCRIPTOR NAME=DESCRIPTOR ...". */
#define BEQUEST_VARIABLE "GPUCACHED_BEQUEST"

void handover_receive(void (*take)(void *context, const char *name, int descriptor),
                      void *context) {
    char **names = NULL;
    const int count = sd_listen_fds_with_names(1, &names);
    for (int i = 0; i < count; i++) {
        take(context, names[i], SD_LISTEN_FDS_START + i);
        free(names[i]);
    }
    free(names);

    char *rest = getenv(BEQUEST_VARIABLE);
    for (char *name; rest && (name = strsep(&rest, "=")) && rest;) {
        const int descriptor = (int)strtol(strsep(&rest, " "), NULL, 10);
        if (fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0)
            take(context, name, descriptor);
    }
    unsetenv(BEQUEST_VARIABLE);
}

void handover_begin(struct handover *handover) {
    *handover = (struct handover){0};
    handover->stream = open_memstream(&handover->list, &handover->size);
}

void handover_add(struct handover *handover, const char *name, int descriptor) {
    if (handover->stream && fcntl(descriptor, F_SETFD, 0) == 0)
        fprintf(handover->stream, "%s=%d ", name, descriptor);
}

int handover_end(struct handover *handover) {
    const bool is_set = handover->stream && fclose(handover->stream) == 0 &&
                        setenv(BEQUEST_VARIABLE, handover->list, 1) == 0;
    free(handover->list);
    return is_set ? 0 : -ENOMEM;
}
