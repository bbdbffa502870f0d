#include "common/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { USER_BYTES_MAX = 4096, GROUP_BYTES_MAX = 1 << 22 }; /* a group's entry lists its members */

static bool read_number(const char *text, uint32_t *number) {
    char *end;
    const unsigned long long value = strtoull(text, &end, 10);
    *number = (uint32_t)value;
    return *text >= '0' && *text <= '9' && !*end && value < UINT32_MAX;
}

static int unknown(const char *kind, const char *text, struct error *error) {
    return error_set(error, -EINVAL, "there is no %s \"%s\"; check the name, or give its number",
                     kind, CLEAN(text));
}

int user_find(const char *text, uid_t *uid, struct error *error) {
    if (read_number(text, uid))
        return 0;
    struct passwd entry, *found = NULL;
    char strings[USER_BYTES_MAX];
    getpwnam_r(text, &entry, strings, sizeof strings, &found);
    if (found)
        *uid = found->pw_uid;
    return found ? 0 : unknown("user", text, error);
}

int group_find(const char *text, gid_t *gid, struct error *error) {
    if (read_number(text, gid))
        return 0;
    struct group entry, *found = NULL;
    char *strings = malloc(GROUP_BYTES_MAX);
    if (!strings)
        return out_of_host_memory(error);
    getgrnam_r(text, &entry, strings, GROUP_BYTES_MAX, &found);
    if (found)
        *gid = found->gr_gid;
    free(strings);
    return found ? 0 : unknown("group", text, error);
}

static struct clean_text name_or_number(const char *name, uint32_t id) {
    char number[16];
    snprintf(number, sizeof number, "%u", id);
    return text_cleaned(name ? name : number);
}

struct clean_text user_name(uint32_t uid) {
    const struct passwd *user = getpwuid(uid);
    return name_or_number(user ? user->pw_name : NULL, uid);
}

struct clean_text group_name(uint32_t gid) {
    const struct group *group = getgrgid(gid);
    return name_or_number(group ? group->gr_name : NULL, gid);
}
