/* runtime/system.h on Linux. Limits come from /proc, rlimits and cgroups of both versions, and what cannot be
 * read limits nothing. */
#include "runtime/system.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "runtime/scalar.h"

enum { KILOBYTE = 1024, STRICT_OVERCOMMIT = 2 };

/* ---- The kernel's files ---- */

typedef struct contents {
    char text[8192];
} contents;

/* A missing file is empty. */
static const char *read_file(contents *into, const char *folder, const char *name) {
    char path[PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX ? fopen(path, "re") : NULL;
    into->text[file ? fread(into->text, 1, sizeof into->text - 1, file) : 0] = '\0';
    if (file) (void)fclose(file);
    return into->text;
}

/* The number that `text` begins with. Files say that there is no limit with "max", -1 or almost 2^63. */
static int64_t number_in(const char *text, int64_t otherwise) {
    char *end;
    long long value = strtoll(text, &end, 10);
    return end == text || value < 0 || value >= NF_UNLIMITED ? otherwise : value;
}

static int64_t read_number(const char *folder, const char *name, int64_t otherwise) {
    contents file;
    return number_in(read_file(&file, folder, name), otherwise);
}

/* The number on the line that begins with `key`. */
static int64_t field(const char *text, const char *key, int64_t otherwise) {
    for (const char *at = text; (at = strstr(at, key)); at++)
        if (at == text || at[-1] == '\n') return number_in(at + strlen(key), otherwise);
    return otherwise;
}

/* ---- Cgroups ---- */

/* Finds the process's group in /proc/self/cgroup, whose lines are "id:controller,controller:path". Version 2
 * lists no controllers, and has those that version 1 lacks. */
static const char *find_group(char *lines, const char *controller, int *version) {
    const char *unified = NULL;
    for (char *line; (line = strsep(&lines, "\n"));) {
        (void)strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (controllers && !*controllers) unified = line;
        *version = 1;
        for (const char *name; (name = strsep(&controllers, ","));)
            if (strcmp(name, controller) == 0) return line;
    }
    *version = 2;
    return unified;
}

typedef int64_t (*group_limit)(const char *folder, int version);

/* The least of `limit` over the process's group and all the groups that contain it. */
static int64_t least_over_groups(const char *root, const char *controller, group_limit limit) {
    contents groups;
    char folder[PATH_MAX];
    int version;
    (void)read_file(&groups, root, "proc/self/cgroup");
    const char *path = find_group(groups.text, controller, &version);
    int mount = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, version == 1 ? controller : "");
    if (!path || mount >= PATH_MAX) return NF_UNLIMITED;

    /* A container may be told the host's path, but have only the end of it mounted. */
    for (; *path; path = strchrnul(path + 1, '/')) {
        (void)snprintf(folder + mount, sizeof folder - mount, "%s", path[1] ? path : "");
        if (access(folder, F_OK) == 0) break;
        folder[mount] = '\0';
    }
    int64_t least = limit(folder, version);
    for (char *slash; (slash = strrchr(folder + mount, '/'));) {
        *slash = '\0';
        least = nf_min(least, limit(folder, version));
    }
    return least;
}

static int64_t cores_of_group(const char *folder, int version) {
    contents file;
    const char *text = read_file(&file, folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max");
    int64_t quota = number_in(text, 0);
    if (!quota) return NF_UNLIMITED;
    int64_t period =
        version == 1 ? read_number(folder, "cpu.cfs_period_us", 0) : number_in(strchrnul(text, ' '), 0);
    return period ? nf_div_up(quota, period) : NF_UNLIMITED;
}

/* Above memory.max the group is killed, and above memory.high it is all but stopped. */
static int64_t free_in_group(const char *folder, int version) {
    bool old = version == 1;
    int64_t limit = read_number(folder, old ? "memory.limit_in_bytes" : "memory.max", NF_UNLIMITED);
    if (!old) limit = nf_min(limit, read_number(folder, "memory.high", NF_UNLIMITED));
    if (limit == NF_UNLIMITED) return limit;
    contents file;
    const char *stat = read_file(&file, folder, "memory.stat");
    int64_t cached = field(stat, old ? "total_active_file " : "active_file ", 0) +
                     field(stat, old ? "total_inactive_file " : "inactive_file ", 0) +
                     field(stat, "slab_reclaimable ", 0);
    int64_t used = read_number(folder, old ? "memory.usage_in_bytes" : "memory.current", 0);
    return nf_clamp(limit - used + cached, 0, limit);
}

/* ---- Memory ---- */

static int64_t free_under_rlimit(const char *root, int resource, const char *usage) {
    struct rlimit limit;
    contents file;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= NF_UNLIMITED) return NF_UNLIMITED;
    return (int64_t)limit.rlim_cur - KILOBYTE * field(read_file(&file, root, "proc/self/status"), usage, 0);
}

