/* Walking an index's graphs. */
#include "index/invariants.h"

/* NULL `entries` are the first nodes. */
static nf_status judge_graph(trial *t, nf_array *array, int64_t nodes, int64_t degree, const int32_t *entries,
                             int64_t entry_count) {
    const int32_t *edges;
    int32_t *queue, *last_from; /* 1 more than the last node with an edge to each */
    bool *seen;
    int64_t length = 0;
    NF_TRY(nf_array_on(t->call.host, array, (void *)&edges));
    ON_HOST(t, queue, nodes);
    ON_HOST(t, last_from, nodes);
    ON_HOST(t, seen, nodes);
    for (; length < entry_count; length++) {
        queue[length] = entries ? entries[length] : (int32_t)length;
        EXPECT(!seen[queue[length]], "node %d is a ghost twice", queue[length]);
        seen[queue[length]] = true;
    }
    for (int64_t at = 0; at < length * degree; at++) {
        int32_t node = queue[at / degree], far = edges[node * degree + at % degree];
        if (far == -1) continue;
        bool sound = far >= 0 && far < nodes && far != node && last_from[far] != node + 1;
        EXPECT(sound, "node %d has an edge to %d", node, far);
        if (!sound) continue;
        last_from[far] = node + 1;
        if (!seen[far]) queue[length++] = far;
        seen[far] = true;
    }
    EXPECT(length == nodes, "%lld of %lld nodes can be reached", (long long)length, (long long)nodes);
    return NF_OK;
}

nf_status judge_graphs(trial *t, const nf_contents *index) {
    int64_t mark = nf_mark(t->call.host);
    NF_TRY(t->device->table->wait(t->device));
    for (const nf_shard *shard = index->shards; shard < index->shards + index->shard_count; shard++) {
        const int32_t *ghosts;
        NF_TRY(nf_array_on(t->call.host, shard->ghost_nodes, (void *)&ghosts));
        NF_TRY(judge_graph(t, shard->edges, shard->nodes, index->degree, ghosts, shard->ghosts));
        NF_TRY(judge_graph(t, shard->ghost_edges, shard->ghosts, NF_GHOST_DEGREE, NULL,
                           nf_min(shard->ghosts, NF_GHOST_ENTRIES)));
    }
    nf_release(t->call.host, mark);
    return NF_OK;
}
