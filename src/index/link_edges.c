/* From neighbours to edges: prune by rank, keep the better half, and reverse that into the other half. */
#include "index/link.h"
#include "index/steps/link.h"
#include "ops/prune.h"

nf_status nf_link_lists(const nf_linking *self, const int32_t *lists, const uint64_t *extra_edges,
                        int64_t extra_count) {
    nf_device *home = self->home;
    int64_t nodes = self->nodes.rows.count, degree = self->degree, mark = nf_mark(home);
    int64_t reversed = nodes * (degree / 2), key_count = extra_count + reversed;
    nf_prune_job job = {lists, nodes, nf_candidates_for(degree), .degree = degree, .spared = self->spared};
    uint64_t *keys;
    NF_NEW(home, job.edges, nodes * degree);
    NF_DO(home, prune, &job);

    NF_NEW(home, keys, key_count);
    NF_COPY(home, keys, extra_edges, extra_count);
    NF_EACH(home, reverse_keys, reversed, .keys = keys + extra_count, .edges = job.edges, .degree = degree,
            .count = nodes);
    /* One value more than the nodes need, so that -1 sorts last. */
    NF_DO(home, sort, keys, key_count, 32, 32 + nf_bits_for(nodes + 1));
    NF_EACH(home, blend_edges, nodes, .edges = self->edges, .forward = job.edges, .keys = keys,
            .key_count = key_count, .degree = degree);
    nf_release(home, mark);
    return NF_OK;
}

nf_status nf_link_exactly(const nf_linking *self, const uint64_t *extra_edges, int64_t extra_count) {
    nf_call *call = self->call;
    nf_device *home = self->home;
    int64_t nodes = self->nodes.rows.count, k = nf_candidates_for(self->degree);
    nf_corpus corpus;
    nf_neighbor *found;
    int32_t *lists;
    NF_NEW(home, lists, nodes * k);
    NF_NEW(home, found, nodes * (k + 1));
    NF_TRY(nf_open_corpus(call, &self->nodes, &self->scaling, &corpus));
    NF_TRY(nf_search_into(call, &corpus, NULL, k + 1, 0, home, found));
    NF_EACH(home, list_others, nodes, .lists = lists, .found = found, .k = k);
    return nf_link_lists(self, lists, extra_edges, extra_count);
}
