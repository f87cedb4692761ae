/* Scattering the fuzzy graph over a group. Rank 0 has made the whole, and each rank gets the rows of its
 * even share, on its host. */
#include "graph/fuzzy.h"

/* The header that rank 0 broadcasts. The entry at which each rank's rows begin follows, then the
 * total. */
enum { K, HEAVIEST, HAS_RADII, STARTS };

static nf_status broadcast_header(nf_call *call, const nf_fuzzy_graph *whole, int64_t nodes,
                                  int64_t **header) {
    int64_t count = STARTS + call->ranks + 1;
    NF_NEW_FILLED(call->host, *header, count, 0);
    if (call->rank == 0) {
        (*header)[K] = whole->k;
        (*header)[HAS_RADII] = whole->radii != NULL;
        (*header)[HEAVIEST] = nf_float_bits(whole->heaviest);
        for (int64_t peer = 0; peer <= call->ranks; peer++)
            NF_COPY(call->device, *header + STARTS + peer,
                    whole->matrix.offsets + nf_share_start(call, peer, nodes, NF_NODE_BLOCK), 1);
    }
    return nf_all_reduce(call, call->host, NF_SUM, *header, count);
}

/* Rank r receives items [cuts[r], cuts[r + 1]) of rank 0's array, which is at `home`. */
static nf_status scatter(nf_call *call, const nf_device *home, const void *array, int64_t item_bytes,
                         const int64_t *cuts, void *own) {
    int64_t ranks = call->ranks, bytes = (cuts[call->rank + 1] - cuts[call->rank]) * item_bytes;
    nf_message *sent;
    NF_NEW_FILLED(call->host, sent, 2 * ranks, 0);
    nf_message *received = sent + ranks;
    if (call->rank > 0) {
        received[0] = (nf_message){own, bytes};
        return nf_all_to_all(call, call->host, sent, received);
    }
    for (int64_t peer = 1; peer < ranks; peer++)
        sent[peer] =
            (nf_message){(char *)array + cuts[peer] * item_bytes, (cuts[peer + 1] - cuts[peer]) * item_bytes};
    NF_TRY(nf_copy_bytes(call->device, own, array, bytes));
    return nf_all_to_all(call, home, sent, received);
}

static nf_status scatter_rows(nf_call *call, const nf_fuzzy_graph *whole, const int64_t *starts,
                              nf_fuzzy_graph *part) {
    nf_share own = nf_own_share(call, part->nodes, NF_NODE_BLOCK);
    int64_t *cuts, *offsets;
    int32_t *columns;
    float *values;
    part->first = own.first;
    part->entries = starts[call->rank + 1] - starts[call->rank];
    NF_NEW(call->host, cuts, call->ranks + 1);
    NF_NEW(call->host, offsets, own.count + 1);
    NF_NEW(call->host, columns, part->entries);
    NF_NEW(call->host, values, part->entries);
    for (int64_t peer = 0; peer <= call->ranks; peer++)
        cuts[peer] = nf_share_start(call, peer, part->nodes, NF_NODE_BLOCK);
    NF_TRY(scatter(call, whole->home, whole->matrix.offsets, sizeof *offsets, cuts, offsets));
    NF_TRY(scatter(call, whole->home, whole->matrix.columns, sizeof *columns, starts, columns));
    NF_TRY(scatter(call, whole->home, whole->matrix.values, sizeof *values, starts, values));
    for (int64_t i = 0; i < own.count; i++)
        offsets[i] -= starts[call->rank];
    offsets[own.count] = part->entries;
    part->matrix = (nf_sparse){own.count, offsets, columns, values};
    return NF_OK;
}

static nf_status broadcast_values(nf_call *call, int64_t nodes, float **values) {
    if (call->rank > 0) NF_NEW(call->device, *values, nodes);
    return nf_broadcast(call, call->device, *values, nodes * (int64_t)sizeof **values);
}

nf_status nf_scatter_fuzzy_graph(nf_call *call, int64_t nodes, nf_fuzzy_graph *fuzzy) {
    const nf_fuzzy_graph whole = *fuzzy;
    int64_t *header;
    NF_TRY(broadcast_header(call, &whole, nodes, &header));
    *fuzzy = (nf_fuzzy_graph){.nodes = nodes,
                              .home = call->host,
                              .k = header[K],
                              .degrees = whole.degrees,
                              .radii = whole.radii,
                              .heaviest = nf_bits_float((uint32_t)header[HEAVIEST])};
    NF_TRY(scatter_rows(call, &whole, header + STARTS, fuzzy));
    NF_TRY(broadcast_values(call, nodes, &fuzzy->degrees));
    return header[HAS_RADII] ? broadcast_values(call, nodes, &fuzzy->radii) : NF_OK;
}
