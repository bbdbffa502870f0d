/* A new daemon gives the last one's clients a moment to come back before it grants anything, since
 * they may have allocated while there was none. */
#pragma once

#include "daemon/broker/core/books.h"

static inline bool recovery_is_under_way(struct broker *broker) {
    return (broker->recovery.awaited > 0 || broker->recovery.may_lack_some) &&
           !is_due(broker, broker->recovery.until_ms);
}
