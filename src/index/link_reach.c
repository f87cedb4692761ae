/* Which parts of a graph hang together, and the repair that lets a beam search get to every node. */
#include "index/link.h"
#include "index/steps/reach.h"
#include "neighbors/steps/lists.h"
#include "ops/steps/basic.h"

/* Judged by so few edges, a cluster counts as an island even if some long ones leave it. */
enum { ISLAND_EDGES = 4 };

/* A round links as few nodes as may bring the others along. After this many, all that are left are linked. */
enum { SPARING_ROUNDS = 4 };

nf_status nf_find_islands(const nf_linking *self, int64_t **sizes) {
    nf_device *home = self->home;
    int64_t nodes = self->nodes.rows.count, *parents;
    NF_NEW_FILLED(home, *sizes, nodes, 0);
    int64_t mark = nf_mark(home);
    NF_NEW(home, parents, nodes);
    NF_EACH(home, plant_roots, nodes, .parents = parents);
    NF_EACH(home, join_islands, nodes, .parents = parents, .edges = self->edges, .degree = self->degree,
            .used = nf_min(ISLAND_EDGES, self->degree));
    NF_EACH(home, size_islands, nodes, .sizes = *sizes, .parents = parents);
    nf_release(home, mark);
    return NF_OK;
}

typedef struct reachability {
    const nf_linking *graph;
    const int32_t *entries;
    int64_t entry_count;
    nf_bfs bfs;
    int64_t reached; /* nodes so far */
} reachability;

static nf_status bfs_from(reachability *self, const int32_t *nodes, int64_t count) {
    const nf_linking *graph = self->graph;
    nf_device *home = graph->home;
    NF_EACH(home, enter_nodes, count, .bfs = self->bfs, .nodes = nodes);
    for (;;) {
        int64_t first = self->reached;
        NF_COPY(home, &self->reached, self->bfs.length, 1);
        if (self->reached == first || self->reached == graph->nodes.rows.count) return NF_OK;
        NF_TRY(nf_poll(graph->call));
        NF_EACH(home, follow_edges, (self->reached - first) * graph->degree, .bfs = self->bfs,
                .edges = graph->edges, .degree = graph->degree, .first = first);
    }
}

static nf_status bfs_from_entries(reachability *self) {
    nf_device *home = self->graph->home;
    int64_t nodes = self->graph->nodes.rows.count;
    NF_NEW_FILLED(home, self->bfs.reached, nodes + 1, 0);
    NF_NEW(home, self->bfs.queue, nodes);
    self->bfs.length = self->bfs.reached + nodes;
    if (!self->entries) {
        int32_t *first;
        NF_NEW(home, first, self->entry_count);
        NF_EACH(home, iota, self->entry_count, .values = first);
        self->entries = first;
    }
    return bfs_from(self, self->entries, self->entry_count);
}

nf_status nf_count_reached(const nf_linking *self, const int32_t *entries, int64_t entry_count,
                           int64_t *reached) {
    int64_t mark = nf_mark(self->home);
    reachability search = {.graph = self, .entries = entries, .entry_count = entry_count};
    NF_TRY(bfs_from_entries(&search));
    *reached = search.reached;
    nf_release(self->home, mark);
    return NF_OK;
}

static nf_status link_orphans(reachability *self, const int32_t *orphans, int64_t count) {
    const nf_linking *graph = self->graph;
    nf_call *call = graph->call;
    nf_device *home = graph->home;
    nf_source entry_rows, orphan_rows;
    int64_t mark = nf_mark(call->device);
    nf_corpus corpus;
    nf_neighbor *nearest;
    uint64_t *keys;
    NF_NEW(home, nearest, count);
    NF_NEW(home, keys, count);
    NF_TRY(nf_pick_held(call, &graph->nodes, home, self->entries, self->entry_count, &entry_rows));
    NF_TRY(nf_pick_held(call, &graph->nodes, home, orphans, count, &orphan_rows));
    NF_TRY(nf_open_corpus(call, &entry_rows, &graph->scaling, &corpus));
    NF_TRY(nf_search_into(call, &corpus, &orphan_rows, 1, 0, home, nearest));
    NF_EACH(home, choose_adopters, count, .keys = keys, .orphans = orphans, .entries = self->entries,
            .edges = graph->edges, .nearest = nearest, .reached = self->bfs.reached, .degree = graph->degree);
    NF_DO(home, sort, keys, count, 32, 32 + nf_bits_for(graph->nodes.rows.count));
    NF_EACH(home, splice_orphans, count, .edges = graph->edges, .keys = keys, .count = count,
            .degree = graph->degree);
    nf_release(call->device, mark);
    return bfs_from(self, orphans, count);
}

static nf_status reach_further(reachability *self, const int64_t *islands) {
    const nf_linking *graph = self->graph;
    nf_device *home = graph->home;
    int64_t nodes = graph->nodes.rows.count, mark = nf_mark(home), *places, count;
    int32_t *orphans;
    NF_NEW(home, places, nodes + 1);
    NF_EACH(home, flag_orphans, nodes, .flags = places, .reached = self->bfs.reached, .sizes = islands,
            .edges = graph->edges, .degree = graph->degree);
    NF_DO(home, scan, places, nodes);
    NF_COPY(home, &count, places + nodes, 1);
    NF_NEW(home, orphans, count);
    NF_EACH(home, keep_flagged, nodes, .rows = orphans, .places = places);
    if (count > 0) NF_TRY(link_orphans(self, orphans, count));
    nf_release(home, mark);
    return NF_OK;
}

nf_status nf_reach_all(const nf_linking *self, const int32_t *entries, int64_t entry_count,
                       const int64_t *islands) {
    nf_device *home = self->home;
    int64_t nodes = self->nodes.rows.count, mark = nf_mark(home);
    reachability search = {.graph = self, .entries = entries, .entry_count = entry_count};
    NF_TRY(bfs_from_entries(&search));
    for (int round = 0; search.reached < nodes; round++)
        NF_TRY(reach_further(&search, round < SPARING_ROUNDS ? islands : NULL));
    nf_release(home, mark);
    return NF_OK;
}
