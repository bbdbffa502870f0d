#include "daemon/config/config.h"

#include <errno.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/accounts.h"
#include "common/log.h"
#include "common/memory_name.h"
#include "common/text.h"

enum { FILE_LINES_MAX = 10000, TYPOS_MAX = 2 };

enum reach { REACH_ALL, REACH_GPUS, REACH_ONE, REACHES };

enum rule_word { WORD_LIMIT, WORD_RESERVE, WORD_PRIORITY, WORD_MAX_PRIORITY, RULE_WORDS };
static const char *const rule_words[RULE_WORDS] = {"limit", "reserve", "priority", "max_priority"};

struct setting {
    struct list link;
    enum reach reach;
    bool from_argument, used;
    char memory[48], name[256], value[256];
    /* Of a rule, whose `name` is its subject; NULL for an option. */
    const char *kind;
    enum rule_word word;
    bool is_nobodys;  /* the user or group does not exist, and keeps its name */
    char origin[300]; /* for a message */
};

void config_init(struct config *config) {
    list_init(&config->settings);
    config->text = NULL;
}

void config_clear(struct config *config) {
    LIST_FOR_EACH (struct setting, setting, &config->settings, link)
        free(setting);
    free(config->text);
    config_init(config);
}

int config_copy(struct config *copy, const struct config *config, struct error *error) {
    config_init(copy);
    LIST_FOR_EACH (struct setting, setting, &config->settings, link) {
        struct setting *twin = malloc(sizeof *twin);
        if (!twin)
            return out_of_host_memory(error);
        *twin = *setting;
        list_append(&copy->settings, &twin->link);
    }
    return 0;
}

/* Of the words, the one that `typed` seems to mean up to its first dot or colon; or NULL. */
static const char *nearest_word(const char *typed, const char *const *words, size_t count) {
    char first[32];
    snprintf(first, sizeof first, "%.*s", (int)strcspn(typed, ".:"), typed);
    const char *nearest = NULL;
    uint64_t least = TYPOS_MAX + 1;
    for (size_t i = 0; i < count; i++) {
        const uint64_t distance = option_name_distance(first, words[i]);
        if (distance < least) {
            nearest = words[i];
            least = distance;
        }
    }
    return nearest;
}

static int find_reach(const char *memory, struct error *error) {
    if (!*memory || strcasecmp(memory, "daemon") == 0)
        return REACH_ALL;
    const struct memory_name named = memory_name_parse(memory);
    if (named.kind == NAMED_CUDA && named.device < 0)
        return REACH_GPUS;
    if (named.kind != NAMED_NOTHING && named.kind != NAMED_MANAGED)
        return REACH_ONE;
    static const char *const sections[] = {"daemon", "host", "pinned", "cuda"};
    const char *nearest = nearest_word(memory, sections, LENGTH(sections));
    error_set(error, 0, "\"%s\" is no memory; ", CLEAN(memory));
    if (nearest && strncasecmp(memory, nearest, strlen(nearest)) != 0)
        error_append(error, "did you mean %s%s? Otherwise ", nearest,
                     CLEAN(memory + strcspn(memory, ":")));
    error_append(error, "use host, pinned, cuda, cuda:N or a GPU's UUID, or daemon for all");
    return -EINVAL;
}

/* Where `word` and a dot end in `text`, or where `word` alone does; or NULL. */
static const char *after_word(const char *text, const char *word) {
    const size_t length = strlen(word);
    if (strncasecmp(text, word, length) != 0 || (text[length] && text[length] != '.'))
        return NULL;
    return text + length + (text[length] == '.');
}

/* RULE_WORDS if it begins with none. */
static enum rule_word rule_word_of(const char *name) {
    enum rule_word word = 0;
    while (word < RULE_WORDS && !after_word(name, rule_words[word]))
        word++;
    return word;
}

static const char *after_rule_word(const char *name) {
    const enum rule_word word = rule_word_of(name);
    return word < RULE_WORDS ? after_word(name, rule_words[word]) : NULL;
}

static const char *const kinds[] = {"client", "user", "group", "cgroup"};

