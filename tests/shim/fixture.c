#include "tests/shim/fixture.h"

#include <dlfcn.h>
#include <link.h>

#include "common/shim.h"

struct actor *spawn_under(const char *program, const char *const *words) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s", built_program(program));
    const char *argv[16] = {CTL_PROGRAM, "run"};
    size_t count = 2;
    while (*words)
        argv[count++] = *words++;
    argv[count] = path;
    struct actor *actor = actor_spawn_by(count > 2 ? argv : (const char *const[]){program, NULL});
    unsetenv("GPUCACHE_OPTIONS");
    return actor;
}

struct actor *started(struct actor *program) {
    DO(program, "start");
    return program;
}

void next_options(const char *options) {
    setenv("GPUCACHE_OPTIONS", options, 1);
}

const char *driver_path(void) {
    static char path[PATH_MAX];
    struct link_map *map;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    REQUIRE(driver && dlinfo(driver, RTLD_DI_LINKMAP, (void *)&map) == 0 &&
            realpath(map->l_name, path));
    return path;
}

int shim_scenarios_run(const struct scenario *scenarios, size_t count, int argc, char **argv) {
    unsetenv(SHIM_VARIABLE);
    return scenarios_run(scenarios, count, argc, argv);
}
