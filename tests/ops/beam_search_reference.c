/* Plain loops that follow ops/beam_search.h word for word. */
#include "ops/beam_search_reference.h"

static void visit(reference *r, int32_t node) {
    if (node < 0 || r->visited[node]) return;
    r->visited[node] = true;
    r->scored++;
    nf_neighbor own = scored(&r->job.scorer, r->query, node);
    int64_t at = r->size;
    for (; at > 0 && r->beam[at - 1].node > own; at--)
        r->beam[at] = r->beam[at - 1];
    r->beam[at] = (candidate){own, false};
    r->size = nf_min(r->size + 1, r->job.effort);
}

uint32_t edge_direction(const nf_scorer *scorer, int64_t near, int64_t far, int64_t word) {
    uint32_t bits = 0;
    for (int32_t j = 32 * (int32_t)word; j < 32 * (word + 1); j++)
        bits |= (uint32_t)(nf_decoded(&scorer->book, scorer->records, far, j) >
                           nf_decoded(&scorer->book, scorer->records, near, j))
                << j % 32;
    return bits;
}

static void follow_guided(reference *r, int64_t node) {
    const nf_beam_search_job *job = &r->job;
    const int32_t *edges = job->edges + node * job->degree;
    int64_t words = job->scorer.book.dims / 32, differing[NF_MAX_DEGREE] = {0};
    for (int32_t w = 0; w < words; w++) {
        uint32_t wanted = 0;
        for (int32_t j = 0; j < 32; j++)
            wanted |= (uint32_t)nf_query_is_above(&job->scorer, r->query, node, 32 * w + j) << j;
        for (int64_t e = 0; e < job->degree; e++)
            differing[e] +=
                __builtin_popcount(wanted ^ job->guidance.signs[(node * words + w) * job->degree + e]);
    }
    for (int64_t e = 0; job->guidance.at_random && e < job->degree; e++)
        differing[e] = (int64_t)(nf_random(node, e) % 1024);
    for (int64_t first = 0; first < job->degree; first += 32)
        for (int64_t taken = 0; taken < job->guidance.keep; taken++) {
            int64_t best = -1;
            for (int64_t e = first; e < nf_min(first + 32, job->degree); e++)
                if (edges[e] >= 0 && differing[e] >= 0 && (best < 0 || differing[e] < differing[best]))
                    best = e;
            if (best < 0) break;
            differing[best] = -1;
            visit(r, edges[best]);
        }
}

static void expand_all(reference *r) {
    const nf_beam_search_job *job = &r->job;
    for (int64_t step = 0;; step++, r->expanded++) {
        int64_t best = 0;
        while (best < r->size && r->beam[best].expanded)
            best++;
        if (best == r->size) return;
        r->beam[best].expanded = true;
        int64_t node = nf_neighbor_id(r->beam[best].node);
        if (job->guidance.signs && step < job->guidance.steps)
            follow_guided(r, node);
        else
            for (int64_t e = 0; e < job->degree; e++)
                visit(r, job->edges[node * job->degree + e]);
    }
}

bool is_allowed(const reference *r, int32_t node) {
    return !r->job.allowed || r->job.allowed[node / 32] >> node % 32 & 1;
}

static void write_shortlist(reference *r) {
    const nf_beam_search_job *job = &r->job;
    int64_t count = 0;
    float limit = INFINITY;
    for (const candidate *c = r->beam; c < r->beam + r->size && count < job->room; c++) {
        if (!is_allowed(r, nf_neighbor_id(c->node)) || nf_neighbor_distance(c->node) > limit) continue;
        r->shortlist[count++] = c->node;
        if (count == job->k) limit = nf_rerank_limit(job, r->query, c->node);
    }
    while (count < job->room)
        r->shortlist[count++] = NF_NO_NEIGHBOR;
    r->crowded = r->size == job->effort && nf_neighbor_distance(r->beam[r->size - 1].node) <= limit;
}

static void empty_beam(reference *r) {
    memset(r->visited, 0, (size_t)r->job.scorer.nodes);
    r->size = 0;
}

void search_by_beam(reference *r) {
    const nf_beam_search_job *job = &r->job;
    empty_beam(r);
    for (int64_t i = 0; i < job->recent_count; i++)
        visit(r, (int32_t)(job->scorer.nodes - 1 - i * job->recent_step));
    for (int32_t i = 0; i < job->entry_count - job->recent_count; i++) {
        int32_t id = job->entries ? nf_neighbor_id(job->entries[r->query * job->entry_stride + i]) : i;
        const uint8_t *nearest = job->scorer.queries.fits[r->query].nearest;
        if (job->portals) id = job->portals[nearest[i / NF_PORTALS] * NF_PORTALS + i % NF_PORTALS];
        if (id >= 0) visit(r, job->entry_map ? job->entry_map[id] : id);
    }
    expand_all(r);
    write_shortlist(r);
}

void search_by_brute_force(reference *r) {
    empty_beam(r);
    for (int32_t node = 0; node < r->job.scorer.nodes; node++)
        visit(r, node);
    r->scored -= r->job.scorer.nodes;
    write_shortlist(r);
}
