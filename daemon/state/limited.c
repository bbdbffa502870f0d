#include "daemon/state/limited.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/notice.h"
#include "common/paths.h"
#include "common/text.h"

enum { RETURN_MS = 60000 }; /* for a restart or an upgrade */

void limited_open(struct limited *limited, const char *socket) {
    *limited = (struct limited){.rules_version = UINT64_MAX};
    snprintf(limited->path, sizeof limited->path, "%s" NOTICE_ENDING, socket);
    if (strcmp(socket, NODE_SOCKET) == 0 && geteuid() != 0)
        snprintf(limited->path, sizeof limited->path, NODE_NOTICE);
}

static void replace(const char *path, const char *heading, const char *text) {
    char temporary[PATH_MAX + 8];
    snprintf(temporary, sizeof temporary, "%s.new", path);
    unlink(temporary);
    const int file = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || dprintf(file, "%s%s", heading, text) < 0 || fchmod(file, 0644) < 0 ||
        rename(temporary, path) < 0) {
        log_warning("cannot write %s: %s; limits will not bind a process that starts while the "
                    "daemon is down",
                    CLEAN(path), strerror(errno));
        unlink(temporary);
        unlink(path);
    }
    if (file >= 0)
        close(file);
}

static void add_line(void *stream, const char *memory, const char *kind, const char *subject) {
    if (!subject)
        fprintf(stream, "%s all\n", memory);
    else if (!strchr(subject, '\n'))
        fprintf(stream, "%s %s %s\n", memory, kind, subject);
}

void limited_update(struct limited *limited, struct broker *broker, bool is_lasting) {
    char *text = NULL;
    size_t size;
    if (!limited->path[0] || limited->rules_version == broker_rules_version(broker))
        return;
    FILE *stream = open_memstream(&text, &size);
    if (stream && is_lasting)
        broker_list_limited(broker, add_line, stream);
    if (!stream || fclose(stream) != 0 || !text) {
        free(text);
        return;
    }
    const bool is_news = !limited->text || strcmp(limited->text, text) != 0;
    if (is_news && *text)
        replace(limited->path, "", text);
    else if (is_news)
        unlink(limited->path);
    free(limited->text);
    limited->text = text;
    limited->rules_version = broker_rules_version(broker);
}

void limited_close(struct limited *limited, bool may_return) {
    char heading[48];
    snprintf(heading, sizeof heading, NOTICE_UNTIL "%" PRIu64 "\n", unix_time_ms() + RETURN_MS);
    if (limited->text && *limited->text && may_return)
        replace(limited->path, heading, limited->text);
    else if (limited->text)
        unlink(limited->path);
    free(limited->text);
    *limited = (struct limited){0};
}
