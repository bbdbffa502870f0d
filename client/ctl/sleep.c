/* gpucachectl sleep and wake */
#include "client/ctl/command.h"
#include "client/ctl/control.h"

static int set_asleep(const struct arguments *arguments, bool is_asleep, struct error *error) {
    if (!arguments->pid)
        return error_set(error, STATUS_USAGE, "say which process with --pid N");
    Wire__SetAsleep body = WIRE__SET_ASLEEP__INIT;
    body.is_asleep = is_asleep;
    if (pid_parse(arguments->pid, &body.pid, error))
        return STATUS_USAGE;
    Wire__Message *answer;
    const int status =
        control_ask(arguments->socket, &WIRE_MESSAGE(SET_ASLEEP, set_asleep, 1, &body),
                    WIRE__MESSAGE__BODY_DONE, &answer, error);
    if (status == STATUS_OK)
        wire_message_free(answer);
    return status;
}

int command_sleep(const struct arguments *arguments, struct error *error) {
    return set_asleep(arguments, true, error);
}

int command_wake(const struct arguments *arguments, struct error *error) {
    return set_asleep(arguments, false, error);
}
