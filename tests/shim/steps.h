/* What the programs that know nothing of gpucache share. They talk as tests/system's actor does:
 * each line names a step, whose answer is a number. A step that checks CUDA's behaviour answers 0,
 * or says on stderr what was not so and exits. */
#pragma once

#define EXPECT(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
#define OK(call) EXPECT((call) == 0)

enum { MIB = 1 << 20, SMALL = 64 << 10 };

struct step {
    const char *name;
    long long (*run)(void);
};
#define STEP(function)                                                                             \
    { #function, function }

/* Each program's own, ended by one with no name. */
extern const struct step steps[];
/* The number that follows the step's name, or 0. */
extern long long argument;

_Noreturn void give_up(const char *what, const char *file, int line);