/* Whether the name is a rule's but for a slip, which `error` then points out. */
static bool is_misspelt_rule(const char *name, struct error *error) {
    const char *word = nearest_word(name, rule_words, RULE_WORDS),
               *rest = name + strcspn(name, ".");
    const char *kind = word && *rest ? nearest_word(rest + 1, kinds, LENGTH(kinds)) : NULL;
    if (!kind || (after_word(name, word) && after_word(rest + 1, kind)))
        return false;
    error_set(error, 0, "unknown option \"%s\"; did you mean %s.%s%s?", CLEAN(name), word, kind,
              CLEAN(rest + 1 + strcspn(rest + 1, ".")));
    return true;
}

/* Reads "limit.user.NAME" and its like. Users and groups become numbers. One that has been
 * deleted must not keep the daemon from starting. */
static int read_rule(struct setting *setting, const char *name, struct error *error) {
    const char *subject = NULL;
    for (size_t i = 0; i < LENGTH(kinds) && !subject; i++)
        if ((subject = after_word(after_rule_word(name), kinds[i])))
            setting->kind = kinds[i];
    setting->word = rule_word_of(name);
    const char *word = rule_words[setting->word];
    const bool is_priority = setting->word >= WORD_PRIORITY;
    if (is_priority &&
        (!subject || setting->kind == kinds[0] || !*setting->value || setting->reach != REACH_ALL))
        return error_set(error, -EINVAL,
                         "write %s.user for all, or %s.KIND.NAME, where KIND is user, group or "
                         "cgroup, outside any memory's section, and give it a number",
                         word, word);
    if (!subject || (*subject && setting->kind == kinds[0]) || !*setting->value)
        return error_set(error, -EINVAL,
                         "write limit.client, limit.user, limit.KIND.NAME or reserve.KIND.NAME, "
                         "where KIND is user, group or cgroup, and give it a size");
    snprintf(setting->name, sizeof setting->name, "%s", subject);
    if (*subject && setting->kind != kinds[3]) {
        uint32_t number;
        const int r = (setting->kind == kinds[1] ? user_find : group_find)(subject, &number, error);
        if (r == -ENOMEM)
            return r;
        setting->is_nobodys = r < 0;
        if (r == 0)
            snprintf(setting->name, sizeof setting->name, "%u", number);
    }
    uint64_t amount;
    int32_t priority;
    return is_priority ? broker_read_priority(word, setting->value, &priority, error)
                       : broker_read_amount(word, setting->value, &amount, error);
}

static int check_option(const struct setting *setting, struct error *error) {
    if (memory_name_parse(setting->memory).kind == NAMED_GPUS)
        return error_set(
            error, -EINVAL,
            "gpus takes only limits, on all GPUs together; for a setting of each GPU, use cuda");
    struct options trial;
    return options_set(&trial,
                       setting->reach == REACH_ALL ? SCOPE_MEMORY | SCOPE_DAEMON : SCOPE_MEMORY,
                       setting->name, setting->value, error);
}

/* `origin` is NULL for an argument. */
static int add_setting(struct config *config, const char *origin, const char *memory,
                       const char *name, const char *value, struct error *error) {
    const int reach = find_reach(memory, error);
    if (reach < 0)
        return reach;
    if (is_misspelt_rule(name, error))
        return -EINVAL;
    struct setting *setting = calloc(1, sizeof *setting);
    if (!setting)
        return out_of_host_memory(error);
    setting->reach = (enum reach)reach;
    setting->from_argument = !origin;
    snprintf(setting->origin, sizeof setting->origin, "%s", origin ? origin : "--set");
    snprintf(setting->memory, sizeof setting->memory, "%s", memory);
    snprintf(setting->name, sizeof setting->name, "%s", name);
    snprintf(setting->value, sizeof setting->value, "%s", value);
    const int r =
        after_rule_word(name) ? read_rule(setting, name, error) : check_option(setting, error);
    if (r < 0)
        free(setting);
    else
        list_append(&config->settings, &setting->link);
    return r;
}

