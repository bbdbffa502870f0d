/* The actor's conversation; see actor.h. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/macros.h"
#include "tests/system/actor/actor.h"

struct actor actor;

void actor_fail(const char *what, const char *why) {
    fprintf(stderr, "actor: %s: %s\n", what, why);
    _exit(EXIT_FAILURE);
}

void actor_answer(long long result) {
    printf("%lld %s\n", result, result < 0 ? gpucache_last_error() : "");
    fflush(stdout);
}

static const struct command *find_command(const char *name) {
    const struct command *const tables[] = {block_commands, buffer_commands,  churn_commands,
                                            gpu_commands,   process_commands, roam_commands};
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (strcmp(command->name, name) == 0)
                return command;
    actor_fail(name, "no such command");
}

int main(void) {
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        const struct command *command = find_command(strsep(&rest, " \n"));
        struct words words;
        for (size_t i = 0; i < LENGTH(words.text); i++) {
            words.text[i] = rest ? strsep(&rest, " \n") : "";
            words.number[i] = strtoll(words.text[i], NULL, 10);
        }
        actor_answer(command->run(&words));
    }
    if (blocks_check() > 0)
        actor_fail("corruption", "somebody else wrote to one of our blocks");
    return EXIT_SUCCESS;
}
