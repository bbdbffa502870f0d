/* Closing may wait for a kernel, which may wait for the very process that needs the memory. So it
 * has a thread to itself, and holds nothing that the others need. */
#pragma once

void *closer_run(void *unused);