int config_add_argument(struct config *config, const char *argument, struct error *error) {
    char copy[256], *value = copy;
    const bool fits = (size_t)snprintf(copy, sizeof copy, "%s", argument) < sizeof copy;
    char *name = strsep(&value, "=");
    if (!value || !fits)
        return error_set(error, -EINVAL,
                         "--set %s: write NAME=VALUE or MEMORY.NAME=VALUE, in under %zu bytes",
                         CLEAN(argument), sizeof copy);
    name = text_trim(name);
    const bool has_memory =
        strchr(name, '.') && !after_rule_word(name) && !is_misspelt_rule(name, error);
    const char *memory = has_memory ? text_trim(strsep(&name, ".")) : "";
    const int r = add_setting(config, NULL, memory, text_trim(name), text_trim(value), error);
    return r < 0 ? error_prefix(error, r, "--set %s: ", CLEAN(argument)) : 0;
}

/* ---- The file ---- */

struct reading {
    struct config *config;
    const char *path;
    FILE *file, *copy;
    int line;
    int result; /* of the first failure, which ends the reading */
    struct error *error;
};

/* inih tells of a section only with its entries, which would get the blame. */
static int check_heading(const char *line, struct error *error) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (strncmp(line, byte_order_mark, strlen(byte_order_mark)) == 0)
        line += strlen(byte_order_mark);
    if (*line != '[' || !strchr(line, ']'))
        return 0;
    char memory[64];
    snprintf(memory, sizeof memory, "%.*s", (int)strcspn(line + 1, "]"), line + 1);
    return find_reach(text_trim(memory), error) < 0 ? -EINVAL : 0;
}

/* Gives inih lines without their indentation, which it would take for a continued value. */
static char *read_line(char *line, int size, void *argument) {
    struct reading *reading = argument;
    if (reading->result < 0 || !fgets(line, size, reading->file))
        return NULL;
    const char *start = line + strspn(line, " \t");
    const bool is_whole = strchr(line, '\n') || feof(reading->file);
    const char *carriage_return = strchr(line, '\r');
    if (++reading->line > FILE_LINES_MAX) {
        reading->result =
            error_set(reading->error, -EFBIG, "the file has more than %d lines", FILE_LINES_MAX);
    } else if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")]) {
        reading->result =
            error_set(reading->error, -EINVAL,
                      "a line ends in CR alone; save the file with LF or CRLF line ends");
    } else if (!is_whole && (*start == '#' || *start == ';')) {
        for (int c = 0; c != '\n' && c != EOF;)
            c = getc(reading->file);
    } else if (!is_whole) {
        reading->result = error_set(
            reading->error, -EINVAL,
            "the line is longer than %d bytes, or is not text; save the file as UTF-8", size - 2);
    } else {
        reading->result = check_heading(start, reading->error);
    }
    memmove(line, start, strlen(start) + 1);
    fprintf(reading->copy, "%.*s\n", (int)strcspn(line, "\r\n"), line);
    return reading->result < 0 ? NULL : line;
}

/* Only a pair around the whole value: 60'000 must not be read as 60. */
static char *unquote(char *text) {
    const size_t length = strlen(text);
    if (length < 2 || !strchr("\"'", text[0]) || text[length - 1] != text[0])
        return text;
    text[length - 1] = '\0';
    return text_trim(text + 1);
}

static int on_entry(void *argument, const char *section, const char *name, const char *value) {
    struct reading *reading = argument;
    char memory[64], text[256], origin[300];
    snprintf(origin, sizeof origin, "%s:%d", CLEAN(reading->path), reading->line);
    snprintf(memory, sizeof memory, "%s", section);
    /* No value of the daemon's has a '#' in it. */
    snprintf(text, sizeof text, "%.*s", (int)strcspn(value, "#"), value);
    reading->result = add_setting(reading->config, origin, text_trim(memory), name,
                                  unquote(text_trim(text)), reading->error);
    return reading->result == 0;
}

