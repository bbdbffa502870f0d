/* Priorities. The settings give each process a default and a ceiling, by the narrowest of its user,
 * cgroups and groups that has one; its innermost job that asks for another has that. */
#pragma once

#include "daemon/broker/core/books.h"

int32_t payer_priority(const struct payer *payer);
int32_t payer_max_priority(const struct payer *payer);
/* After a change of the settings, or of a job's. */
void priorities_update(struct broker *broker);
