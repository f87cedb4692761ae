/* The single-linkage hierarchy of a spanning tree, and DBSCAN's clusters from cutting it.
 *
 * Many edges tie under mutual reachability. As in Prim's algorithm from row 0, they are taken from the root
 * outwards, so tied rows join one growing cluster and never form several of their own. */
#include "cluster/hierarchy.h"

typedef struct vertex {
    int32_t degree, edges; /* the exclusive or of the numbers of its remaining edges */
} vertex;

/* Peels leaves off until the root is left. Edges come out pointing away from it, each after its parent's. */
static nf_status orient(nf_device *host, const nf_edge *edges, int64_t rows, int32_t root,
                        nf_edge *oriented) {
    int64_t mark = nf_mark(host), left = rows - 1;
    vertex *vertices;
    NF_NEW_FILLED(host, vertices, rows, 0);
    for (int32_t e = 0; e < rows - 1; e++) {
        vertex *from = &vertices[edges[e].from], *to = &vertices[edges[e].to];
        *from = (vertex){from->degree + 1, from->edges ^ e};
        *to = (vertex){to->degree + 1, to->edges ^ e};
        if (e % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(host->call));
    }
    for (int32_t start = 0; start < rows; start++)
        for (int32_t leaf = start; leaf != root && vertices[leaf].degree == 1;) {
            int32_t e = vertices[leaf].edges, parent = edges[e].from ^ edges[e].to ^ leaf;
            oriented[--left] = (nf_edge){parent, leaf, edges[e].weight};
            vertices[leaf].degree = 0;
            vertices[parent] = (vertex){vertices[parent].degree - 1, vertices[parent].edges ^ e};
            leaf = parent;
            if (left % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(host->call));
        }
    nf_release(host, mark);
    return NF_OK;
}

/* A stable sort, by each half of the weights in turn. The low halves of `keys` get the edges' numbers. */
static nf_status sort_by_weight(nf_device *host, const nf_edge *edges, int64_t count, uint64_t *keys) {
    for (int shift = 0; shift <= 32; shift += 32) {
        for (int64_t i = 0; i < count; i++) {
            uint32_t e = (uint32_t)(shift ? keys[i] : (uint64_t)i);
            keys[i] = nf_pair((uint32_t)(nf_double_key(edges[e].weight) >> shift), e);
            if (i % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(host->call));
        }
        NF_DO(host, sort, keys, count, 32, 64);
    }
    return NF_OK;
}

/* A union-find by size, whose roots know their node of the hierarchy. */
typedef struct set {
    int32_t parent;
    uint32_t node, size;
} set;

static set *find_root(set *sets, int32_t member) {
    while (sets[member].parent != member)
        member = sets[member].parent = sets[sets[member].parent].parent;
    return &sets[member];
}

nf_status nf_single_linkage(const nf_spanning_tree *tree, nf_merge_row *merges) {
    enum { AHEAD = 8 }; /* edges come by weight, and so from all over memory */
    nf_device *host = tree->call->host;
    int64_t rows = tree->source.rows.count, mark = nf_mark(host);
    int32_t root = 0;
    nf_edge *edges;
    uint64_t *keys;
    set *sets;
    NF_NEW(host, edges, rows - 1);
    NF_NEW(host, keys, rows - 1);
    NF_NEW(host, sets, rows);
    for (int32_t v = 0; v < rows; v++) {
        sets[v] = (set){v, (uint32_t)tree->row_of[v], 1};
        if (!tree->row_of[v]) root = v;
    }
    NF_TRY(orient(host, tree->edges, rows, root, edges));
    NF_TRY(sort_by_weight(host, edges, rows - 1, keys));
    for (int64_t m = 0; m < rows - 1; m++) {
        if (m + 3 * AHEAD < rows - 1) {
            const nf_edge *later = &edges[(uint32_t)keys[m + 2 * AHEAD]],
                          *soon = &edges[(uint32_t)keys[m + AHEAD]];
            __builtin_prefetch(&edges[(uint32_t)keys[m + 3 * AHEAD]]);
            __builtin_prefetch(&sets[later->from]);
            __builtin_prefetch(&sets[later->to]);
            __builtin_prefetch(&sets[sets[soon->from].parent]);
            __builtin_prefetch(&sets[sets[soon->to].parent]);
        }
        nf_edge edge = edges[(uint32_t)keys[m]];
        set *from = find_root(sets, edge.from), *to = find_root(sets, edge.to);
        merges[m] = (nf_merge_row){from->node, to->node, edge.weight, from->size + to->size};
        *from = *to =
            (set){(from->size < to->size ? to : from)->parent, (uint32_t)(rows + m), from->size + to->size};
        if (m % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(tree->call));
    }
    nf_release(host, mark);
    return NF_OK;
}

/* ---- Cutting ---- */

static nf_status cut(nf_call *call, const nf_matrix *linkage, double distance, int64_t least,
                     const nf_matrix *labels) {
    nf_rows view;
    NF_TRY(nf_view(call, "linkage", linkage, &view));
    int64_t rows = view.count + 1, count = 0, *found;
    NF_TRY(nf_check_result(call, "linkage", linkage, NF_FLOAT64, rows - 1, 4));
    NF_TRY(nf_check_result(call, "labels", labels, NF_INT64, rows, 1));
    NF_REQUIRE(call, linkage->device == NF_HOST, "linkage is on a GPU, but must be on the host");
    NF_REQUIRE(call, distance >= 0, "cut_distance is %g, but must be at least 0", distance);
    NF_REQUIRE(call, least >= 1, "min_cluster_size is %lld, but must be at least 1", (long long)least);
    NF_TRY(nf_stage(call, "clusters"));

    /* -2 is undecided. Parents come later than their children, and so are labelled first. */
    NF_NEW(call->host, found, 2 * rows - 1);
    for (int64_t node = 0; node < 2 * rows - 1; node++)
        found[node] = -2;
    for (int64_t node = 2 * rows - 2; node >= rows; node--) {
        nf_merge_row merge = *(const nf_merge_row *)nf_row(&view, node - rows);
        NF_REQUIRE(call, merge.left >= 0 && merge.right >= 0 && fmax(merge.left, merge.right) < (double)node,
                   "row %lld of linkage merges a node that does not yet exist", (long long)(node - rows));
        if (found[node] == -2 && merge.distance < distance)
            found[node] = merge.size < (double)least ? -1 : count++;
        found[(int64_t)merge.left] = found[(int64_t)merge.right] = found[node];
        if (node % NF_POLLED_ROWS == 0) NF_TRY(nf_poll(call));
    }
    for (int64_t row = 0; row < rows; row++)
        if (found[row] == -2) found[row] = least > 1 ? -1 : count++;
    return nf_deliver(call, labels, 0, rows, found);
}

nf_status nf_hdbscan_cut(const nf_context *context, const nf_matrix *linkage, double cut_distance,
                         int64_t min_cluster_size, const nf_matrix *labels, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin(&call, context, labels);
    if (status == NF_OK) status = cut(&call, linkage, cut_distance, min_cluster_size, labels);
    return nf_end(&call, status, error);
}
