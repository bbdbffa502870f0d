/* Starting the tenants of this folder, and looking at them. */
#pragma once

#include "tests/shim/fixture.h"

/* The first three are the driver's enum kind. */
enum way { PLAIN, MAPPED, ORDERED, RUNTIME, WAYS };

/* Each has 14 MiB of these 20. */
#define TIGHT "capacity=20MiB"
#define SOON_IDLE "sleep_idle_ms=1", "sleep_turn_ms=50"
enum { LOAD_MIB = 14 };

/* Under --swap, or with no gpucache. It has started CUDA, and has no memory yet. */
struct actor *tenant_start(enum way way, bool swaps);
/* Under --swap, with its LOAD_MIB. */
struct actor *tenant_loaded(enum way way);
/* By gpucachectl, whose status it gives. */
int order(const char *command, const struct actor *tenant);
uint64_t asleep(const struct actor *tenant);
