/* gpucache_export(). The tests of PyTorch open the result in another process. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "tests/api/device.h"

static struct gpucache_segment segment_of(const void *address) {
    struct gpucache_segment segment = {.size = sizeof segment};
    OK(gpucache_export(address, &segment));
    MUST((size_t)((const char *)address - (char *)segment.base) < segment.bytes);
    return segment;
}

static void blocks_of_one_segment_have_one_handle(void) {
    static const unsigned char none[64];
    static const char *const options[] = {"transport=ipc", "transport=local"};
    for (size_t i = 0; i < LENGTH(options); i++) {
        gpucache_pool *pool = new_pool(options[i]);
        const struct gpucache_segment first = segment_of(new_block(pool, KIB, NULL)),
                                      second = segment_of(new_block(pool, KIB, NULL)),
                                      other = segment_of(new_block(pool, WHOLE, NULL) + MIB);
        CHECK_EQ(first.descriptor, -1);
        CHECK_EQ(other.bytes, WHOLE);
        CU_ASSERT(first.base == second.base && memcmp(first.handle, second.handle, 64) == 0);
        CU_ASSERT(memcmp(first.handle, other.handle, 64) != 0);
        CU_ASSERT(memcmp(first.handle, none, 64) != 0);
    }
}

static void each_page_has_a_descriptor(void) {
    static const char *const options[] = {"policy=paged,page_size=8MiB",
                                          "policy=paged,page_size=8MiB,transport=local"};
    for (size_t i = 0; i < LENGTH(options); i++) {
        char *block = new_block(new_pool(options[i]), WHOLE, NULL);
        for (size_t offset = 0; offset < WHOLE; offset += 8 * MIB) {
            const struct gpucache_segment page = segment_of(block + offset);
            CHECK_EQ(page.base, block + offset);
            CHECK_EQ(page.bytes, 8 * MIB);
            CU_ASSERT(page.descriptor > STDERR_FILENO);
            CHECK_EQ(fcntl(page.descriptor, F_GETFD), FD_CLOEXEC);
            OK(close(page.descriptor));
        }
    }
}

static void what_cannot_be_exported_says_why(void) {
    struct gpucache_segment segment = {0};
    char *block = new_block(new_pool(NULL), KIB, NULL);
    CHECK_FAILS(gpucache_export(block, NULL), -EINVAL, "segment");
    CHECK_FAILS(gpucache_export(block, &segment), -EINVAL, "size");
    segment.size = sizeof segment;
    CHECK_FAILS(gpucache_export(&segment, &segment), -EINVAL, "not in a live block");
    if (!with_daemon())
        return;
    OK(sandbox_daemon_stop(SIGTERM));
    AWAIT(gpucache_export(block, &segment) != 0);
    CHECK_FAILS(gpucache_export(block, &segment), -ENODEV, "has gone");
}

static const struct test tests[] = {
    TEST(blocks_of_one_segment_have_one_handle),
    TEST(each_page_has_a_descriptor),
    TEST(what_cannot_be_exported_says_why),
};
API_TESTS_MAIN("export", tests, ON_GPU)
