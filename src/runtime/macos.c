/* runtime/system.h on macOS, which has no quotas, affinity, huge pages or nameless files. */
#include "runtime/system.h"

#include <errno.h>
#include <fcntl.h>
#include <mach/mach.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "runtime/scalar.h"

/* ---- Memory ---- */

/* Speculative pages are counted both as free and as files'. Swap grows on demand, so any page that is not
 * wired can be had. */
nf_free_memory nf_system_free_memory(const char *root) {
    (void)root;
    int64_t installed = nf_system_installed_memory(), page = (int64_t)vm_kernel_page_size;
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    host_t host = mach_host_self();
    kern_return_t result = host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    (void)mach_port_deallocate(mach_task_self(), host);
    if (result != KERN_SUCCESS) return (nf_free_memory){installed, installed};
    int64_t spare = (int64_t)pages.free_count - pages.speculative_count + pages.external_page_count +
                    pages.purgeable_count;
    int64_t total = installed - page * pages.wire_count;
    return (nf_free_memory){nf_clamp(page * spare, 0, total), total};
}

int64_t nf_system_installed_memory(void) {
    return (int64_t)sysconf(_SC_PHYS_PAGES) * nf_system_page_bytes();
}

int64_t nf_system_page_bytes(void) {
    return sysconf(_SC_PAGESIZE);
}

void nf_system_advise_huge_pages(void *memory, int64_t bytes) {
    (void)memory;
    (void)bytes;
}

/* MADV_DONTNEED would keep the contents, and swap them out. */
void nf_system_discard_pages(void *pages, int64_t bytes) {
    (void)madvise(pages, (size_t)bytes, MADV_FREE);
}

void *nf_system_map_with_tail(const void *pages, int64_t bytes, int64_t total) {
    (void)pages;
    (void)bytes;
    (void)total;
    return NULL;
}

void nf_system_unmap(void *mapping, int64_t total) {
    (void)munmap(mapping, (size_t)total);
}

/* ---- Cores ---- */

int64_t nf_system_cpu_quota(const char *root) {
    (void)root;
    return NF_UNLIMITED;
}

int64_t nf_system_cores(void) {
    return sysconf(_SC_NPROCESSORS_ONLN);
}

/* All Apple silicon has it. */
bool nf_system_has_dot_product(void) {
#if defined(__aarch64__)
    return true;
#else
    return false;
#endif
}

bool nf_system_has_gpu_driver(const char *root) {
    (void)root;
    return false;
}

/* ---- Threads ---- */

void nf_system_open_condition(pthread_cond_t *condition) {
    pthread_cond_init(condition, NULL);
}

bool nf_system_timed_wait(pthread_cond_t *condition, pthread_mutex_t *lock, long nanoseconds) {
    return pthread_cond_timedwait_relative_np(condition, lock, &(struct timespec){0, nanoseconds}) == 0;
}

/* Its locks all prefer writers. */
void nf_system_open_rwlock(pthread_rwlock_t *lock) {
    pthread_rwlock_init(lock, NULL);
}

/* ---- Files ---- */

int nf_system_create_nameless(const char *folder, mode_t mode) {
    (void)folder;
    (void)mode;
    return -1;
}

bool nf_system_name_file(int nameless, const char *path) {
    (void)nameless;
    (void)path;
    errno = ENOTSUP;
    return false;
}

/* fsync leaves the data in the drive's cache, but is all that some network file systems offer. */
bool nf_system_sync(int descriptor) {
    if (fcntl(descriptor, F_FULLFSYNC) == 0) return true;
    return (errno == ENOTSUP || errno == ENOTTY || errno == EINVAL) && fsync(descriptor) == 0;
}
