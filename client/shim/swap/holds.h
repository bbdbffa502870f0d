/* What keeps a whole process awake, because its memory may be used past the gate. */
#pragma once

/* For good. `reason` lasts, and the first one is shown. It may come before the shim has started. */
void hold_awake(const char *reason);
/* The same from outside the gate, for what is about to go past it. It returns once all is awake. */
void hold_and_wake(const char *reason);
/* Looks at the process, and returns the reason for which it is held, or NULL. */
const char *holds_check(void);
/* The same without looking. */
const char *holds_reason(void);
/* Once the library is there. */
void holds_start(void);
