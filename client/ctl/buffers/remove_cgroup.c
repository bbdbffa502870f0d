/* gpucachectl rm --cgroup */
#include "client/ctl/command.h"
#include "client/ctl/control.h"

int command_remove_cgroup(const struct arguments *arguments, struct error *error) {
    Wire__BufferName name = WIRE__BUFFER_NAME__INIT;
    name.cgroup = (char *)arguments->cgroup;
    Wire__Message *answer;
    const int status =
        control_ask(arguments->socket, &WIRE_MESSAGE(REMOVE_BUFFER, remove_buffer, 1, &name),
                    WIRE__MESSAGE__BODY_DONE, &answer, error);
    if (status == STATUS_OK)
        wire_message_free(answer);
    return status;
}