nf_free_memory nf_system_free_memory(const char *root) {
    contents file;
    const char *meminfo = read_file(&file, root, "proc/meminfo");
    int64_t resident = nf_min(KILOBYTE * field(meminfo, "MemAvailable:", NF_UNLIMITED / KILOBYTE),
                              least_over_groups(root, "memory", free_in_group));
    int64_t total = resident + KILOBYTE * field(meminfo, "SwapFree:", 0);
    total = nf_min(total, free_under_rlimit(root, RLIMIT_AS, "VmSize:"));
    total = nf_min(total, free_under_rlimit(root, RLIMIT_DATA, "VmData:"));
    if (read_number(root, "proc/sys/vm/overcommit_memory", 0) == STRICT_OVERCOMMIT) {
        int64_t limit = field(meminfo, "CommitLimit:", NF_UNLIMITED / KILOBYTE);
        total = nf_min(total, KILOBYTE * (limit - field(meminfo, "Committed_AS:", 0)));
    }
    total = nf_max(total, 0);
    return (nf_free_memory){nf_min(resident, total), total};
}

int64_t nf_system_installed_memory(void) {
    return (int64_t)sysconf(_SC_PHYS_PAGES) * nf_system_page_bytes();
}

int64_t nf_system_page_bytes(void) {
    return sysconf(_SC_PAGESIZE);
}

void nf_system_advise_huge_pages(void *memory, int64_t bytes) {
    (void)madvise(memory, (size_t)bytes, MADV_HUGEPAGE);
}

void *nf_system_map_with_tail(const void *pages, int64_t bytes, int64_t total) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *made = mmap(NULL, (size_t)total, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (made == MAP_FAILED) return NULL;
    if (mremap((void *)pages, 0, (size_t)bytes, MREMAP_MAYMOVE | MREMAP_FIXED, made) == made) return made;
    nf_system_unmap(made, total);
    return NULL;
}

void nf_system_unmap(void *mapping, int64_t total) {
    (void)munmap(mapping, (size_t)total);
}

void nf_system_discard_pages(void *pages, int64_t bytes) {
    (void)madvise(pages, (size_t)bytes, MADV_DONTNEED);
}

/* ---- Cores ---- */

int64_t nf_system_cpu_quota(const char *root) {
    return least_over_groups(root, "cpu", cores_of_group);
}

int64_t nf_system_cores(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                               : sysconf(_SC_NPROCESSORS_ONLN);
}

bool nf_system_has_gpu_driver(const char *root) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/dev/nvidiactl", root) < PATH_MAX && access(path, F_OK) == 0;
}

bool nf_system_has_dot_product(void) {
#if defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
}

/* ---- Threads ---- */

void nf_system_open_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool nf_system_timed_wait(pthread_cond_t *condition, pthread_mutex_t *lock, long nanoseconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += (until.tv_nsec + nanoseconds) / 1000000000;
    until.tv_nsec = (until.tv_nsec + nanoseconds) % 1000000000;
    return pthread_cond_timedwait(condition, lock, &until) == 0;
}

void nf_system_open_rwlock(pthread_rwlock_t *lock) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

/* ---- Files ---- */

/* Without privileges, such a file can be named only through /proc. */
int nf_system_create_nameless(const char *folder, mode_t mode) {
    return access("/proc/self/fd", X_OK) == 0 ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode) : -1;
}

bool nf_system_name_file(int nameless, const char *path) {
    char alias[32];
    (void)snprintf(alias, sizeof alias, "/proc/self/fd/%d", nameless);
    return linkat(AT_FDCWD, alias, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

bool nf_system_sync(int descriptor) {
    return fsync(descriptor) == 0;
}
