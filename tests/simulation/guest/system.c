/* What a process learns of its machine, and how it exits. */
#include "tests/simulation/guest/guest.h"

#include <assert.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/simulation/module.h"

static void (*exit_handlers[4])(void);
static unsigned exit_handler_count;

char *secure_getenv(const char *name) {
    return strcmp(name, "GPUCACHE_SOCKET") == 0 ? (char *)"/simulated" : NULL;
}

pid_t getpid(void) {
    return (pid_t)world.running->pid;
}

uid_t geteuid(void) {
    return world.running->person->uid;
}

long sysconf(int name) {
    enum { PAGE_BYTES = 4096 };
    EXPECT(name == _SC_PAGESIZE || name == _SC_PHYS_PAGES || name == _SC_AVPHYS_PAGES);
    return name == _SC_PAGESIZE ? PAGE_BYTES : DEVICE_BYTES / PAGE_BYTES;
}

ssize_t getrandom(void *bytes, size_t size, unsigned flags) {
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)below(256);
    return (ssize_t)size;
}

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *context) {
    return 0;
}

long syscall(long number, ...) {
    /* Fibers never run at the same time, so they need no barrier. */
    if (number == SYS_membarrier)
        return 0;
    EXPECT(number == SYS_nanosleep);
    va_list arguments;
    va_start(arguments, number);
    const struct timespec *duration = va_arg(arguments, const struct timespec *);
    va_end(arguments);
    return nanosleep(duration, NULL);
}

/* ---- The end ---- */

int atexit(void (*handler)(void)) {
    EXPECT(exit_handler_count < LENGTH(exit_handlers));
    exit_handlers[exit_handler_count++] = handler;
    return 0;
}

void guest_run_exit_handlers(void) {
    while (exit_handler_count > 0)
        exit_handlers[--exit_handler_count]();
}

void guest_run_destructors(void) {
    const struct module *module = world.running->module;
    for (size_t i = module->destructor_count; i-- > 0;)
        module->destructors[i]();
}

/* Destructors call these, and the module is not really unloaded. */
void __cxa_finalize(void *module);
void __cxa_finalize(void *module) {
}
void __asan_unregister_globals(void *globals, long count);
void __asan_unregister_globals(void *globals, long count) {
}
