/* Starting the programs of this folder under gpucachectl run. */
#pragma once

#include "tests/system/scenario.h"

#define SHARED "tests/shim/ordinary-shared"
#define DIRECT "tests/shim/direct"
/* NVIDIA's runtime does not run on the simulator, whose own is linked in its place. */
#define STATIC (on_simulator() ? "tests/shim/ordinary-simulated" : "tests/shim/ordinary-static")

enum { OUT_OF_MEMORY = 2 };

/* Under gpucachectl run with the words, which may end in a launcher; with NULL alone. The first has
 * the program take no step. */
#define SPAWN(program, ...) spawn_under(program, (const char *const[]){__VA_ARGS__, NULL})
#define START(program, ...) started(SPAWN(program, __VA_ARGS__))
struct actor *spawn_under(const char *program, const char *const *words);
struct actor *started(struct actor *program);
/* With GPUCACHE_OPTIONS for the next program. */
void next_options(const char *options);
/* Of the driver that this test finds. */
const char *driver_path(void);

int shim_scenarios_run(const struct scenario *scenarios, size_t count, int argc, char **argv);
