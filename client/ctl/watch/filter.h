/* Which clients, waiters, labels and events a command is about. */
#pragma once

#include "client/ctl/command.h"
#include "proto/wire.h"

/* Zeroed, it passes all. */
struct filter {
    const char *memory;
    bool has_uid;
    uint32_t uid, pid;
};

/* From --memory, --user and --pid. Returns an exit_status. */
int filter_read(struct filter *filter, const struct arguments *arguments, struct error *error);

bool filter_has_memory(const struct filter *filter, const char *memory);
bool filter_passes(const struct filter *filter, const char *memory, uint32_t uid, uint32_t pid);
#define FILTER_PASSES(filter, row) filter_passes(filter, (row)->memory, (row)->uid, (row)->pid)

/* Asks for the statistics, and leaves what passes, with the largest clients first. It fails unless
 * the daemon has the filter's memory. With STATUS_OK there is an answer, for wire_message_free().
 */
int filter_get_stats(const struct filter *filter, const char *socket, Wire__Message **answer,
                     struct error *error);

/* Frees the rows of an answer's repeated field for which `is_kept`, an expression in `row`, fails.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type takes none */
#define KEEP_ROWS(type, rows, count, is_kept)                                                      \
    do {                                                                                           \
        size_t kept_ = 0;                                                                          \
        for (size_t i_ = 0; i_ < (count); i_++) {                                                  \
            type *row = (rows)[i_];                                                                \
            if (is_kept)                                                                           \
                (rows)[kept_++] = row;                                                             \
            else                                                                                   \
                protobuf_c_message_free_unpacked(&row->base, NULL);                                \
        }                                                                                          \
        (count) = kept_;                                                                           \
    } while (0)
/* NOLINTEND(bugprone-macro-parentheses) */
