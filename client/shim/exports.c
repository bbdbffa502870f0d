#include "client/shim/exports.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* The loaded segment that holds an address. */
struct segment {
    uintptr_t address, start, end;
    int protection;
};

static int find_segment(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    struct segment *found = context;
    for (const ElfW(Phdr) *p = object->dlpi_phdr; p < object->dlpi_phdr + object->dlpi_phnum; p++) {
        const uintptr_t start = object->dlpi_addr + p->p_vaddr;
        if (p->p_type != PT_LOAD || found->address - start >= p->p_memsz)
            continue;
        found->start = start & -(uintptr_t)sysconf(_SC_PAGESIZE);
        found->end = start + p->p_memsz;
        found->protection =
            PROT_READ | (p->p_flags & PF_W ? PROT_WRITE : 0) | (p->p_flags & PF_X ? PROT_EXEC : 0);
        return 1;
    }
    return 0;
}

static bool protect(const struct segment *segment, int protection) {
    return mprotect((void *)segment->start, segment->end - segment->start, protection) == 0;
}

static ElfW(Sym) * symbol_at(const void *address) {
    Dl_info info;
    void *symbol = NULL;
    return dladdr1(address, &info, &symbol, RTLD_DL_SYMENT) && info.dli_saddr == address ? symbol
                                                                                         : NULL;
}

/* The loader passes over a symbol with no value. */
void exports_hide(const void *first, size_t stride, const bool *is_marked, size_t count) {
    struct segment table = {.address = (uintptr_t)symbol_at(first)};
    if (!table.address || !dl_iterate_phdr(find_segment, &table) ||
        !protect(&table, table.protection | PROT_WRITE))
        return;
    for (size_t i = 0; i < count; i++) {
        ElfW(Sym) *symbol = is_marked[i] ? symbol_at((const char *)first + i * stride) : NULL;
        if (symbol)
            symbol->st_value = 0;
    }
    protect(&table, table.protection);
}
