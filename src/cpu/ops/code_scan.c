/* The code scan. A task takes a query, and scores the nodes twice rather than keep anything for each. */
#include "ops/code_scan.h"

#include "cpu/cpu.h"
#include "cpu/isa/isa.h"
#include "cpu/workers.h"

typedef struct scanner {
    const nf_code_scan_job *job;
    const nf_code_kernels *kernels;
    int64_t query, next;
    int8_t *planes;
    int32_t nodes[NF_MAX_DEGREE];
    nf_bracket brackets[NF_MAX_DEGREE];
} scanner;

/* Brackets some more of the allowed nodes, and returns how many. */
static int64_t bracket_next(scanner *s) {
    const nf_code_scan_job *job = s->job;
    const nf_scorer *scorer = &job->scorer;
    float scores[NF_MAX_DEGREE];
    int64_t count = 0;
    for (; count < NF_MAX_DEGREE && s->next < scorer->nodes; s->next++) {
        s->nodes[count] = (int32_t)s->next;
        count += !job->allowed || nf_has_bit(job->allowed, s->next);
    }
    if (count) s->kernels->score(scorer, s->query, s->planes, s->nodes, count, scores);
    for (int64_t i = 0; i < count; i++)
        s->brackets[i] = nf_bracket_of(job, scorer->queries.fits[s->query],
                                       *nf_terms_at(&scorer->book, scorer->records, s->nodes[i]), scores[i]);
    return count;
}

static float find_limit(scanner s) {
    float ceilings[NF_SCAN_RUNS], limit = -INFINITY;
    for (int run = 0; run < NF_SCAN_RUNS; run++)
        ceilings[run] = INFINITY;
    for (int64_t count; (count = bracket_next(&s));)
        for (int64_t i = 0; i < count; i++) {
            float *least = &ceilings[s.nodes[i] % NF_SCAN_RUNS];
            if (s.brackets[i].ceiling < *least) *least = s.brackets[i].ceiling;
        }
    for (int run = 0; run < NF_SCAN_RUNS; run++) {
        int below = 0;
        for (int other = 0; other < NF_SCAN_RUNS; other++)
            below += ceilings[other] < ceilings[run];
        if (below < s.job->k && ceilings[run] > limit) limit = ceilings[run];
    }
    return limit;
}

static void scan_task(void *argument, int64_t query, nf_scratch scratch) {
    scanner s = *(const scanner *)argument;
    const nf_code_scan_job *job = s.job;
    nf_neighbor *list = job->shortlists + query * job->room;
    int64_t listed = 0;
    s.query = query;
    NF_CARVE(&scratch, s.planes, nf_planes_bytes(&job->scorer.book));
    nf_cut_planes(&job->scorer, query, s.planes);
    float limit = find_limit(s);
    for (int64_t count; listed <= job->room && (count = bracket_next(&s));)
        for (int64_t i = 0; i < count; i++)
            if (s.brackets[i].floor <= limit && listed++ < job->room)
                list[listed - 1] = nf_neighbor_at(s.brackets[i].floor, s.nodes[i]);
    job->crowded[query] = listed > job->room;
    while (listed < job->room)
        list[listed++] = NF_NO_NEIGHBOR;
}

nf_status nf_cpu_code_scan(nf_device *device, const nf_code_scan_job *job) {
    int64_t mark = nf_mark(device);
    nf_workers workers;
    NF_TRY(nf_make_workers(device, nf_planes_bytes(&job->scorer.book), &workers));
    NF_TRY(nf_run_workers(&workers, job->scorer.queries.count, scan_task,
                          &(scanner){job, .kernels = nf_cpu_isa(device)->codes}));
    nf_release(device, mark);
    return NF_OK;
}
