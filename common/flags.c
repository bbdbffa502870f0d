#include "common/flags.h"

#include <stdio.h>
#include <string.h>

#include "common/options.h"
#include "common/text.h"

enum { GUESS_DISTANCE_MAX = 3 };

void guess_offer(struct guess *guess, const char *name) {
    const size_t length = strlen(guess->typed);
    const bool is_start = length > 0 && strncmp(guess->typed, name, length) == 0;
    const uint64_t distance = is_start ? 0 : option_name_distance(guess->typed, name);
    if (distance <= GUESS_DISTANCE_MAX && 2 * distance < strlen(name) &&
        (!guess->name || distance < guess->distance))
        *guess = (struct guess){guess->typed, name, distance};
}

/* `word` follows the two dashes. */
static int check_name(const char *word, const struct option *options, struct error *error) {
    char typed[64];
    const size_t length = strcspn(word, "=");
    snprintf(typed, sizeof typed, "%.*s", (int)length, word);
    struct guess guess = {.typed = typed};
    for (const struct option *option = options; option->name; option++) {
        if (strcmp(typed, option->name) == 0)
            return word[length] && option->has_arg == no_argument
                       ? error_set(error, FLAGS_WRONG, "--%s takes no value", typed)
                       : 0;
        guess_offer(&guess, option->name);
    }
    error_set(error, 0, "unknown option --%s", CLEAN(typed));
    if (guess.name)
        error_append(error, "; did you mean --%s?", guess.name);
    return FLAGS_WRONG;
}

int flags_next(int argc, char **argv, const struct option *options, struct error *error) {
    const char *word = optind < argc ? argv[optind] : "";
    if (strncmp(word, "--", 2) == 0 && word[2] && check_name(word + 2, options, error))
        return FLAGS_WRONG;
    const int answer = getopt_long(argc, argv, "-:h", options, NULL);
    if (answer == ':')
        return error_set(error, FLAGS_WRONG, "%s needs a value", CLEAN(word));
    if (answer == '?')
        return error_set(error, FLAGS_WRONG, "unknown option %s", CLEAN(word));
    return answer;
}
