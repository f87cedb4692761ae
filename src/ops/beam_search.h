/* The beam search over a search graph, and the byte codes that it ranks by. Every pointer is to the device's
 * memory. */
#ifndef NF_OPS_BEAM_SEARCH_H
#define NF_OPS_BEAM_SEARCH_H

#include "ops/jobs.h"

enum {
    NF_MAX_DEGREE = 128,
    NF_MAX_EFFORT = 4096,
    NF_MAX_CODE_WIDTH = 32768, /* so that a code distance fits 31 bits */
    NF_CODE_ZERO = 128
};

/* Codes are padded with NF_CODE_ZERO to this many bytes, and their arrays are aligned to 32. */
NF_SCALAR int64_t nf_code_bytes(int64_t width) {
    return nf_round_up(width, 32);
}

/* `value` is a row's, already normalised under cosine. */
NF_SCALAR uint8_t nf_code_of(double value, double origin, double scale) {
    double steps = (value - origin) * scale;
    return (uint8_t)(NF_CODE_ZERO + (int)rint(steps > 127 ? 127 : steps > -127 ? steps : -127));
}

/* The square of the whole steps by which nf_code_of clips a value, up to this many. */
enum { NF_MOST_CLIPPING = 1 << 15 };

NF_SCALAR int32_t nf_clipping_of(double value, double origin, double scale) {
    double beyond = fabs((value - origin) * scale) - 127;
    int32_t steps = (int32_t)(beyond > NF_MOST_CLIPPING ? (double)NF_MOST_CLIPPING : beyond > 0 ? beyond : 0);
    return steps * steps;
}

/* How a row was quantised. */
typedef struct nf_code_fit {
    double scale;     /* the job's, or the row's own */
    int64_t clipping; /* the sum of nf_clipping_of */
} nf_code_fit;

typedef struct nf_encode_job {
    nf_rows rows;
    nf_metric metric;
    const double *origin;  /* [width]; all zero under dot */
    double scale;          /* 0, for dot's queries, takes each row's own: 127 over its largest magnitude */
    uint8_t *codes;        /* [rows][nf_code_bytes] */
    double *inverse_norms; /* [rows] filled under cosine, with the bits that `pack` gives */
    int64_t *bad_row;      /* lowered to any row with NaN or infinity, which gets codes too; may be NULL */
    nf_code_fit *fits;     /* [rows] may be NULL */
} nf_encode_job;

/* PathWeaver's direction-guided selection. Bit j of an edge's word w says whether its far end's code is above
 * its near end's in column 32 w + j. Those of the query, seen from the node, are compared with them, and of
 * each 32 edges only the `keep` that differ in the fewest bits are followed, the earlier edge on a tie. The
 * rest stay unseen. */
typedef struct nf_guidance {
    const uint32_t *signs; /* [nodes][nf_code_bytes / 32][degree]; NULL follows every edge */
    int64_t keep;
    int64_t steps;  /* expansions after which the cool-down follows every edge */
    bool at_random; /* for comparison: edge e of node n counts as differing in nf_random(n, e) % 1024 bits */
} nf_guidance;

/* For each query, a beam holds the `effort` best nodes so far by (code distance, node), starting from its
 * entries. The best that is not yet expanded has its edges followed, until none is left. Of the nodes then in
 * the beam that are allowed, the first `reranked` get direct distances, and the k best of those are the
 * list, padded with NF_NO_NEIGHBOR.
 *
 * The code distance is the sum of (q - c)^2, or under dot of -(q - NF_CODE_ZERO)(c - NF_CODE_ZERO).
 * Remembering which nodes were scored only saves work, so the result is the same on every back end. The
 * exception is a `small_batch` job, for which a back end may expand several of the best at once, unguided, in
 * a way that repeats. */
typedef struct nf_beam_search_job {
    nf_metric metric;
    int64_t count, code_bytes;  /* of queries, and of one row's codes */
    const uint8_t *query_codes; /* [count][code_bytes] */
    const uint8_t *codes;       /* [nodes][code_bytes] */
    const int32_t *edges;       /* [nodes][degree] distinct within a node; -1 for none */
    int64_t degree;
    nf_guidance guidance;

    /* Query i enters at the nodes of entries[i * entry_stride ...], each through `entry_map` unless that is
     * NULL. They may repeat, or be NF_NO_NEIGHBOR. Without `entries`, it enters at 0 to entry_count - 1,
     * likewise mapped. */
    const nf_neighbor *entries;
    int64_t entry_count, entry_stride;
    const int32_t *entry_map;

    int64_t effort, k;       /* k <= effort <= NF_MAX_EFFORT */
    const uint32_t *allowed; /* a bit for each node, the lowest first; NULL allows all */
    int64_t reranked; /* at least k; or 0, which lists the first k with their code distances as floats */
    const nf_points *queries, *nodes; /* for reranking: unpacked, with inverse norms under cosine */
    nf_neighbor *lists;               /* [count][k] */
    int64_t *tally;   /* may be NULL: [0] gains the code distances computed, [1] the nodes expanded */
    bool small_batch; /* the queries are so few that the time of one matters more than the work of all */
} nf_beam_search_job;

/* Scores every node for every query. The nodes are cut into `runs`, of which run r begins at nodes * r /
 * runs, and each run's winner is its best by (code distance, node), with that distance as a float. */
typedef struct nf_entry_scan_job {
    nf_metric metric;
    int64_t count, code_bytes;
    const uint8_t *query_codes, *codes;
    int64_t nodes, runs;  /* runs <= nodes */
    nf_neighbor *winners; /* [count][runs] */
} nf_entry_scan_job;

#endif
