#pragma once

enum { OTHER_RUNTIMES_ANSWER = 77 };

int cudaFree(void *pointer);
