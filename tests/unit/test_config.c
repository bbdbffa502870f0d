/* The daemon's INI file and --set: spellings, errors and precedence. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/bytes.h"
#include "daemon/config/config.h"
#include "tests/support/text.h"

static const struct device cuda0 = {.kind = WIRE__KIND__KIND_CUDA, .name = "cuda:0"};
static const struct device cuda1 = {
    .kind = WIRE__KIND__KIND_CUDA, .name = "cuda:1", .uuid = {0xab}};
static const struct device host = {.kind = WIRE__KIND__KIND_HOST, .name = "host"};

static struct config config = {.settings = LIST_INIT(config.settings)};
static struct error error;

static int read_bytes(const char *bytes, size_t size) {
    const int file = memfd_create("config", MFD_CLOEXEC);
    REQUIRE(write(file, bytes, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    config_clear(&config);
    const int r = config_read_file(&config, path, &error);
    close(file);
    return r;
}

static int read_text(const char *text) {
    return read_bytes(text, strlen(text));
}

static struct options options_of(const struct device *device) {
    struct options options;
    config_resolve(&config, device, &options);
    return options;
}

static void check_refused(const char *text, const char *why) {
    CHECK_EQ(read_text(text), -EINVAL);
    CHECK_HAS(error.text, why);
}

static struct error limits;

static void note_limits(void *session, const Wire__Message *message, int descriptor) {
    (void)session, (void)descriptor;
    limits.text[0] = '\0';
    for (size_t i = 0;
         message->body_case == WIRE__MESSAGE__BODY_LIMITS && i < message->limits->n_limits; i++) {
        const Wire__Limit *limit = message->limits->limits[i];
        error_append(&limits, "%s %s %s %d %d; ", limit->memory, limit->kind, limit->subject,
                     (int)(limit->limit / GIB), (int)(limit->reserve / GIB));
    }
}

static void forget_nothing(void *process) {
    (void)process;
}

static void the_narrower_section_wins_wherever_it_stands(void) {
    CHECK_EQ(read_text("[cuda:0]\ncapacity=1G\n[cuda]\ncapacity=2G\n[daemon]\ncapacity=3G\n"), 0);
    CHECK_EQ(options_of(&cuda0).capacity, GIB);
    CHECK_EQ(options_of(&cuda1).capacity, 2 * GIB);
    CHECK_EQ(options_of(&host).capacity, 3 * GIB);
}

static void an_argument_wins_over_any_section(void) {
    CHECK_EQ(read_text("[cuda:0]\ncapacity=1G\nidle_ms=7\n"), 0);
    CHECK_EQ(config_add_argument(&config, "host.capacity = 1.5G", &error), 0);
    CHECK_EQ(config_add_argument(&config, "capacity=5G", &error), 0);
    CU_ASSERT(options_of(&cuda0).capacity == 5 * GIB && options_of(&cuda0).idle_ms == 7);
    CHECK_EQ(options_of(&host).capacity, 3 * GIB / 2);
}

static int set_limits(void) {
    const struct device devices[] = {{.kind = WIRE__KIND__KIND_CUDA,
                                      .name = "cuda:0",
                                      .total_bytes = 101 * GIB,
                                      .transport_note = ""},
                                     {.kind = WIRE__KIND__KIND_HOST,
                                      .name = "host",
                                      .total_bytes = 8 * GIB,
                                      .transport_note = ""}};
    const struct options options[] = {options_of(&devices[0]), options_of(&devices[1])};
    struct broker *broker =
        broker_new(&(struct broker_host){.send = note_limits, .forget = forget_nothing}, 1, devices,
                   options, 2, "", 1);
    const int r = config_set_limits(&config, broker, &error);
    struct identity *root = identity_new(0, 0, NULL, 0, "");
    root->is_admin = true;
    struct client *client = broker_add_client(broker, root, "", NULL);
    identity_drop(root);
    broker_begin_session(client, &limits, NULL, -1);
    Wire__Empty empty = WIRE__EMPTY__INIT;
    struct error unused;
    broker_receive(client, &WIRE_MESSAGE(GET_LIMITS, get_limits, 1, &empty), &unused);
    broker_free(broker);
    return r;
}

static void limits_are_read_for_each_kind_of_subject(void) {
    CHECK_EQ(read_text("limit.user = 50%\nLimit.Client: 10G\n"
                       "[cuda:0]\nreserve.user.root = 60G\nlimit.user.root = 70G\n"
                       "[cuda]\nlimit.user.0 = 5G\nlimit.group.root = 6G\n"
                       "[host]\nlimit.cgroup./system.slice/a.service = 1G # comment\n"
                       "[cuda:7]\nlimit.user = 1G\n"),
             0);
    CHECK_EQ(config_add_argument(&config, "limit.group.0=7G", &error), 0);
    CHECK_EQ(config_add_argument(&config, "host.reserve.group.12=2G", &error), 0);
    CHECK_EQ(set_limits(), 0);
    CU_ASSERT_STRING_EQUAL(
        limits.text,
        "cuda:0 client  10 0; cuda:0 user  50 0; cuda:0 user 0 70 60; cuda:0 group 0 7 0; "
        "host cgroup /system.slice/a.service 1 0; host group 12 0 2; ");
}

static void a_bad_limit_names_its_line(void) {
    check_refused("\nlimit.user.nobody-at-all = much\n", ":2: limit cannot be \"much\"");
    check_refused("limit.team.x = 1G\n", "KIND is user, group or cgroup");
    check_refused("limit = 1G\n", "write limit.client");
    check_refused("limit.user.0 =\n", "give it a size");
    check_refused("reserve.user.0 = much\n", "reserve cannot be \"much\"");
    CHECK_EQ(read_text("reserve.user.1 = 60%\nreserve.user.2 = 60%\n"), 0);
    CHECK_EQ(set_limits(), -EINVAL);
    CHECK_HAS(error.text, ":2: 60.6 GiB cannot be reserved in cuda:0");
}

static void a_gpu_may_be_named_by_its_uuid(void) {
    CHECK_EQ(read_text("[GPU-AB000000-0000-0000-0000-000000000000]\ncapacity=1G\n"), 0);
    CU_ASSERT(options_of(&cuda1).capacity == GIB && options_of(&cuda0).capacity == OPTION_AUTO);
}

static void files_are_read_as_editors_and_people_write_them(void) {
    static const char *const files[] = {
        "\xef\xbb\xbf[host]\r\ncapacity = 4 GiB\r\n",    "\xef\xbb\xbf# mine\n[host]\ncapacity=4G",
        "  [ Host ]\n\tidle_ms = 1\n\tCapacity: 4GiB\n", "[host] ; RAM\ncapacity = 4GiB ; half\n",
        "[host]\ncapacity = \"4GiB\" # half\n",          "capacity = 1G\n\ncapacity = '4 GiB'\n",
    };
    for (size_t i = 0; i < LENGTH(files); i++) {
        CHECK_EQ(read_text(files[i]), 0);
        CHECK_EQ(options_of(&host).capacity, 4 * GIB);
    }
}

static void an_error_names_the_first_bad_line(void) {
    check_refused("[host]\n\ncapasity = 1G\nnonsense\n",
                  ":3: unknown option \"capasity\"; did you");
    check_refused("[host\ncapacity = x\n", ":1: write [MEMORY] or NAME = VALUE");
    check_refused("[gpu0]\ncapacity = 1G\n", "\"gpu0\" is no memory");
    check_refused("[host]\nlog_level = debug\n", ":2: log_level is for the whole daemon");
}

static void a_slip_gets_the_nearest_key(void) {
    check_refused("limt.user = 1G\n", ":1: unknown option \"limt.user\"; did you mean limit.user?");
    check_refused("reserve.groups.ml = 1G\n", "did you mean reserve.group.ml?");
    check_refused("\n[hots]\n\ncapacity = 1G\n", ":2: \"hots\" is no memory; did you mean host?");
    check_refused("\xef\xbb\xbf[cdua:1]\n", ":1: \"cdua:1\" is no memory; did you mean cuda:1?");
    CHECK_EQ(config_add_argument(&config, "limits.user.0=1G", &error), -EINVAL);
    CHECK_HAS(error.text, "did you mean limit.user.0?");
}

static void uncomment(char *sample) {
    /* Only prose has one space after the sign. */
    for (char *at = sample; (at = strstr(at, "\n#")); at++)
        if (at[2] != ' ' || (at[3] == ' ' && at[4] != ' '))
            at[1] = ' ';
}

static void the_sample_has_each_default_and_valid_examples(void) {
    char *sample = text_of_file_in("SAMPLE_CONFIG");
    CHECK_EQ(read_text(sample), 0);
    CU_ASSERT(list_is_empty(&config.settings));

    for (const struct option_spec *spec = option_specs; spec < option_specs + option_spec_count;
         spec++) {
        char line[128];
        snprintf(line, sizeof line, "\n#%s =%s%s\n", spec->name, *spec->default_text ? " " : "",
                 spec->default_text);
        if (spec->scopes & (SCOPE_MEMORY | SCOPE_DAEMON))
            CHECK_HAS(sample, line);
    }
    uncomment(sample);
    CHECK_EQ(read_text(sample), 0);
    CHECK_EQ(set_limits(), 0);
    CHECK_HAS(limits.text, "host user  1 0");
}

static void the_sample_of_the_last_release_opens_with_every_line_in_use(void) {
    char *sample = text_of_file_in("RELEASED_CONFIG");
    CHECK_EQ(read_text(sample), 0);
    uncomment(sample);
    CHECK_EQ(read_text(sample), 0);
    CHECK_EQ(options_of(&host).capacity, 4 * GIB);
    CHECK_EQ(options_of(&cuda1).cache_idle_ms, 60000);
    CHECK_EQ(set_limits(), 0);
    CHECK_HAS(limits.text, "host user  1 0");
    CHECK_HAS(limits.text, "cuda:0 cgroup /system.slice/batch.service 20 0");
    CHECK_HAS(limits.text, "cuda:0 group 100 0 8");
}

