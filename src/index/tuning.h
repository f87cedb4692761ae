/* What the tuner has measured of an index. */
#ifndef NF_INDEX_TUNING_H
#define NF_INDEX_TUNING_H

#include "index/steps/diagnosis.h"

/* The share of its neighbours that a query would miss beyond the usual, if it were as hard as any of its
 * difficulty: over some queries, the mean and the variance. */
typedef struct nf_risk {
    double mean, variance;
    double among_rows; /* the part of the mean that is from the dense and slow bands */
} nf_risk;

/* One measured way to search. */
typedef struct nf_setting {
    int64_t k, effort;
    double recall; /* less an allowance for the size of the sample */
    double cost;   /* by the fixed model, in bytes read for a query or their worth in time */
    nf_risk risk;  /* of the queries measured, on the first two ladders at NF_BASE_K */
} nf_setting;

enum { NF_MAX_RUNGS = 64 };

/* Recall against rising effort, for each of a few rising k, on one kind of query. */
typedef struct nf_ladder {
    uint32_t from, to; /* the difficulties that it speaks for (index/steps/diagnosis.h), both included */
    double share;      /* of the rows, those that have such a difficulty */
    int64_t queries;   /* that it was measured on */
    int64_t count;
    nf_setting rungs[NF_MAX_RUNGS];
} nf_ladder;

/* The ladders after the first two are bands. Each speaks for any query in its range, whatever its kind. */
enum {
    NF_ROW_LADDER,                    /* held-out rows */
    NF_USER_LADDER,                   /* tune_queries */
    NF_DENSE_BAND,                    /* those held-out rows that have the nearest neighbours */
    NF_SLOW_BAND = NF_DENSE_BAND + 2, /* those whose lists are NF_SLOWEST, and NF_SLOW, at any difficulty */
    NF_HARD_BAND = NF_SLOW_BAND + 2,  /* hard queries, by rising difficulty. Each range is open above */
    NF_LADDERS = NF_HARD_BAND + 6
};

typedef struct nf_reach {
    float distance; /* to a witness's k-th neighbour when the index was tuned */
    int32_t taken;  /* how many of the nodes added since the last review are within it */
} nf_reach;

/* A query of one of the first two ladders, whose nearest places show whether new nodes are hubs. */
typedef struct nf_witness {
    int32_t row;         /* a held-out node, or one of the tune_queries */
    nf_reach reaches[2]; /* at k = 1, and at NF_BASE_K */
} nf_witness;

enum { NF_WITNESSES = 128, NF_WITNESSED_LADDERS = NF_USER_LADDER + 1, NF_NO_SHARD = -1 };

typedef struct nf_witnesses {
    int64_t shard; /* NF_NO_SHARD for tune_queries */
    int64_t count;
    nf_witness all[NF_WITNESSES];
} nf_witnesses;

typedef struct nf_tuning {
    nf_ladder ladders[NF_LADDERS];
    uint32_t hardest; /* the greatest difficulty that the bands were measured at */
    nf_usual usual;
    nf_witnesses witnesses[NF_WITNESSED_LADDERS];
    /* The share of the rows' neighbours that lie beyond their nearest cell, their nearest two, and so on. */
    double beyond_cells[NF_MAX_CENTRES];
} nf_tuning;

#endif
