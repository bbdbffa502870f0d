/* See host_defines.h. The original only checks the host compiler on nvcc's behalf. */
