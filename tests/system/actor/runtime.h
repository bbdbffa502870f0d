/* The actor's answer to "runtime". */
#pragma once

enum runtime { RUNTIME_NONE, RUNTIME_REAL, RUNTIME_SIMULATED };
