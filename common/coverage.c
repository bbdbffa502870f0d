#include "common/coverage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/macros.h"
#include "common/shim.h"

/* Reads a file of /proc in parts that end with `separator`, and gives a bit for each text that a
 * part has. */
static unsigned find_texts(pid_t pid, const char *name, int separator, const char *const *texts,
                           size_t count) {
    char path[64], *part = NULL;
    size_t capacity = 0;
    unsigned found = 0;
    if (pid)
        snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    else
        snprintf(path, sizeof path, "/proc/self/%s", name);
    FILE *file = fopen(path, "re");
    while (file && getdelim(&part, &capacity, separator, file) > 0)
        for (size_t i = 0; i < count; i++)
            found |= strstr(part, texts[i]) ? 1U << i : 0;
    free(part);
    if (file)
        fclose(file);
    return found;
}

/* The driver maps its device for unified memory with the first context, and the shim loads the
 * library at the first call that it sees. */
const char *coverage_gap(pid_t pid, bool is_in_job) {
    enum { HAS_CONTEXT = 1, HAS_SHIM = 2, HAS_LIBRARY = 4 };
    static const char *const files[] = {"/dev/nvidia-uvm", "/" SHIM_FILE, "/libgpucache.so"};
    enum { IS_OFF = 1, HAS_JOB = 2, HAS_ANY = 4 };
    static const char *const settings[] = {SHIM_VARIABLE "=off", "GPUCACHE_JOB=", "PATH="};
    const unsigned mapped = find_texts(pid, "maps", '\n', files, LENGTH(files));
    if (!(mapped & HAS_CONTEXT) || !(is_in_job || mapped & HAS_SHIM))
        return NULL;
    const unsigned set = find_texts(pid, "environ", '\0', settings, LENGTH(settings));
    if (set & IS_OFF)
        return NULL;
    if (!(mapped & (HAS_SHIM | HAS_LIBRARY)))
        return "it runs without the shim, so what started it has dropped LD_PRELOAD and "
               "LD_LIBRARY_PATH, or it is set-user-ID; put gpucachectl run after that launcher";
    if (!(mapped & HAS_LIBRARY))
        return "it opened the NVIDIA driver by its path, past the shim; keep the shim in "
               "LD_PRELOAD, or have it open libcuda.so.1 "
               "by that name";
    /* A process that sets its title writes over what /proc shows of its environment. */
    if (is_in_job && !(set & HAS_JOB) && (set & HAS_ANY || !(mapped & HAS_SHIM)))
        return "what started it has dropped GPUCACHE_JOB, so it is outside its job; pass that "
               "variable on, or put gpucachectl run after that launcher";
    return NULL;
}
