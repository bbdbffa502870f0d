/* gpucachectl trim */
#include <stdio.h>

#include "client/ctl/command.h"
#include "client/ctl/control.h"
#include "client/ctl/json_output.h"
#include "common/bytes.h"

static void print_trimmed(const Wire__Trimmed *trimmed) {
    printf("Freed %s. ", BYTES(trimmed->freed));
    if (trimmed->remaining == 0)
        puts("Nothing that could be freed remains.");
    else
        printf("%s of idle memory remains: the GPU still uses it, or a client does not answer "
               "(see gpucachectl stats).\n",
               BYTES(trimmed->remaining));
}

int command_trim(const struct arguments *arguments, struct error *error) {
    Wire__Trim trim = WIRE__TRIM__INIT;
    trim.cache_only = arguments->cache_only;
    if (arguments->memory)
        trim.memory = (char *)arguments->memory;

    Wire__Message *answer;
    int status = control_ask(arguments->socket, &WIRE_MESSAGE(TRIM, trim, 1, &trim),
                             WIRE__MESSAGE__BODY_TRIMMED, &answer, error);
    if (status != STATUS_OK)
        return status;
    if (arguments->json)
        status = json_print(json_from_message(&answer->trimmed->base), error);
    else
        print_trimmed(answer->trimmed);
    wire_message_free(answer);
    return status;
}