int config_read_stream(struct config *config, const char *path, FILE *file, struct error *error) {
    free(config->text);
    config->text = NULL;
    size_t size;
    struct reading reading = {.config = config,
                              .path = path,
                              .file = file,
                              .copy = open_memstream(&config->text, &size),
                              .error = error};
    if (!reading.copy)
        return out_of_host_memory(error);
    const int bad_line = ini_parse_stream(read_line, &reading, on_entry, &reading);
    const int read_error = ferror(file) ? errno : 0;
    if (ferror(reading.copy) | fclose(reading.copy))
        return out_of_host_memory(error);
    if (read_error)
        return error_set(error, -read_error, "cannot read %s: %s", CLEAN(path),
                         strerror(read_error));
    if (bad_line != 0 && (reading.result == 0 || bad_line < reading.line))
        return error_set(error, -EINVAL,
                         "%s:%d: write [MEMORY] or NAME = VALUE, or start a comment with #",
                         CLEAN(path), bad_line);
    return reading.result < 0
               ? error_prefix(error, reading.result, "%s:%d: ", CLEAN(path), reading.line)
               : 0;
}

int config_read_file(struct config *config, const char *path, struct error *error) {
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, -errno, "cannot read %s: %s", CLEAN(path), strerror(errno));
    const int r = config_read_stream(config, path, file, error);
    fclose(file);
    return r;
}

/* ---- Resolving ---- */

static bool applies_to(const struct setting *setting, const struct device *device) {
    if (setting->reach == REACH_ALL || !device)
        return setting->reach == REACH_ALL;
    const bool is_gpu = device->kind == WIRE__KIND__KIND_CUDA;
    return memory_name_covers(setting->memory, device->name,
                              is_gpu ? uuid_format(device->uuid).text : "");
}

static unsigned rank_of(const struct setting *setting) {
    return (setting->from_argument ? REACHES : 0) + setting->reach;
}

void config_resolve(struct config *config, const struct device *device, struct options *options) {
    options_init(options);
    for (unsigned rank = 0; rank < 2 * REACHES; rank++) {
        LIST_FOR_EACH (struct setting, setting, &config->settings, link) {
            if (setting->kind || rank_of(setting) != rank || !applies_to(setting, device))
                continue;
            struct error checked_earlier;
            options_set(options, SCOPE_MEMORY | SCOPE_DAEMON, setting->name, setting->value,
                        &checked_earlier);
            setting->used = true;
        }
    }
}

const char *config_origin(const struct config *config, const char *name) {
    const struct setting *winner = NULL;
    LIST_FOR_EACH (struct setting, setting, &config->settings, link)
        if (!setting->kind && option_name_distance(setting->name, name) == 0 &&
            (!winner || rank_of(setting) >= rank_of(winner)))
            winner = setting;
    return winner ? winner->origin : "";
}

static int set_limit(const struct setting *setting, struct broker *broker, struct error *error) {
    if (setting->is_nobodys) {
        log_warning("%s has no effect: there is no %s \"%s\"; check the name, or give its number",
                    setting->origin, setting->kind, setting->name);
        return 0;
    }
    Wire__SetLimit rule = WIRE__SET_LIMIT__INIT;
    rule.kind = (char *)setting->kind;
    rule.subject = (char *)setting->name;
    if (setting->reach != REACH_ALL)
        rule.memory = (char *)setting->memory;
    char **const fields[RULE_WORDS] = {&rule.limit, &rule.reserve, &rule.priority,
                                       &rule.max_priority};
    *fields[setting->word] = (char *)setting->value;
    const int r = broker_set_limit(broker, &rule, error);
    if (r == -ENODEV)
        log_warning("%s has no effect: %s", setting->origin, error->text);
    return r < 0 && r != -ENODEV ? error_prefix(error, -EINVAL, "%s: ", setting->origin) : 0;
}

int config_set_limits(const struct config *config, struct broker *broker, struct error *error) {
    /* All limits first, as a reservation is checked against its limit. */
    for (unsigned turn = 0; turn < 4 * REACHES; turn++)
        LIST_FOR_EACH (struct setting, setting, &config->settings, link)
            if (setting->kind &&
                rank_of(setting) + (setting->word == WORD_RESERVE ? 2 * REACHES : 0) == turn &&
                set_limit(setting, broker, error) < 0)
                return -EINVAL;
    return 0;
}

void config_warn_unused(const struct config *config) {
    LIST_FOR_EACH (struct setting, setting, &config->settings, link)
        if (!setting->used && !setting->kind && setting->reach == REACH_ONE)
            log_warning("%s: %s.%s has no effect: this node has no %s", setting->origin,
                        setting->memory, setting->name, setting->memory);
}
