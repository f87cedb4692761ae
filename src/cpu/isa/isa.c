/* Choosing the instruction set, when a CPU device is opened. */
#include "cpu/isa/isa.h"

#include <stdlib.h>

#include "runtime/system.h"

typedef struct choice {
    const char *name;
    const nf_isa *(*find)(void); /* NULL if this processor lacks it */
} choice;

static const nf_isa *find_avx512(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni"))
        return &nf_avx512_isa;
#endif
    return NULL;
}

/* No processor has AVX2 and FMA without F16C, which not every compiler can ask about. */
static const nf_isa *find_avx2(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &nf_avx2_isa;
#endif
    return NULL;
}

static const nf_isa *find_neon(void) {
#if defined(__aarch64__)
    return nf_system_has_dot_product() ? &nf_dotprod_isa : &nf_neon_isa;
#else
    return NULL;
#endif
}

static const nf_isa *find_scalar(void) {
    return &nf_scalar_isa;
}

/* The fastest first. */
static const choice CHOICES[] = {
    {"avx512", find_avx512}, {"avx2", find_avx2}, {"neon", find_neon}, {"scalar", find_scalar}};

nf_status nf_choose_isa(nf_device *device) {
    const char *name = device->call->internal.isa ? device->call->internal.isa : getenv("NEARFIELD_ISA");
    for (size_t i = 0; i < sizeof CHOICES / sizeof *CHOICES; i++) {
        if (name && *name ? strcmp(name, CHOICES[i].name) != 0 : !CHOICES[i].find()) continue;
        NF_REQUIRE(device->call, CHOICES[i].find(),
                   "NEARFIELD_ISA is \"%s\", which this processor does not support", name);
        device->state = (void *)&CHOICES[i];
        return NF_OK;
    }
    return NF_FAIL(device->call, NF_INVALID,
                   "NEARFIELD_ISA is \"%.64s\", but must be \"scalar\", \"avx2\", \"avx512\" or \"neon\"",
                   name);
}

const nf_isa *nf_cpu_isa(const nf_device *device) {
    return ((const choice *)device->state)->find();
}

const char *nf_cpu_isa_name(const nf_device *device) {
    return ((const choice *)device->state)->name;
}
