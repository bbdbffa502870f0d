/* Reading what the library prints. */
#pragma once

#include "tests/api/fixture.h"
#include "tests/support/text.h"

/* What is written to stderr between the two calls. The text is valid until the next capture ends.
 */
void capture_stderr(void);
const char *captured_stderr(void);
/* The same for a stream to print to. */
FILE *capture_file(void);
const char *captured_file(void);

/* A folder that is removed after the test. */
const char *scratch_folder(void);

/* On the default stream, with the policy's own alignment. */
char *labelled_block(gpucache_pool *pool, size_t size, const char *label);
