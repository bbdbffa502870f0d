/* The CUDA runtime's wheels have its headers, but not the crt folder that those include. This
 * stands in when no other is found. It is enough for a host compiler, to which nvcc's annotations
 * mean nothing. */
#pragma once

#define __host__
#define __device__
#define __device_builtin__
#define __cudart_builtin__
#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
