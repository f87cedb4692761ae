/* The code scan, which shortlists without the graph. It costs the same whatever the query, and needs no
 * measured effort. Every pointer is to the device's memory. */
#ifndef NF_OPS_CODE_SCAN_H
#define NF_OPS_CODE_SCAN_H

#include "ops/beam_search.h"

/* A prime, so that rows which repeat with a period still spread over all of them. */
enum { NF_SCAN_RUNS = 263 };

/* Scores every allowed node, and brackets its distance. Node n is in run n % NF_SCAN_RUNS, whose ceiling is
 * the least of its nodes'. So k nodes are no farther than the k-th least ceiling of a run, which is the
 * limit. The shortlist has each node whose floor is within it, at that floor and in any order. It is padded
 * with NF_NO_NEIGHBOR. */
typedef struct nf_code_scan_job {
    nf_scorer scorer;        /* by distance or by product */
    int64_t k, room;         /* k <= NF_SCAN_RUNS */
    float slack;             /* in standard errors */
    const uint32_t *allowed; /* a bit for each node, the lowest first; NULL allows all */
    nf_neighbor *shortlists; /* [queries][room] */
    uint8_t *crowded;        /* [queries] 1 if there were more than room for; the shortlist has any of them */
} nf_code_scan_job;

typedef struct nf_bracket {
    float floor, ceiling;
} nf_bracket;

/* A score's error grows with the length d that it stands for. So the ends are the roots of d^2 / 2 -+ margin
 * d = score + |q|^2 / 2, which still lie apart where the codes cannot tell near rows from each other. */
NF_SCALAR nf_bracket nf_bracket_of(const nf_code_scan_job *job, nf_query_fit fit, nf_record_terms terms,
                                   float score) {
    float margin = nf_unfused(job->slack, nf_standard_error(job->scorer.scoring, fit, terms));
    float square = score + score + fit.squares + nf_unfused(margin, margin);
    float middle = job->scorer.scoring == NF_BY_PRODUCT ? score : sqrtf(square > 0 ? square : 0);
    nf_bracket bracket = {middle - margin, middle + margin};
    return bracket;
}

#endif
