/* Starts a program that is no child of this process, and has nothing of it. */
#pragma once

/* The program gets its own session, the root folder, default signals, no input, `output` as its
 * standard output and error, and no other descriptor. No fork handler runs, and this process gets
 * no SIGCHLD. Returns 0 once argv[0] has been executed, or a negative errno value. */
int start_detached(char *const *argv, char *const *environment, int output);
