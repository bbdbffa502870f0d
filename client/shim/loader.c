#include "client/shim/loader.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "client/shim/library.h"
#include "client/shim/real.h"
#include "client/shim/stubs.h"
#include "client/shim/swap/holds.h"
#include "common/shim.h"

/* The loader searches the RPATH and the namespace of whoever calls it, and knows that caller by the
 * return address. So an entry point lets `before` change the three arguments, and then jumps to the
 * function that it returns. */
// clang-format off
#if defined(__x86_64__)
#define ENTRY_CODE(before)                                                                         \
    "endbr64\n push %rdx\n push %rsi\n push %rdi\n .cfi_adjust_cfa_offset 24\n"                    \
    "mov %rsp, %rdi\n mov 24(%rsp), %rsi\n call " before "\n"                                      \
    "pop %rdi\n pop %rsi\n pop %rdx\n .cfi_adjust_cfa_offset -24\n jmp *%rax\n"
#elif defined(__aarch64__)
#define ENTRY_CODE(before)                                                                         \
    "hint 34\n stp x0, x1, [sp, -32]!\n stp x2, x30, [sp, 16]\n"                                   \
    ".cfi_adjust_cfa_offset 32\n .cfi_offset x30, -8\n"                                            \
    "mov x0, sp\n mov x1, x30\n bl " before "\n mov x16, x0\n"                                     \
    "ldp x2, x30, [sp, 16]\n ldp x0, x1, [sp], 32\n"                                               \
    ".cfi_adjust_cfa_offset -32\n .cfi_restore x30\n br x16\n"
#endif
#define ENTRY(name)                                                                                \
    __asm__(".pushsection .text\n .balign 16\n .globl " #name "\n .type " #name ", %function\n"    \
            #name ":\n .cfi_startproc\n" ENTRY_CODE("before_" #name) ".cfi_endproc\n"              \
            ".size " #name ", . - " #name "\n .popsection\n")
// clang-format on

ENTRY(dlopen);
ENTRY(dlmopen);
__attribute__((used)) void *before_dlopen(word *arguments, const void *caller);
__attribute__((used)) void *before_dlmopen(word *arguments, const void *caller);

static struct link_map *object_at(const void *address) {
    Dl_info info;
    void *object = NULL;
    return dladdr1(address, &info, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

static struct link_map *object_of(void *handle) {
    struct link_map *object = NULL;
    return handle && dlinfo(handle, RTLD_DI_LINKMAP, (void *)&object) == 0 ? object : NULL;
}

/* The one that is loaded, or NULL. It is only good for comparing. */
static struct link_map *object_named(const char *name) {
    void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *object = object_of(handle);
    if (handle)
        dlclose(handle);
    return object;
}

/* The shims of two installations may be loaded, and the first gets all the calls. */
static bool is_first_shim(void) {
    return object_at(dlsym(RTLD_DEFAULT, SHIM_DRIVER_SYMBOL)) == object_at("");
}

/* Returns the name to open. What depends on the caller's RPATH or $ORIGIN cannot be looked up. */
static const char *choose(const char *name, int flags, const void *caller) {
    const bool is_path = name && strchr(name, '/') && !strchr(name, '$');
    const bool may_be_driver = name && strstr(name, "libcuda.so") && strcmp(name, SHIM_SONAME) != 0;
    if (!is_path && !may_be_driver && !(flags & RTLD_DEEPBIND))
        return name;
    const struct link_map *shim = object_at(""), *from = object_at(caller);
    if (!shim || from == shim || !is_first_shim())
        return name;
    const struct link_map *driver = object_of(gpucache_real_library());
    if (!driver || from == driver)
        return name;
    const struct link_map *named = is_path || may_be_driver ? object_named(name) : NULL;
    if (named == driver || named == shim)
        return shim_mode() == SHIM_OFF ? name : shim->l_name;
    if (flags & RTLD_DEEPBIND)
        hold_and_wake("it has loaded a library with RTLD_DEEPBIND, which could pass by the shim");
    else if (may_be_driver && !is_path)
        hold_and_wake("it may have opened the driver past the shim");
    return name;
}

/* If the shim comes after libc, only its own calls are here. */
static void *next_function(const char *name) {
    void *next = dlsym(RTLD_NEXT, name);
    return next ? next : dlsym(RTLD_DEFAULT, name);
}

void *before_dlopen(word *arguments, const void *caller) {
    arguments[0] = (word)choose((const char *)arguments[0], (int)arguments[1], caller);
    return next_function("dlopen");
}

/* Another namespace gets a copy of the driver, which shares nothing with this one. */
void *before_dlmopen(word *arguments, const void *caller) {
    if ((Lmid_t)arguments[0] == LM_ID_BASE)
        arguments[1] = (word)choose((const char *)arguments[1], (int)arguments[2], caller);
    return next_function("dlmopen");
}

bool loader_is_watched(void) {
    const struct link_map *libc = object_at(dlsym(RTLD_DEFAULT, "dlinfo")), *each = object_at("");
    while (each && each != libc)
        each = each->l_next;
    return each;
}
