#include "tests/shim/steps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

long long argument;

void give_up(const char *what, const char *file, int line) {
    fprintf(stderr, "%s:%d: not so: %s\n", file, line, what);
    _Exit(EXIT_FAILURE);
}

int main(void) {
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        char *rest = line;
        const char *name = strsep(&rest, " \n");
        const struct step *step = steps;
        while (step->name && strcmp(step->name, name) != 0)
            step++;
        EXPECT(step->name);
        argument = rest ? strtoll(rest, NULL, 10) : 0;
        printf("%lld \n", step->run());
        fflush(stdout);
    }
    return EXIT_SUCCESS;
}
