/* A process: who it is, its birth, its turns and its death. */
#include "tests/simulation/fiber.h"
#include "tests/simulation/module.h"
#include "tests/simulation/world.h"

#define IN_INNER_CGROUP (BIT(CGROUP_INNER) | BIT(CGROUP_OUTER))
#define FIRST_USER(jobs)                                                                           \
    { 1, 0, "/a/b/c", IN_INNER_CGROUP | BIT(GROUP_0) | (jobs) }

/* The second job runs inside the first, and the third is root's. */
static const struct person operators[] = {
    FIRST_USER(0), FIRST_USER(BIT(0)), {0, 0, "/", 0}, {0, 0, "/", 0}};
static const struct person workers[] = {
    {0, 0, "/", 0},
    {0, 0, "/a", BIT(CGROUP_OUTER) | BIT(GROUP_0 + 1)},
    {0, 0, "/", BIT(2)},
    {0, 7, "/ab", 0},
    FIRST_USER(0),
    FIRST_USER(BIT(0)),
    FIRST_USER(BIT(0) | BIT(1)),
    {1, 8, "/a/b", IN_INNER_CGROUP},
    {2, 0, "", BIT(GROUP_0) | BIT(GROUP_0 + 1)},
};

void process_start(unsigned place) {
    struct process *process = world_new(sizeof *process);
    process->place = place;
    process->pid = (uint32_t)++world.serial + 1;
    process->person = is_worker(process) ? &ANY_OF(workers) : &operators[place - WORKERS];
    process->subjects = process->person->subjects | BIT(USER_0 + process->person->uid) |
                        (is_worker(process) ? BIT(CLIENT_0 + place) : 0);
    process->is_alive = true;
    process->death_ms = TIME_NEVER;
    list_init(&process->inbox);
    list_init(&process->outbox);
    list_init(&process->fibers);
    list_init(&process->asks);
    list_init(&process->charges);
    space_init(&process->space);
    list_append(&world.processes, &process->link);
    world.places[place] = process;
    TRACE("place %u starts, as pid %u of uid %u", place, process->pid, process->person->uid);
    if (is_worker(process)) {
        process->module = module_reset(place);
        fiber_start(process, process->module->main, NULL);
    }
}

bool process_run(struct process *process) {
    return is_worker(process) ? fibers_run(process) : operator_read(process);
}

void process_give_turn(struct process *process) {
    if (!is_worker(process)) {
        operator_act(process);
        return;
    }
    fibers_wake(process, &process->calls, false);
    fibers_run(process);
}

void process_kill(struct process *process) {
    if (!process->is_alive)
        return;
    TRACE("place %u ends", process->place);
    process->is_alive = false;
    process->death_ms = world.now_ms;
    struct page *page = process->space.page;
    if (page && page_owner_lives(page))
        page->life.__data.__lock = FUTEX_OWNER_DIED;
    LIST_FOR_EACH (struct ask, ask, &process->asks, link)
        seen.pages_of_the_dead += asks_for_pages(ask);
    fibers_end(process);
    socket_close(process);
    space_clear(&process->space);
    world.disturbances++;
    world.has_news = true;
}
