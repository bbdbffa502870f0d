/* The names of memories. */
#include "common/macros.h"
#include "common/memory_name.h"
#include "tests/support/runner.h"

#define UUID "GPU-01234567-89ab-cdef-0123-456789abcdef"
#define OTHER_UUID "GPU-11234567-89ab-cdef-0123-456789abcdef"

static void each_form_is_read_in_any_letter_case(void) {
    static const struct {
        const char *text;
        struct memory_name name;
    } cases[] = {
        {"host", {NAMED_HOST, -1}},       {"Pinned", {NAMED_PINNED, -1}},
        {"cuda", {NAMED_CUDA, -1}},       {"CUDA:12", {NAMED_CUDA, 12}},
        {"managed", {NAMED_MANAGED, -1}}, {"managed:0", {NAMED_MANAGED, 0}},
        {"GPUs", {NAMED_GPUS, -1}},       {UUID, {NAMED_UUID, -1}},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        CHECK_EQ(memory_name_parse(cases[i].text).kind, cases[i].name.kind);
        CU_ASSERT(memory_name_parse(cases[i].text).device == cases[i].name.device);
    }
}

static void nothing_else_is_a_name(void) {
    static const char *const texts[] = {
        "",        ":0",      "cud",           "cuda0",  "cuda:", "cuda:-1",
        "cuda: 1", "cuda:1x", "cuda:12345678", "host:0", "hosts", "GPU-0123"};
    for (size_t i = 0; i < LENGTH(texts); i++) {
        CHECK_EQ(memory_name_parse(texts[i]).kind, NAMED_NOTHING);
        CU_ASSERT(!memory_name_covers(texts[i], "cuda:1", ""));
    }
}

static void a_gpu_answers_to_its_number_its_uuid_and_cuda(void) {
    CU_ASSERT(memory_name_covers("Cuda:1", "cuda:1", UUID));
    CU_ASSERT(memory_name_covers("cuda", "cuda:1", UUID));
    CU_ASSERT(memory_name_covers(UUID, "cuda:1", UUID));
    CU_ASSERT(!memory_name_covers("cuda:0", "cuda:1", UUID));
    CU_ASSERT(!memory_name_covers("managed:1", "cuda:1", UUID));
    CU_ASSERT(!memory_name_covers(OTHER_UUID, "cuda:1", UUID));
    CU_ASSERT(!memory_name_covers("gpus", "cuda:1", UUID));
    CU_ASSERT(!memory_name_covers("cuda", "host", ""));
    CU_ASSERT(memory_name_covers("HOST", "host", ""));
}

static const struct test tests[] = {
    TEST(each_form_is_read_in_any_letter_case),
    TEST(nothing_else_is_a_name),
    TEST(a_gpu_answers_to_its_number_its_uuid_and_cuda),
};
TESTS_MAIN("memory_name", tests)
