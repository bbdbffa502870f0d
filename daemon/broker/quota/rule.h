/* Rules: reading a limit or a reservation, checking it, and applying it to a quota. */
#pragma once

#include "daemon/broker/core/books.h"

#define AMOUNT_UNCHANGED (LIMIT_NONE - 1)

enum { CGROUP_PATH_BYTES_MAX = 1024 };

/* Writes it as identity_in_cgroup() wants it. Returns 0 or -EINVAL. */
int cgroup_read_path(const char *text, char path[CGROUP_PATH_BYTES_MAX + 1], struct error *error);
/* "user 1000", "cgroup /a/b". */
void quota_name(const struct quota *quota, struct error *text);
const char *quota_subject(const struct quota *quota, char number[24]);

uint64_t rule_limit_in(const struct memory *memory, uint64_t amount, uint64_t before);
uint64_t rule_reserve_in(const struct memory *memory, uint64_t amount, uint64_t before);
int rule_check_pair(const struct memory *memory, uint64_t limit, uint64_t reserve,
                    struct error *error);

static inline void rules_note_change(struct memory *memory) {
    memory->limits_round = memory->broker->rules_version = ++memory->broker->serial;
}

/* It points to `memory`, a lasting name. */
State__Share rule_share(char *memory, const struct allowance *allowance);
/* For the quota, or with NULL for the kind's default. Returns its memory, or NULL. */
struct memory *rule_take_share(struct broker *broker, enum quota_kind kind, struct quota *quota,
                               const State__Share *share);
int rule_recall(struct broker *broker, const State__Rule *recorded);
