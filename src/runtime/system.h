/* What the operating system gives this process. Each system has one file that answers: linux.c.
 *
 * `root` is put before the paths of the system's files. It is "" except in tests. */
#ifndef NF_RUNTIME_SYSTEM_H
#define NF_RUNTIME_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>

/* Stands for no limit, and leaves room for sums of sizes. */
#define NF_UNLIMITED (INT64_MAX / 4)

/* The bytes that the process can still allocate and fill. Cached files count as free. */
typedef struct nf_free_memory {
    int64_t resident; /* without swapping */
    int64_t total;    /* with it */
} nf_free_memory;

/* These two read files, which takes tens of microseconds. */
nf_free_memory nf_system_free_memory(const char *root);
/* The cores' worth of time that the process may use, rounded up. */
int64_t nf_system_cpu_quota(const char *root);

/* The cores that the calling thread may run on. */
int64_t nf_system_cores(void);

/* Whether the processor is a 64-bit Arm with the dot-product extension. */
bool nf_system_has_dot_product(void);

/* Whether NVIDIA's kernel driver is there to be used, which it is only beside a card. */
bool nf_system_has_gpu_driver(const char *root);

int64_t nf_system_installed_memory(void);

/* Asks for huge pages under memory that is aligned to them. */
void nf_system_advise_huge_pages(void *memory, int64_t bytes);

#endif
