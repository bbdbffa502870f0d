/* Runs gpucachectl in the sandbox. Its standard input is the file "stdin". */
#pragma once

#include "tests/support/sandbox.h"

#define CTL_PROGRAM "client/ctl/gpucachectl"
#define CTL_OUT "ctl.out"
#define CTL_ERR "ctl.err"

/* Gives its status. What it prints is in the files CTL_OUT and CTL_ERR. */
#define CTL_AS(role, ...)                                                                          \
    (sandbox_next_role(role),                                                                      \
     sandbox_wait(                                                                                 \
         sandbox_run((const char *const[]){CTL_PROGRAM, __VA_ARGS__, NULL}, CTL_OUT, CTL_ERR)))
