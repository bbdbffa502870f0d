/* gpucache for C++17: pools, buffers and allocators over gpucache.h, which has the full contracts.
 * Include this file; the declarations are in the folder gpucache/ beside it.
 *
 * It needs no CUDA header. Some parts do, so each is asked for with a macro:
 *
 *   GPUCACHE_WITH_THRUST   thrust_allocator
 *   GPUCACHE_WITH_CCCL     device_resource, managed_resource, pinned_resource, host_resource
 *   GPUCACHE_WITH_RMM      the same, which then throw RMM's exceptions
 *
 * Failures are thrown as gpucache::error. Destructors and the deallocate functions never throw:
 * they write the failure to stderr. A pool must outlive its buffers and its allocators' blocks.
 */
#ifndef GPUCACHE_HPP
#define GPUCACHE_HPP

#if __cplusplus < 201703L
#error "gpucache.hpp needs C++17: compile with -std=c++17, or include gpucache.h"
#endif

#include "gpucache/allocator.hpp"
#include "gpucache/buffer.hpp"
#include "gpucache/error.hpp"
#include "gpucache/named_buffer.hpp"
#include "gpucache/pool.hpp"
#include "gpucache/pressure.hpp"
#include "gpucache/stream.hpp"

#endif

/* These are outside the guard, so they can be asked for after a first #include. */
#ifdef GPUCACHE_WITH_THRUST
#include "gpucache/thrust.hpp"
#endif
#if defined(GPUCACHE_WITH_CCCL) || defined(GPUCACHE_WITH_RMM)
#include "gpucache/cccl.hpp"
#endif
