#include "client/ctl/linkage.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RUNTIME_PREFIX "libcudart.so."

struct bytes {
    const char *start;
    size_t size;
};

/* Empty unless all of it is there. */
static struct bytes part_of(struct bytes whole, uint64_t offset, uint64_t size) {
    const bool fits = offset <= whole.size && size <= whole.size - offset;
    return fits ? (struct bytes){whole.start + offset, size} : (struct bytes){whole.start, 0};
}

static const char *find_in(struct bytes bytes, const char *text) {
    return memmem(bytes.start, bytes.size, text, strlen(text));
}

static struct bytes read_section(struct bytes file, const Elf64_Ehdr *header, size_t index,
                                 uint32_t *name) {
    Elf64_Shdr section = {0};
    const struct bytes entry =
        part_of(file, header->e_shoff + index * sizeof section, sizeof section);
    memcpy(&section, entry.start, entry.size);
    *name = section.sh_name;
    return part_of(file, section.sh_offset, section.sh_size);
}

static struct bytes section_named(struct bytes file, const char *wanted) {
    Elf64_Ehdr header = {0};
    memcpy(&header, file.start, part_of(file, 0, sizeof header).size);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return part_of(file, 0, 0);
    uint32_t offset;
    const struct bytes names = read_section(file, &header, header.e_shstrndx, &offset);
    for (size_t i = 0; i < header.e_shnum; i++) {
        const struct bytes section = read_section(file, &header, i, &offset),
                           name = part_of(names, offset, strlen(wanted) + 1);
        if (name.size && memcmp(name.start, wanted, name.size) == 0)
            return section;
    }
    return part_of(file, 0, 0);
}

static struct linkage read_linkage(struct bytes file) {
    const struct bytes needed = section_named(file, ".dynstr"),
                       constants = section_named(file, ".rodata");
    const char *runtime = find_in(needed, RUNTIME_PREFIX);
    if (runtime) {
        char major[4] = "";
        const struct bytes digits = part_of(
            needed, (size_t)(runtime - needed.start) + strlen(RUNTIME_PREFIX), sizeof major - 1);
        memcpy(major, digits.start, digits.size);
        return (struct linkage){.shared = (unsigned)strtoul(major, NULL, 10)};
    }
    /* The runtime loads the driver and names its errors, and stripping leaves both texts. */
    return (struct linkage){.is_static = find_in(constants, "libcuda.so") &&
                                         find_in(constants, "cudaErrorMemoryAllocation")};
}

static int open_program(const char *path) {
    struct stat status;
    const bool is_program =
        stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
    return is_program ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}

static int open_command(const char *command) {
    if (strchr(command, '/'))
        return open_program(command);
    int file = -1;
    for (const char *folders = getenv("PATH"); folders && file < 0;) {
        const size_t length = strcspn(folders, ":");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s%s", (int)length, folders, length ? "/" : "", command);
        file = open_program(path);
        folders = folders[length] ? folders + length + 1 : NULL;
    }
    return file;
}

struct linkage linkage_of(const char *command) {
    struct linkage linkage = {0};
    const int file = open_command(command);
    if (file < 0)
        return linkage;
    const size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *start = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (start != MAP_FAILED) {
        linkage = read_linkage((struct bytes){start, size});
        munmap(start, size);
    }
    return linkage;
}
