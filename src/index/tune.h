/* What the tuner's files share. */
#ifndef NF_INDEX_TUNE_H
#define NF_INDEX_TUNE_H

#include "index/search.h"

/* Queries with their exact answers. */
typedef struct nf_ground_truth {
    nf_source queries;
    int64_t k;
    float *distances;        /* [queries][k] on the host */
    nf_diagnosis *diagnoses; /* [queries] on the host */
} nf_ground_truth;

typedef struct nf_tuner {
    nf_call *call;
    nf_contents *index;
    int64_t nodes; /* live, in all shards */

    /* Nodes of one shard serve as queries. Meanwhile, masked arrays stand in for these two shards' own. */
    nf_shard *shard, *shard_before, whole, whole_before;
    int32_t *held_out; /* on the host */
    int64_t held_out_count;

    int64_t kept_bits; /* that the last tuning chose, if the index has only been patched since; else 0 */

    nf_source queries;   /* the held-out rows, and then the hard queries */
    nf_source given;     /* a sample of tune_queries; there may be none */
    int32_t *given_rows; /* which, on the host */
} nf_tuner;

/* A large index holds out more, up to the second, since that adds little to its building. */
enum { NF_TUNING_QUERIES = 1000, NF_MOST_HELD_OUT = 4000, NF_HARD_QUERIES = 1024 };

/* A ladder ends once it misses no more than this. */
#define NF_LEAST_MISSED 0.003

/* From this effort on, the few further expansions of a small batch's beam search hardly add to its recall,
 * and a GPU runs it far sooner. */
enum { NF_LONG_EFFORT = 100 };

/* ---- tune_queries.c ---- */

/* Sets `nodes`, `shard` and `held_out_count`, which is 0 where the index is so small that it is scanned about
 * as fast as its graph is searched. */
void nf_size_hold_out(nf_tuner *self);

/* Fills in the rest, and masks the index until nf_end_hold_out. */
NF_CHECKED nf_status nf_begin_hold_out(nf_tuner *self);
NF_CHECKED nf_status nf_end_hold_out(const nf_tuner *self);

/* Sets what nf_usual can tell from the held-out nodes' records. */
NF_CHECKED nf_status nf_measure_records(const nf_tuner *self);

/* ---- tune_trial.c ---- */

/* `tally` may be NULL. */
NF_CHECKED nf_status nf_find_ground_truth(const nf_tuner *self, const nf_source *queries, int64_t k,
                                          nf_tally *tally, nf_ground_truth *truth);

/* One setting, tried on `count` of the queries: those that the host's `picks` name, or else the first. */
typedef struct nf_trial {
    nf_setting setting;
    const int32_t *picks;
    int64_t count;
    /* What running it fills in, with the setting's cost. The arrays are on the host. */
    double reranked;            /* nodes, for each query */
    int16_t *hits, *first_hits; /* [count] among the k, and for k = 1 */
    nf_diagnosis *diagnoses;
} nf_trial;

NF_CHECKED nf_status nf_run_trial(const nf_tuner *self, const nf_ground_truth *truth, nf_trial *trial);

/* The cost at which a ladder ends, since a scan is then cheaper even for a few queries. */
double nf_cost_ceiling(const nf_tuner *self);

void nf_add_rung(nf_ladder *ladder, nf_setting setting);

/* ---- tune_bits.c ---- */

/* The bits that a value most likely needs. */
int64_t nf_likely_bits(int64_t width);

/* Leaves the index coded with the bits at which these queries cost least, or with any `kept_bits` that still
 * serve. */
NF_CHECKED nf_status nf_choose_bits(const nf_tuner *self, const nf_ground_truth *truth);

/* ---- tune_bands.c ---- */

/* Fills the bands and `hardest`, given the truth of the tuner's queries at NF_BASE_K. */
NF_CHECKED nf_status nf_measure_bands(const nf_tuner *self, const nf_ground_truth *truth, int64_t larger_k);

/* Points `*order` at (difficulty, query) for queries [first, first + *count), ascending, on the host. It
 * leaves out those in clumps, and lowers `*count`. */
NF_CHECKED nf_status nf_order_by_difficulty(const nf_tuner *self, const nf_ground_truth *truth, int64_t first,
                                            int64_t *count, uint64_t **order);

#endif
