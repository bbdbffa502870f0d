/* gpucachectl limit */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/ctl/command.h"
#include "client/ctl/control.h"
#include "client/ctl/json_output.h"
#include "client/ctl/terminal.h"
#include "common/accounts.h"
#include "common/bytes.h"

/* ---- Listing ---- */

static struct clean_text subject_name(const Wire__Limit *limit) {
    if (!*limit->subject)
        return text_cleaned("(each)");
    const uint32_t id = (uint32_t)strtoul(limit->subject, NULL, 10);
    if (strcmp(limit->kind, "user") == 0)
        return user_name(id);
    return strcmp(limit->kind, "group") == 0 ? group_name(id) : text_cleaned(limit->subject);
}

static void print_limits(const Wire__Limits *limits) {
    if (limits->n_limits == 0) {
        puts("No limits and no reservations.");
        return;
    }
    printf("%s%-7s %10s %10s %10s  %-7s %s%s\n", style(stdout, STYLE_BOLD), "MEMORY", "LIMIT",
           "RESERVE", "USED", "KIND", "SUBJECT", style(stdout, STYLE_PLAIN));
    for (size_t i = 0; i < limits->n_limits; i++) {
        const Wire__Limit *limit = limits->limits[i];
        printf("%-7s %10s %10s %10s  %-7s %s", CLEAN(limit->memory),
               limit->has_limit ? BYTES(limit->limit) : "-",
               limit->reserve ? BYTES(limit->reserve) : "-", BYTES(limit->used), CLEAN(limit->kind),
               subject_name(limit).text);
        if (limit->waiting)
            printf(" %s(waiting)%s", style(stdout, STYLE_WARNING), style(stdout, STYLE_PLAIN));
        putchar('\n');
    }
}

static json_t *limits_to_json(const Wire__Limits *limits) {
    json_t *array = json_array();
    for (size_t i = 0; i < limits->n_limits; i++) {
        const Wire__Limit *limit = limits->limits[i];
        array = json_with_item(array, json_with(json_from_message(&limit->base), "name",
                                                json_from_text(subject_name(limit).text)));
    }
    return json_with(json_object(), "limits", array);
}

static int list_limits(const struct arguments *arguments, struct error *error) {
    Wire__Empty empty = WIRE__EMPTY__INIT;
    Wire__Message *answer;
    int status = control_ask(arguments->socket, &WIRE_MESSAGE(GET_LIMITS, get_limits, 1, &empty),
                             WIRE__MESSAGE__BODY_LIMITS, &answer, error);
    if (status != STATUS_OK)
        return status;
    if (arguments->json)
        status = json_print(limits_to_json(answer->limits), error);
    else
        print_limits(answer->limits);
    wire_message_free(answer);
    return status;
}

/* ---- Setting ---- */

static int count_subjects(const struct arguments *a) {
    return !!a->user + !!a->group + !!a->cgroup + !!a->pid + a->each_user + a->each_client;
}

static char *or_empty(const char *text) {
    return (char *)(text ? text : "");
}

static int set_limit(const struct arguments *a, struct error *error) {
    uint32_t id = 0;
    if ((a->user && user_find(a->user, &id, error)) ||
        (a->group && group_find(a->group, &id, error)))
        return STATUS_USAGE;
    char number[16];
    snprintf(number, sizeof number, "%u", id);

    Wire__SetLimit body = WIRE__SET_LIMIT__INIT;
    body.kind = or_empty(a->user || a->each_user ? "user"
                         : a->group              ? "group"
                         : a->cgroup             ? "cgroup"
                                                 : "client");
    body.subject = a->user || a->group ? number : or_empty(a->cgroup ? a->cgroup : a->pid);
    body.memory = or_empty(a->memory);
    body.limit = or_empty(a->limit);
    body.reserve = or_empty(a->reserve);
    Wire__Message *answer;
    const int status = control_ask(a->socket, &WIRE_MESSAGE(SET_LIMIT, set_limit, 1, &body),
                                   WIRE__MESSAGE__BODY_DONE, &answer, error);
    if (status == STATUS_OK)
        wire_message_free(answer);
    return status;
}

int command_limit(const struct arguments *arguments, struct error *error) {
    const int subjects = count_subjects(arguments);
    const bool has_sizes = arguments->limit || arguments->reserve;
    if (subjects == 0 && !has_sizes && !arguments->memory)
        return list_limits(arguments, error);
    if (subjects != 1)
        return error_set(error, STATUS_USAGE,
                         "say whose limit it is with one of --user, --group, --cgroup, --pid, "
                         "--each-user and --each-client");
    if (!has_sizes)
        return error_set(error, STATUS_USAGE, "give --limit, --reserve or both; none removes one");
    const int status = set_limit(arguments, error);
    return status == STATUS_OK ? list_limits(arguments, error) : status;
}