static void a_value_is_never_cut_at_a_quote(void) {
    check_refused("cache_idle_ms = 60'000\n", "cannot be \"60'000\"");
    check_refused("capacity = \"4\" GiB\n", "capacity cannot be");
}

static void only_a_comment_may_be_long(void) {
    char text[2048];
    snprintf(text, sizeof text, "#%1000s\ncapacity=4G\n", "capacity=1G");
    CHECK_EQ(read_text(text), 0);
    CHECK_EQ(options_of(&host).capacity, 4 * GIB);
    snprintf(text, sizeof text, "capacity=4%1000s\n", "G");
    check_refused(text, ":1: the line is longer");
}

static void what_is_not_a_text_file_is_refused(void) {
    static const char utf16[] = "\xff\xfe#\0\n\0c\0=\0\n";
    CHECK_EQ(read_bytes(utf16, sizeof utf16), -EINVAL);
    CHECK_HAS(error.text, "save the file as UTF-8");
    check_refused("# mine\r[host]\rcapacity=1G\r", ":1: a line ends in CR alone");
    CHECK_EQ(config_read_file(&config, "/", &error), -EISDIR);
    CHECK_EQ(config_read_file(&config, "/proc/self/none", &error), -ENOENT);
    CHECK_HAS(error.text, "cannot read /proc/self/none");
}

static void a_bad_argument_is_quoted(void) {
    config_clear(&config);
    CHECK_EQ(config_add_argument(&config, "capacity", &error), -EINVAL);
    CHECK_HAS(error.text, "--set capacity: write NAME=VALUE");
    CHECK_EQ(config_add_argument(&config, "cuda:x.capacity=1G", &error), -EINVAL);
    CHECK_HAS(error.text, "\"cuda:x\" is no memory");
    CU_ASSERT(list_is_empty(&config.settings));
}

static void priorities_and_limits_on_all_gpus_are_read(void) {
    CHECK_EQ(read_text("Priority.user = -1\nmax_priority.group.root = 5\n"
                       "[GPUs]\nlimit.user.root = 7G\n"),
             0);
    CHECK_EQ(set_limits(), 0);
    CU_ASSERT_STRING_EQUAL(limits.text, "gpus user 0 7 0; ");
    static const char *const wrong[][2] = {
        {"priority = 1\n", "write priority.user for all"},
        {"[cuda]\npriority.user = 1\n", "outside any memory's section"},
        {"max_priority.user = 1.5\n", "use a whole number"},
        {"priorty.user = 1\n", "did you mean priority.user"},
        {"[gpus]\ncapacity = 1G\n", "takes only limits"}};
    for (size_t i = 0; i < LENGTH(wrong); i++) {
        CHECK_EQ(read_text(wrong[i][0]), -EINVAL);
        CHECK_HAS(error.text, wrong[i][1]);
    }
    CHECK_EQ(read_text("[gpus]\nreserve.user.root = 1G\n"), 0);
    CHECK_EQ(set_limits(), -EINVAL);
}

static const struct test tests[] = {
    TEST(priorities_and_limits_on_all_gpus_are_read),
    TEST(the_narrower_section_wins_wherever_it_stands),
    TEST(an_argument_wins_over_any_section),
    TEST(a_gpu_may_be_named_by_its_uuid),
    TEST(limits_are_read_for_each_kind_of_subject),
    TEST(a_bad_limit_names_its_line),
    TEST(files_are_read_as_editors_and_people_write_them),
    TEST(an_error_names_the_first_bad_line),
    TEST(a_slip_gets_the_nearest_key),
    TEST(the_sample_has_each_default_and_valid_examples),
    TEST(the_sample_of_the_last_release_opens_with_every_line_in_use),
    TEST(a_value_is_never_cut_at_a_quote),
    TEST(only_a_comment_may_be_long),
    TEST(what_is_not_a_text_file_is_refused),
    TEST(a_bad_argument_is_quoted),
};
TESTS_MAIN("config", tests)
