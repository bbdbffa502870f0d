/* Binding stubs to the driver's functions: by symbol, and through cuGetProcAddress. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "client/shim/exports.h"
#include "client/shim/hooks.h"
#include "client/shim/real.h"
#include "client/shim/start.h"
#include "client/shim/swap/holds.h"
#include "client/shim/swap/hooks.h"
#include "common/log.h"
#include "common/macros.h"

struct entry entries[STUB_COUNT];

#define AS_SYMBOL(number, symbol) #symbol,
static const char *const symbols[] = {SHIM_SYMBOLS(AS_SYMBOL)};

#define AS_NAME(name, class) {#name, class},
static const struct name {
    const char *text;
    enum call_class class;
} names[] = {SHIM_NAMES(AS_NAME)};

#define AS_HOOK(name, version, suffix, hook) {#name, #name suffix, version, (hook_function)(hook)},
static const struct hook {
    const char *name, *symbol;
    int version;
    hook_function function;
} hooks[] = {SWAP_HOOKS(AS_HOOK) HOOKS(AS_HOOK)};

/* Of those for one form, the first from here on counts. */
static const struct hook *first_hook(void) {
    const size_t swap_count = LENGTH(((struct hook[]){SWAP_HOOKS(AS_HOOK)}));
    return shim_mode() == SHIM_SWAP  ? hooks
           : shim_mode() == SHIM_OFF ? hooks + LENGTH(hooks)
                                     : hooks + swap_count;
}

/* The key may be a symbol, whose name ends at an underscore. */
static int compare_names(const void *key, const void *item) {
    const char *text = ((const struct name *)item)->text;
    const size_t length = strcspn(key, "_");
    const int order = strncmp(key, text, length);
    return order ? order : -(text[length] != '\0');
}

static void fill(struct entry *entry, void *address, const char *name, hook_function hook,
                 bool is_per_thread) {
    const struct name *known = bsearch(name, names, LENGTH(names), sizeof *names, compare_names);
    driver_function real;
    memcpy((void *)&real, (const void *)&address, sizeof real);
    entry->class = known ? known->class : CLASS_OTHER;
    entry->is_gated =
        shim_mode() == SHIM_SWAP && entry->class != CLASS_HARMLESS && entry->class != CLASS_ENDING;
    entry->hook = hook;
    entry->is_per_thread = is_per_thread;
    entry->real = real;
}

/* ---- By symbol ---- */

/* Threads that race here write the same. */
bool entry_bind(unsigned number) {
    const char *symbol = symbols[number], *twin = strstr(symbol, "_pt");
    void *driver = gpucache_real_library(), *address = driver ? dlsym(driver, symbol) : NULL;
    if (!address)
        return false;
    const size_t length = twin ? (size_t)(twin - symbol) : strlen(symbol);
    hook_function hook = NULL;
    for (const struct hook *each = first_hook(); !hook && each < hooks + LENGTH(hooks); each++)
        if (strncmp(each->symbol, symbol, length) == 0 && !each->symbol[length])
            hook = each->function;
    fill(&entries[number], address, symbol, hook, twin);
    return true;
}

/* Programs choose a form by whether dlsym() finds it, so the shim must not have more than the
 * driver. This makes no CUDA call. */
__attribute__((constructor)) static void hide_what_the_driver_lacks(void) {
    void *driver = gpucache_real_library();
    bool is_lacking[LENGTH(symbols)];
    for (size_t i = 0; i < LENGTH(symbols); i++)
        is_lacking[i] = !driver || !dlsym(driver, symbols[i]);
    dlerror();
    exports_hide(shim_stubs, STUB_BYTES, is_lacking, LENGTH(symbols));
}

/* ---- Through cuGetProcAddress ---- */

/* A form is known by its address, and never guessed from a version: a later driver may have one
 * with other arguments. */
static hook_function find_hook(const char *name, const void *address, int version,
                               cuuint64_t flags) {
    bool is_wanted = false;
    for (const struct hook *hook = first_hook(); hook < hooks + LENGTH(hooks); hook++) {
        if (strcmp(hook->name, name) != 0)
            continue;
        if (real_look_up(name, hook->version, flags) == address)
            return hook->function;
        is_wanted = version > hook->version;
    }
    if (is_wanted && shim_mode() == SHIM_SWAP)
        hold_awake("it uses a call that is newer than this gpucache");
    if (is_wanted)
        log_warning("%s of CUDA %d.%d is newer than this gpucache, which may so miscount the "
                    "program's memory; upgrade gpucache",
                    name, version / 1000, version % 1000 / 10);
    return NULL;
}

static bool stands_for(const struct entry *entry, const void *address, hook_function hook,
                       bool is_per_thread) {
    const driver_function real = entry->real;
    return memcmp((const void *)&real, (const void *)&address, sizeof address) == 0 &&
           entry->hook == hook && entry->is_per_thread == is_per_thread;
}

/* Each library has a runtime of its own, which asks for all again and gets the same stubs. There is
 * no lock, which a fork could copy. */
static void *stub_for(void *address, const char *name, hook_function hook, bool is_per_thread) {
    static atomic_uint used = SHIM_SYMBOL_COUNT;
    for (unsigned i = SHIM_SYMBOL_COUNT, end = used; i < end && i < STUB_COUNT; i++)
        if (stands_for(&entries[i], address, hook, is_per_thread))
            return shim_stubs[i];
    const unsigned number = used++;
    if (number >= STUB_COUNT) {
        if (shim_mode() == SHIM_SWAP)
            hold_awake("the shim has run out of entry points");
        if (hook)
            log_warning("the shim has no entry point left for %s, and cannot count it", name);
        return address;
    }
    fill(&entries[number], address, name, hook, is_per_thread);
    return shim_stubs[number];
}

static bool is_stub(const void *address) {
    return (uintptr_t)address - (uintptr_t)shim_stubs < sizeof shim_stubs;
}

CUresult on_look_up(const struct call *call, const char *name, void **function, int version,
                    cuuint64_t flags) {
    const CUresult result = call_driver(call);
    if (result == CUDA_SUCCESS && name && function && *function && !is_stub(*function))
        *function = stub_for(*function, name, find_hook(name, *function, version, flags),
                             flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    return result;
}
