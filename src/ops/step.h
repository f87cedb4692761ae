/* Steps: the element-wise glue between operations, written once and compiled by every back end.
 *
 * Step `name` is a struct nf_name_args and a function nf_name(const nf_name_args *, int64_t i), entered in
 * its header's list as X(name, grain). A CPU thread takes at least `grain` values of i at a time. The calls
 * for different i run in any order, so they share memory only through the integer atomics. The registry,
 * steps.h, joins the lists. */
#ifndef NF_OPS_STEP_H
#define NF_OPS_STEP_H

#include "ops/device.h"

/* A step's number is its place in the registry, which an algorithm learns by linking. */
#ifdef __cplusplus
#define NF_DECLARE_STEP(name, grain) extern "C" const int nf_step_##name;
#else
#define NF_DECLARE_STEP(name, grain) extern const int nf_step_##name;
#endif

/* Tells a CPU of memory that a later i will read. A GPU has other threads to run meanwhile. */
#ifdef __CUDACC__
#define NF_PREFETCH(address) ((void)(address))
#else
#define NF_PREFETCH(address) __builtin_prefetch(address)
#endif

/* NF_EACH(device, iota, n, .values = ids) runs a step for i in [0, n). Fields left out are zero. */
#define NF_EACH(device, name, count, ...)                                                                    \
    NF_DO(device, each, nf_step_##name, count, (&(nf_##name##_args){__VA_ARGS__}))

#endif
