/* The hash map against an array. */
#include <stdbool.h>

#include "common/map.h"
#include "tests/support/runner.h"

enum { ITEMS = 3000 };

static struct item {
    bool present;
    struct map_entry entry;
} items[ITEMS];

/* Like addresses, the keys differ only in their high bits. */
static uint64_t key_of(const struct item *item) {
    return (uint64_t)(item - items) << 40;
}

static void it_finds_what_was_inserted_and_not_removed(void) {
    uint64_t state = test_seed();
    struct map map = {0};
    size_t count = 0;
    for (unsigned i = 0; i < 50000 * test_scale(); i++) {
        struct item *item = &items[test_random(&state, ITEMS)];
        REQUIRE(MAP_FIND(&map, key_of(item), struct item, entry) == (item->present ? item : NULL));
        if (item->present)
            map_remove(&map, &item->entry);
        else
            map_insert(&map, &item->entry, key_of(item));
        item->present = !item->present;
        count = item->present ? count + 1 : count - 1;
        REQUIRE(map.count == count);
    }
    map_clear(&map);
}

static void a_walk_sees_each_entry_once_while_it_removes_them(void) {
    for (size_t count = 0; count < 70; count++) {
        struct map map = {0};
        for (struct item *item = items; item < items + count; item++) {
            item->present = true;
            map_insert(&map, &item->entry, key_of(item));
        }
        MAP_FOR_EACH (struct item, item, &map, entry) {
            REQUIRE(item->present);
            item->present = false;
            map_remove(&map, &item->entry);
        }
        CHECK_EQ(map.count, 0);
        map_clear(&map);
    }
}

static const struct test tests[] = {
    TEST(it_finds_what_was_inserted_and_not_removed),
    TEST(a_walk_sees_each_entry_once_while_it_removes_them),
};
TESTS_MAIN("map", tests)
