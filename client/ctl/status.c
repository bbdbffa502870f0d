#include "client/ctl/status.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

int status_of(int code) {
    switch (-code) {
    case 0:
        return STATUS_OK;
    case EINVAL:
        return STATUS_USAGE;
    case ENODEV:
        return STATUS_NO_DAEMON;
    case ENOMEM:
    case EDQUOT:
    case EDEADLK:
    case E2BIG:
        return STATUS_OUT_OF_MEMORY;
    case EPERM:
    case EACCES:
        return STATUS_NOT_PERMITTED;
    default:
        return STATUS_FAILED;
    }
}

int output_flush(struct error *error) {
    if (fflush(stdout) != 0 || ferror(stdout))
        return error_set(error, STATUS_FAILED, "cannot write the output: %s", strerror(errno));
    return STATUS_OK;
}
