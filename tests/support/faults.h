/* What the tests of faults share: a small job for each entry point, and allocations that fail on request. */
#ifndef NF_TESTS_SUPPORT_FAULTS_H
#define NF_TESTS_SUPPORT_FAULTS_H

#include "support/harness.h"
#include "support/wrap.h"

/* ---- faults_jobs.c ---- */

enum { ROWS = 600, WIDTH = 8, K = 4, PATH_BYTES = 512 };

typedef struct results {
    float reals[ROWS * WIDTH];
    int64_t ids[ROWS * K];
} results;

/* What one caller holds. */
typedef struct client {
    nf_context context;
    nf_internal_options internal;
    nf_error error;
    char path[PATH_BYTES]; /* a file of its own */
    nf_index *index;
    nf_sparse_matrix *matrix, *derived;
    nf_arrays *arrays;
    nf_file *file;
    nf_pca_model *pca;
    nf_kmeans_model *kmeans;
    nf_umap_model *umap;
    float map[ROWS * 2];
    results out;
} client;

typedef nf_status action(client *c);

typedef enum reach { ONE_DEVICE, DEVICES, DEVICES_AND_RANKS } reach;

typedef struct job {
    const char *name;
    action *prepare; /* may be NULL */
    action *act;     /* the call under test */
    action *inspect; /* may be NULL. Shows in `out` the state of what `prepare` or `act` made. */
    reach reach;
} job;

extern const job JOBS[];
extern const int64_t JOB_COUNT;

/* Makes the data, and a folder in TMPDIR that holds a saved index. */
void open_fixture(void);
void close_fixture(void);
const char *fixture_folder(void);
const job *job_named(const char *name);

/* Clients with different numbers may be in use at once. `devices` is 1 or 2. */
void open_client(client *c, int64_t number, int devices);
/* Frees what it holds, and removes its file. */
void clear_client(client *c);

/* Runs an action, which may be NULL and must succeed, on cleared results. Returns their hash. */
uint64_t must(action *work, client *c);
uint64_t hash_of_results(const client *c);
/* 0 if there is none. */
uint64_t hash_of_file(const char *path);

/* ---- faults_allocations.c, which the linker puts between the library and the system ---- */

/* An allocation of memory, a mapping or a thread. Threads are told apart by who started them, so these
 * repeat from run to run. */
typedef struct allocation {
    uint64_t thread, number;
} allocation;

typedef enum failure_mode { RECORD, FAIL_ONE, FAIL_FROM_ONE, FAIL_ALL } failure_mode;

/* Holds for every thread that is exposed to failures. RECORD forgets the allocations that were recorded
 * before. */
void set_failure_mode(failure_mode what, allocation which);
const allocation *recorded_allocations(int64_t *count);
/* Since set_failure_mode. */
int64_t refusals(void);

/* Exposes this thread, and those that it starts, under a name. 0 ends that. */
void expose(uint64_t name);

/* Blocks, mappings, threads and open GPUs that have not been given back. */
int64_t outstanding(void);

/* start_tests, with the further back end "mock": the CPU's table posing as the plug-in, which takes the
 * algorithms down their paths for GPUs. Its cuda:2 is of another model. */
void start_tests_or_mock(int argc, char **argv);
bool mocking(void);

#endif
