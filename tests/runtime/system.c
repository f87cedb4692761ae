/* Reading what the process was given, from made-up copies of /proc and /sys, and a call's budget. */
#include "support/harness.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "runtime/budget.h"
#include "runtime/system.h"

#define V1_UNLIMITED "9223372036854771712\n"

typedef struct machine {
    const char *name;
    int64_t resident, total, cores;
    const char *files[24]; /* each path, then its text */
} machine;

#define MEMINFO                                                                                              \
    "proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:    1000 kB\nSwapFree: 0 kB\n"
#define V2 "sys/fs/cgroup/"
#define V1 "sys/fs/cgroup/memory/"
#define V1_CPU "sys/fs/cgroup/cpu/"

/* clang-format off */
static const machine MACHINES[] = {
    {"no cgroups", 1024000, 1024000, NF_UNLIMITED, {MEMINFO}},
    {"swap", 2048, 5120, NF_UNLIMITED, {"proc/meminfo", "MemAvailable: 2 kB\nSwapFree: 3 kB\n"}},
    {"strict overcommit", 3072, 3072, NF_UNLIMITED, {
        "proc/meminfo", "MemAvailable: 900 kB\nSwapFree: 90 kB\nCommitLimit: 10 kB\nCommitted_AS: 7 kB\n",
        "proc/sys/vm/overcommit_memory", "2\n"}},
    {"version 2, unlimited", 1024000, 1024000, NF_UNLIMITED, {
        MEMINFO, "proc/self/cgroup", "0::/job\n",
        V2 "job/memory.max", "max\n", V2 "job/memory.high", "max\n", V2 "job/cpu.max", "max 100000\n"}},
    {"version 2, in a namespace", 2300, 2300, 2, {
        MEMINFO, "proc/self/cgroup", "0::/\n",
        V2 "memory.max", "3000\n", V2 "memory.current", "1000\n", V2 "cpu.max", "150000 100000\n",
        V2 "memory.stat", "anon 500\nfile 500\nshmem 200\ninactive_file 200\nactive_file 100\n"}},
    {"version 2, limited by ancestors", 500, 500, 3, {
        MEMINFO, "proc/self/cgroup", "0::/slurm/job/step/task\n",
        V2 "slurm/job/step/task/memory.max", "max\n", V2 "slurm/job/step/cpu.max", "800000 100000\n",
        V2 "slurm/job/step/memory.max", "2000\n", V2 "slurm/job/step/memory.current", "100\n",
        V2 "slurm/memory.max", "5000\n", V2 "slurm/memory.current", "4500\n",
        V2 "slurm/job/cpu.max", "30000 10000\n"}},
    {"version 2, over memory.high", 0, 0, 1, {
        MEMINFO, "proc/self/cgroup", "0::/a:b\n",
        V2 "a:b/memory.max", "9000\n", V2 "a:b/memory.high", "2000\n", V2 "a:b/memory.current", "2100\n",
        V2 "a:b/cpu.max", "1000 100000\n"}},
    {"version 2, more than the machine has", 1024000, 1024000, NF_UNLIMITED, {
        MEMINFO, "proc/self/cgroup", "0::/\n", V2 "memory.max", "99000000\n", V2 "memory.current", "0\n"}},
    {"version 1 beside 2, nested", 2700, 2700, 4, {
        MEMINFO, "proc/self/cgroup", "5:cpuset:/other\n4:memory:/job/task\n2:cpuacct,cpu:/job/task\n0::/\n",
        V1 "job/task/memory.limit_in_bytes", V1_UNLIMITED,
        V1 "job/memory.limit_in_bytes", "4000\n", V1 "job/memory.usage_in_bytes", "2000\n",
        V1 "job/memory.stat", "inactive_file 1\nactive_file 1\ntotal_inactive_file 300\ntotal_active_file 400\n",
        V1_CPU "job/task/cpu.cfs_quota_us", "-1\n",
        V1_CPU "job/cpu.cfs_quota_us", "200000\n", V1_CPU "job/cpu.cfs_period_us", "50000\n"}},
    {"version 1, in a container that is told the host's path", 900, 900, 2, {
        MEMINFO, "proc/self/cgroup", "4:memory:/docker/abc/inner\n2:cpu,cpuacct:/docker/abc\n",
        V1 "memory.limit_in_bytes", "4000\n", V1 "inner/memory.limit_in_bytes", "900\n",
        V1_CPU "cpu.cfs_quota_us", "200000\n", V1_CPU "cpu.cfs_period_us", "100000\n"}},
    {"nonsense", 1024000, 1024000, NF_UNLIMITED, {
        MEMINFO, "proc/self/cgroup", "\nwords\n1:cpu\n0::/\n", V2 "memory.max", "", V2 "cpu.max", "5"}},
};
/* clang-format on */

