#include "tests/system/manager.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/runner.h"

enum { STORED_MAX = 1024, NAME_BYTES = 32, FIRST_DESCRIPTOR = 3 };

static struct stored {
    char name[NAME_BYTES];
    int descriptor;
} store[STORED_MAX];
static unsigned count, pings;
static char transcript[4096];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static int notices = -1;

static void add(const char *name, int descriptor) {
    if (count == STORED_MAX)
        abort();
    snprintf(store[count].name, NAME_BYTES, "%.*s", NAME_BYTES - 1, name);
    store[count++].descriptor = descriptor;
}

/* All of them for NULL. */
static void remove_named(const char *name) {
    for (unsigned i = count; i-- > 0;) {
        if (!name || strcmp(store[i].name, name) == 0) {
            close(store[i].descriptor);
            store[i] = store[--count];
        }
    }
}

static void obey(char *notice, int descriptor) {
    const char *name = "stored";
    bool must_store = false, must_remove = false;
    const size_t length = strlen(transcript);
    if (strcmp(notice, "WATCHDOG=1") == 0)
        pings++;
    else if (!strstr(notice, "FDSTORE"))
        snprintf(transcript + length, sizeof transcript - length, "%s|", notice);
    for (const char *line; (line = strsep(&notice, "\n"));) {
        must_store |= strcmp(line, "FDSTORE=1") == 0;
        must_remove |= strcmp(line, "FDSTOREREMOVE=1") == 0;
        if (strncmp(line, "FDNAME=", strlen("FDNAME=")) == 0)
            name = line + strlen("FDNAME=");
    }
    if (must_remove)
        remove_named(name);
    if (descriptor >= 0 && must_store && !must_remove)
        add(name, descriptor);
    else if (descriptor >= 0)
        close(descriptor);
}

static bool receive(void) {
    char notice[256] = "";
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){notice, sizeof notice - 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (recvmsg(notices, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) <= 0)
        return false;
    int descriptor = -1;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    obey(notice, descriptor);
    return true;
}

static void lock_and_catch_up(void) {
    pthread_mutex_lock(&lock);
    while (notices >= 0 && receive())
        continue;
}

/* The socket's queue is short, and the daemon blocks when it is full. */
static void *serve(void *unused) {
    struct pollfd watch = {.fd = notices, .events = POLLIN | POLLRDHUP};
    while (poll(&watch, 1, -1) < 0 || !(watch.revents & POLLRDHUP)) {
        lock_and_catch_up();
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

void manager_start(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    char folder[64];
    REQUIRE(notices < 0 && getcwd(folder, sizeof folder));
    snprintf(address.sun_path, sizeof address.sun_path, "%s/notify", folder);
    const int listener = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    REQUIRE(listener >= 0 && bind(listener, (const void *)&address, sizeof address) == 0);
    REQUIRE(chmod(address.sun_path, 0666) == 0);
    notices = listener;
    if (pthread_create(&thread, NULL, serve, NULL) != 0)
        abort();
    setenv("NOTIFY_SOCKET", address.sun_path, 1);
}

void manager_stop(void) {
    if (notices < 0)
        return;
    shutdown(notices, SHUT_RDWR);
    pthread_join(thread, NULL);
    close(notices);
    notices = -1;
    remove_named(NULL);
    pings = 0;
    transcript[0] = '\0';
    unlink("notify");
    unsetenv("NOTIFY_SOCKET");
}

unsigned manager_count(void) {
    lock_and_catch_up();
    const unsigned result = count;
    pthread_mutex_unlock(&lock);
    return result;
}

unsigned manager_pings(void) {
    lock_and_catch_up();
    const unsigned result = pings;
    pthread_mutex_unlock(&lock);
    return result;
}

const char *manager_notices(void) {
    static char copy[sizeof transcript];
    lock_and_catch_up();
    memcpy(copy, transcript, sizeof copy);
    pthread_mutex_unlock(&lock);
    return copy;
}

int manager_find(const char *name) {
    int descriptor = -1;
    lock_and_catch_up();
    for (unsigned i = 0; i < count; i++)
        if (strcmp(store[i].name, name) == 0)
            descriptor = store[i].descriptor;
    pthread_mutex_unlock(&lock);
    return descriptor;
}

void manager_add(const char *name, int descriptor) {
    lock_and_catch_up();
    add(name, descriptor);
    pthread_mutex_unlock(&lock);
}

static void set_number(const char *variable, long number) {
    char text[24];
    snprintf(text, sizeof text, "%ld", number);
    setenv(variable, text, 1);
}

void manager_hand_over(void) {
    static char names[STORED_MAX * NAME_BYTES];
    if (count == 0)
        return;
    /* First out of the way of the places that they are to take. */
    for (unsigned i = 0; i < count; i++)
        store[i].descriptor =
            fcntl(store[i].descriptor, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR + (int)count);
    for (unsigned i = 0; i < count; i++) {
        dup2(store[i].descriptor, FIRST_DESCRIPTOR + (int)i);
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%.31s", i ? ":" : "",
                 store[i].name);
    }
    setenv("LISTEN_FDNAMES", names, 1);
    set_number("LISTEN_FDS", count);
    set_number("LISTEN_PID", getpid());
}
