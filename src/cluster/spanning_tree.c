/* The host's part of a round of Borůvka's algorithm. */
#include "cluster/spanning_tree.h"

#include "ops/steps/basic.h"

/* Unlike graph/steps/union_find.h, this is for one thread, and works in the int32 array of new numbers. */
static int32_t find_set(int32_t *parents, int32_t node) {
    while (parents[node] != node)
        node = parents[node] = parents[parents[node]];
    return node;
}

nf_status nf_join_components(nf_spanning_tree *self, const nf_edge *lightest, int32_t *merged) {
    nf_device *host = self->call->host;
    int64_t rows = self->source.rows.count, before = self->components;
    NF_EACH(host, iota, before, .values = merged);
    for (int32_t c = 0; c < before; c++) {
        if (c % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(self->call));
        if (lightest[c].from < 0) continue;
        int32_t one = find_set(merged, c), other = find_set(merged, self->component_of[lightest[c].to]);
        if (one == other) continue;
        merged[nf_max(one, other)] = (int32_t)nf_min(one, other);
        self->edges[rows - self->components--] = lightest[c];
    }
    for (int32_t c = 0, count = 0; c < before; c++) /* a parent is lower, and so has its number already */
        merged[c] = merged[c] == c ? count++ : merged[merged[c]];
    NF_EACH(host, gather_ids, rows, .to = self->component_of, .from = merged, .picks = self->component_of);
    nf_advance(self->call, 0.5 * log((double)before / (double)self->components) / log((double)rows));
    return nf_poll(self->call);
}
