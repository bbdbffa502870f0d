/* What the machine and the cgroups leave for copies, read from a tree that the test makes. */
#include <sys/stat.h>

#include "client/src/base/host_room.h"
#include "common/bytes.h"
#include "common/macros.h"
#include "tests/support/runner.h"
#include "tests/support/sandbox.h"

static void make_machine(const char *cgroups) {
    static const char *const folders[] = {"proc",
                                          "proc/self",
                                          "sys",
                                          "sys/fs",
                                          "sys/fs/cgroup",
                                          "sys/fs/cgroup/job",
                                          "sys/fs/cgroup/job/step",
                                          "sys/fs/cgroup/memory"};
    sandbox_enter();
    sandbox_empty();
    for (size_t i = 0; i < LENGTH(folders); i++)
        REQUIRE(mkdir(folders[i], 0700) == 0);
    sandbox_write("proc/meminfo", "MemTotal: 4096 kB\nMemAvailable:    1024 kB\n");
    sandbox_write("proc/self/cgroup", cgroups);
}

static void the_tightest_ancestor_counts_less_its_page_cache(void) {
    make_machine("0::/job/step\n");
    sandbox_write("sys/fs/cgroup/job/step/memory.max", "max\n");
    CHECK_EQ(host_room("."), MIB);
    sandbox_write("sys/fs/cgroup/job/memory.max", "9000\n");
    sandbox_write("sys/fs/cgroup/job/memory.current", "8000\n");
    sandbox_write("sys/fs/cgroup/job/memory.stat", "active_file 7\ninactive_file 500\n");
    CHECK_EQ(host_room("."), 1500);
    sandbox_write("sys/fs/cgroup/job/memory.high", "7000\n");
    CHECK_EQ(host_room("."), 0);
}

static void a_container_sees_its_first_version_cgroup_at_the_top(void) {
    make_machine("5:cpu,cpuacct:/elsewhere\n4:memory:/docker/1234\n");
    sandbox_write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
    sandbox_write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2000\n");
    CHECK_EQ(host_room("."), 7000);
}

static const struct test tests[] = {
    TEST(the_tightest_ancestor_counts_less_its_page_cache),
    TEST(a_container_sees_its_first_version_cgroup_at_the_top),
};
TESTS_MAIN("host_room", tests)
