/* The test's side of the actors: client processes that take the commands of actor/actor.h. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The bound on any wait. Reaching it fails the test. */
enum { PATIENCE_MS = 30000 };
enum { CAST_MAX = 1024 }; /* actors at once */

struct actor {
    pid_t pid; /* 0 once it has ended */
    int socket;
    char log[32];     /* the file with its stderr */
    char command[96]; /* the last one */
    char error[2048]; /* what gpucache_last_error() said, if that failed */
};

/* Starts an actor that has no pool yet. */
struct actor *actor_spawn(void);
/* The same through a built program, such as gpucachectl run, whose pid it then has. */
struct actor *actor_spawn_by(const char *const *argv);

/* Sends a command, and does not wait for its answer. */
__attribute__((format(printf, 2, 3))) struct actor *tell(struct actor *actor, const char *format,
                                                         ...);
bool has_answered(const struct actor *actor);
#define ANSWER(actor) actor_answer(actor, __FILE__, __LINE__)
#define ASK(actor, ...) ANSWER(tell(actor, __VA_ARGS__))
/* These end the test unless the answer is 0. */
#define DONE(actor) actor_done(actor, __FILE__, __LINE__)
#define DO(actor, ...) DONE(tell(actor, __VA_ARGS__))
long long actor_answer(struct actor *actor, const char *file, unsigned line);
void actor_done(struct actor *actor, const char *file, unsigned line);

/* Has it check its blocks and return from main(); fails the test unless all was well. */
void actor_exit(struct actor *actor);
void actor_kill(struct actor *actor);
/* Sends SIGSTOP to a child of the test, and returns once it has stopped. */
void process_stop(pid_t pid);

void cast_exit(void);
void cast_show_logs(void);
/* Kills those that are left, and forgets all. */
void cast_dismiss(void);
