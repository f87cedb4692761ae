/* The reference beam search, on a job whose arrays are on the host. */
#ifndef NF_TESTS_OPS_BEAM_SEARCH_REFERENCE_H
#define NF_TESTS_OPS_BEAM_SEARCH_REFERENCE_H

#include "ops/sample_codes.h"

typedef struct candidate {
    nf_neighbor node;
    bool expanded;
} candidate;

typedef struct reference {
    nf_beam_search_job job;
    int64_t query, size, scored, expanded;
    candidate *beam;        /* [effort + 1] */
    bool *visited;          /* [nodes] */
    nf_neighbor *shortlist; /* [room] */
    bool crowded;
} reference;

/* A word of the signs of the edge from `near` to `far`. */
uint32_t edge_direction(const nf_scorer *scorer, int64_t near, int64_t far, int64_t word);

bool is_allowed(const reference *r, int32_t node);

/* These fill the shortlist, and say whether it is crowded. The second offers the beam every node. */
void search_by_beam(reference *r);
void search_by_brute_force(reference *r);

#endif
