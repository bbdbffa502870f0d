/* Intrusive, circular, doubly linked lists. */
#pragma once

#include <stdbool.h>

#include "common/macros.h"

struct list {
    struct list *next, *prev;
};
#define LIST_INIT(list)                                                                            \
    { &(list), &(list) }

static inline void list_init(struct list *list) {
    list->next = list->prev = list;
}

static inline bool list_is_empty(const struct list *list) {
    return list->next == list;
}

static inline void list_append(struct list *list, struct list *link) {
    link->next = list;
    link->prev = list->prev;
    list->prev->next = link;
    list->prev = link;
}

/* Leaves the link as an empty list, so that removing it again does nothing. */
static inline void list_remove(struct list *link) {
    link->prev->next = link->next;
    link->next->prev = link->prev;
    list_init(link);
}

static inline void list_move(struct list *list, struct list *link) {
    list_remove(link);
    list_append(list, link);
}

static inline void *list_item_(const struct list *list, struct list *link, size_t offset) {
    return link == list ? NULL : (char *)link - offset;
}

static inline void *list_pop_(struct list *list, size_t offset) {
    struct list *first = list->next;
    if (first == list)
        return NULL;
    list->next = first->next;
    list->next->prev = list;
    list_init(first);
    return (char *)first - offset;
}

/* These give NULL where there is no such item. */
#define LIST_FIRST(list, type, member)                                                             \
    ((type *)list_item_(list, (list)->next, offsetof(type, member)))
#define LIST_LAST(list, type, member)                                                              \
    ((type *)list_item_(list, (list)->prev, offsetof(type, member)))
#define LIST_POP(list, type, member) ((type *)list_pop_(list, offsetof(type, member)))
#define LIST_NEXT(list, item, type, member)                                                        \
    ((type *)list_item_(list, (item)->member.next, offsetof(type, member)))

/* Declares `item`. The body may remove it, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declarator take none */
#define LIST_FOR_EACH(type, item, list, member)                                                    \
    for (type *item = LIST_FIRST(list, type, member), *item##_next;                                \
         item && (item##_next = LIST_NEXT(list, item, type, member), true); item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */
