/* Why a request for memory has failed, who is in its way, and what to do. Other users' processes
 * are named only to an administrator. */
#pragma once

#include "daemon/broker/core/books.h"

/* Each returns a refusal's cause. */
typedef enum cause reporter(const struct waiter *waiter, bool names_all, struct error *report);
reporter report_shortage, report_deadlock;
/* The same without advice, for a request that waits. */
reporter report_obstacle;
