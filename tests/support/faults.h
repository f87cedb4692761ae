/* What the tests of faults share: a small job for each entry point, and allocations that fail on request. */
#ifndef NF_TESTS_SUPPORT_FAULTS_H
#define NF_TESTS_SUPPORT_FAULTS_H

#include "support/faults_allocations.h"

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
    nf_filter *filter;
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

#endif