static void write_file(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs(text, file) >= 0, "cannot write %s", path);
    if (file) (void)fclose(file);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void check_machine(const machine *m) {
    char root[] = "/tmp/nearfield-system-XXXXXX";
    if (!mkdtemp(root)) {
        fail("cannot make a folder");
        return;
    }
    for (const char *const *file = m->files; *file; file += 2)
        write_file(root, file[0], file[1]);
    nf_free_memory memory = nf_system_free_memory(root);
    int64_t cores = nf_system_cpu_quota(root);
    EXPECT(memory.resident == m->resident && memory.total == m->total && cores == m->cores,
           "%lld and %lld bytes, and %lld cores", (long long)memory.resident, (long long)memory.total,
           (long long)cores);
    EXPECT(!nf_system_has_gpu_driver(root), "a GPU was made up");
    write_file(root, "dev/nvidiactl", "");
    EXPECT(nf_system_has_gpu_driver(root), "a GPU was missed");
    (void)nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static nf_status only_a_large_call_measures(trial *t, const void *argument) {
    (void)argument;
    char *memory;
    nf_budget_note_input(&t->call, 1 << 20);
    NF_NEW(t->device, memory, 1 << 20);
    EXPECT(!t->call.budget.measured, "a small call asked the system");
    NF_NEW(t->device, memory, 8 << 20);
    EXPECT(t->call.budget.measured, "a large call did not ask the system");
    EXPECT(nf_spare(t->device) > 0 && nf_spare(t->device) <= nf_system_installed_memory() / 2,
           "%lld bytes are spare", (long long)nf_spare(t->device));
    return NF_OK;
}

static nf_status arenas_share_the_host(trial *t, const void *argument) {
    (void)argument;
    nf_device *host = t->call.host;
    char *memory;
    int64_t spare = nf_spare(t->device), mark = nf_mark(host);
    NF_NEW(host, memory, 1 << 20);
    EXPECT(nf_spare(t->device) < spare, "the host's arena took nothing from the device's");
    nf_release(host, mark);
    EXPECT(nf_spare(t->device) == spare, "a release gave nothing back");
    return NF_OK;
}

static nf_status only_what_the_system_lacks_is_refused(trial *t, const void *argument) {
    (void)argument;
    t->call.budget = (nf_budget){.free = 1 << 20, .sharers = 1, .measured = true};
    EXPECT(nf_budget_take(&t->call, 8 << 20), "memory that has since become free was refused");
    EXPECT(nf_spare(t->device) > 0, "no step could go on");
    EXPECT(!nf_budget_take(&t->call, 2 * nf_system_free_memory("").total), "too much was allowed");
    return NF_OK;
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (const machine *m = MACHINES; m < MACHINES + COUNT(MACHINES); m++)
        if (begin_case(m->name)) check_machine(m);
    if (begin_case("no /proc"))
        EXPECT(nf_system_free_memory("/dev/null").resident > INT64_C(1) << 40, "it found a limit");
    run_trial("only a large call measures", only_a_large_call_measures, NULL);
    run_trial("arenas share the host", arenas_share_the_host, NULL);
    run_trial("only what the system lacks is refused", only_what_the_system_lacks_is_refused, NULL);
    return finish_tests();
}
