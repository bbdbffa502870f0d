/* Taking over from the last daemon: its limits and events, and those in its roster. */
#pragma once

#include "daemon/broker/core/books.h"

/* Buries those of the roster that have ended without coming back. */
void recall_look_for_absent(struct broker *broker);
