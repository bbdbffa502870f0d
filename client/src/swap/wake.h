#pragma once

/* For an operator: brings back the pieces of all sets, which stay quiet. */
void sets_fetch(void);
