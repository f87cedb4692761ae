/* What POSIX leaves to each operating system. One file for each answers: linux.c and macos.c.
 *
 * `root` is put before the paths of the system's files. It is "" except in tests. */
#ifndef NF_RUNTIME_SYSTEM_H
#define NF_RUNTIME_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Stands for no limit, and leaves room for sums of sizes. */
#define NF_UNLIMITED (INT64_MAX / 4)

/* ---- Memory ---- */

/* The bytes that the process can still allocate and fill. Cached files count as free. */
typedef struct nf_free_memory {
    int64_t resident; /* without swapping */
    int64_t total;    /* with it */
} nf_free_memory;

/* Asking takes tens of microseconds. */
nf_free_memory nf_system_free_memory(const char *root);

int64_t nf_system_installed_memory(void);

int64_t nf_system_page_bytes(void);

/* Asks for huge pages under memory that is aligned to them. */
void nf_system_advise_huge_pages(void *memory, int64_t bytes);

/* Gives back whole pages of a mapping, whose contents are no longer needed. */
void nf_system_discard_pages(void *pages, int64_t bytes);

/* A new mapping of `total` bytes, whose first `bytes` show the same whole `pages` of a mapped file. The rest
 * is fresh memory. NULL where that cannot be had. */
void *nf_system_map_with_tail(const void *pages, int64_t bytes, int64_t total);
void nf_system_unmap(void *mapping, int64_t total);

/* ---- Cores ---- */

/* The cores' worth of time that the process may use, rounded up. Asking takes tens of microseconds. */
int64_t nf_system_cpu_quota(const char *root);

/* The cores that the calling thread may run on. */
int64_t nf_system_cores(void);

/* Whether the processor is a 64-bit Arm with the dot-product extension. */
bool nf_system_has_dot_product(void);

/* Whether NVIDIA's kernel driver is there to be used, which it is only beside a card. */
bool nf_system_has_gpu_driver(const char *root);

/* ---- Threads ---- */

/* A condition, and a wait on it of under a second, which setting the time of day cannot prolong. The wait
 * returns false if no signal came. */
void nf_system_open_condition(pthread_cond_t *condition);
bool nf_system_timed_wait(pthread_cond_t *condition, pthread_mutex_t *lock, long nanoseconds);

/* A lock that prefers writers, so that readers who overlap cannot keep one waiting for ever. */
void nf_system_open_rwlock(pthread_rwlock_t *lock);

/* ---- Files ---- */

/* Opens a new file for writing in `folder`, which goes with the process unless it is given a name. Returns -1
 * where there are no such files, as on NFS. */
int nf_system_create_nameless(const char *folder, mode_t mode);

/* These two return false, and set errno, if they fail. */
bool nf_system_name_file(int nameless, const char *path);
/* Waits until the file or folder would survive a loss of power. */
bool nf_system_sync(int descriptor);

#ifdef __cplusplus
}
#endif
#endif
