#include "client/exporter/address.h"

#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ctl/status.h"
#include "common/text.h"

/* The host is never left to a default, which would be every network. */
static bool split(const char *address, char host[NI_MAXHOST], const char **port) {
    const char *colon = strrchr(address, ':');
    if (!colon || colon == address || colon - address >= NI_MAXHOST)
        return false;
    const int brackets = address[0] == '[' && colon[-1] == ']';
    snprintf(host, NI_MAXHOST, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    *port = colon + 1;
    return *host && (brackets || !strchr(host, ':')) && **port &&
           !(*port)[strspn(*port, "0123456789")] && strtoul(*port, NULL, 10) <= UINT16_MAX;
}

/* Returns a socket or a negative errno value. */
static int listen_on(const struct addrinfo *place) {
    const int listener = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0)
        return -errno;
    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(listener, place->ai_addr, place->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    const int r = -errno;
    close(listener);
    return r;
}

int address_listen(const char *address, int *listener, struct error *error) {
    char host[NI_MAXHOST];
    const char *port;
    if (!split(address, host, &port))
        return error_set(error, STATUS_USAGE,
                         "--listen takes a host and a port, as in " EXAMPLE_ADDRESS
                         ", 0.0.0.0:19400 or [::1]:19400, not \"%s\"",
                         CLEAN(address));
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *places;
    const int r = getaddrinfo(host, port, &wanted, &places);
    if (r != 0)
        return error_set(error, STATUS_FAILED, "cannot find the host %s: %s", CLEAN(host),
                         gai_strerror(r));
    *listener = listen_on(places);
    freeaddrinfo(places);
    if (*listener < 0)
        return error_set(
            error, STATUS_FAILED,
            "cannot listen on %s: %s; choose a free port on an address of this machine",
            CLEAN(address), strerror(-*listener));
    return STATUS_OK;
}

struct address_text address_of(int listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[64] = "?", port[8] = "?";
    if (getsockname(listener, (struct sockaddr *)&address, &size) == 0)
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
    struct address_text out;
    snprintf(out.text, sizeof out.text, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
    return out;
}
