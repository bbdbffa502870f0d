/* Announces the program's graph captures, so that the library's threads do not spoil them. */
#pragma once

/* A block that is freed during a capture is kept until the last one ends. */
void captures_note_free(void);
