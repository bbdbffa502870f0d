#include "client/ctl/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/ctl/command.h"

static bool parse_id(const char *text, uint32_t *id) {
    char *end;
    const unsigned long long number = strtoull(text, &end, 10);
    *id = (uint32_t)number;
    return *text && !*end && number < UINT32_MAX;
}

int user_find(const char *text, uint32_t *uid, struct error *error) {
    if (parse_id(text, uid))
        return STATUS_OK;
    const struct passwd *user = getpwnam(text);
    if (!user)
        return error_set(error, STATUS_USAGE, "there is no user \"%s\"; give a login name or a uid",
                         text);
    *uid = user->pw_uid;
    return STATUS_OK;
}

int group_find(const char *text, uint32_t *gid, struct error *error) {
    if (parse_id(text, gid))
        return STATUS_OK;
    const struct group *group = getgrnam(text);
    if (!group)
        return error_set(error, STATUS_USAGE, "there is no group \"%s\"; give its name or a gid",
                         text);
    *gid = group->gr_gid;
    return STATUS_OK;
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
