/* Linking new nodes into a shard's graph, on the host, at a cost in proportion to their number. They get
 * edges as at building, and each old node that the better half lead to is offered an edge back. */
#include "index/change.h"

#include "index/link.h"
#include "index/steps/change.h"

/* Marks the key of a new node and its adopter, the nearest old node, which must take an edge to it. */
static const uint32_t ADOPTED = 0x80000000u;

enum { NODES_PER_POLL = 1024 };

typedef struct insertion {
    nf_call *call;
    const nf_contents *index;
    const nf_shard *shard;
    int64_t first, count, k;
    nf_neighbor *lists; /* [count][listed]: old nodes, and then new ones */
    int64_t listed;
    uint64_t *keys; /* (far end, new node): the adoptions, and then the better half of the forward edges */
    int64_t key_count;
} insertion;

static nf_status list_new_neighbors(const insertion *self, const double *box) {
    nf_call *call = self->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), k = self->k;
    nf_linking among;
    nf_graph graph;
    const nf_neighbor *found;
    nf_bounding_box covering = nf_box_over((double *)box, self->index->width);
    NF_TRY(nf_begin_linking(call, self->index, self->shard, self->first, self->count, &covering, &among));
    NF_TRY(nf_find_neighbors(&among, nf_random(self->index->seed, (uint64_t)self->first), &graph));
    NF_BRING(call, graph.home, call->host, graph.lists, self->count * (k + 1), &found);
    for (int64_t i = 0; i < self->count; i++) {
        nf_neighbor *list = self->lists + i * self->listed + k;
        for (int64_t j = 0, length = 0; length < k; j++) {
            nf_neighbor own = found[i * (k + 1) + j];
            if (nf_neighbor_id(own) == i) continue;
            list[length++] = own == NF_NO_NEIGHBOR
                                 ? own
                                 : nf_neighbor_as(own, (int32_t)(self->first + nf_neighbor_id(own)));
        }
    }
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* Under dot, the two kinds of neighbour were found by different measures. */
static nf_status measure_alike(const insertion *self) {
    nf_call *call = self->call;
    int64_t entries = self->count * self->listed;
    nf_source all;
    nf_neighbor *there;
    NF_TRY(nf_rows_of(call, self->index, self->shard, 0, self->first + self->count, &all));
    NF_BRING(call, call->host, all.home, self->lists, entries, &there);
    NF_EACH(all.home, measure_inverted, entries, there, all.rows, self->first, self->listed);
    if (there != self->lists) NF_COPY(call->device, self->lists, there, entries);
    return NF_OK;
}

static nf_status link_forward(insertion *self, const int32_t *old_edges, nf_patch *patch) {
    nf_device *host = self->call->host;
    int64_t count = self->count, degree = self->index->degree;
    int32_t *candidates, *forward;
    self->key_count = count * (1 + degree / 2);
    NF_NEW(host, self->keys, self->key_count);
    NF_NEW(host, candidates, count * self->k);
    NF_NEW(host, forward, count * degree);
    NF_NEW(host, patch->new_edges, count * degree);
    NF_EACH(host, merge_candidates, count, candidates, self->keys, self->lists, self->k, self->listed,
            self->first);
    NF_EACH(host, prune_candidates, count, forward, candidates, old_edges, self->k, degree, self->first,
            nf_host_items(self->shard->ids), self->index->seed);
    NF_EACH(host, reverse_keys, self->key_count - count, self->keys + count, forward, degree, self->first,
            count);

    /* A new node enters the next shard where its adopter does. */
    const int32_t *links;
    NF_TRY(nf_array_on(host, self->shard->links, (void *)&links));
    if (links) NF_NEW(host, patch->new_links, count);
    for (int64_t i = 0; i < count; i++) {
        if (links) patch->new_links[i] = links[self->keys[i] >> 32];
        self->keys[i] |= ADOPTED;
    }
    NF_DO(host, sort, self->keys, self->key_count, 32, 32 + nf_bits_for(self->first + count + 1));
    NF_EACH(host, blend_edges, count, patch->new_edges, forward, self->keys, self->key_count, degree,
            self->first);
    return NF_OK;
}

/* ---- Edges back ----
 *
 * An old node's edge to w gives way only if the new node then leads to w. So every node that could be reached
 * still can, and keeps as many edges into it. */

typedef struct new_node {
    int32_t id, *edges;
    bool *pinned; /* the edges that stand in for an old node's */
} new_node;

/* In place of one in the later half of its own, if it lacks that edge. Returns false if those are all pinned.
 */
static bool inherit_edge(new_node node, int64_t degree, int32_t id) {
    int64_t slot = nf_slot_for(node.edges, degree, id, degree - 1);
    while (node.pinned[slot] && node.edges[slot] != id)
        if (--slot < degree / 2) return false;
    node.edges[slot] = id;
    node.pinned[slot] = true;
    return true;
}

/* A free edge, or one past the first quarter that the new node has too, or else one in the later half. New
 * nodes start at different edges, or each would displace the last. */
static int64_t choose_slot(const int32_t *edges, int64_t degree, new_node node) {
    if (edges[degree - 1] < 0) return nf_slot_for(edges, degree, node.id, degree - 1);
    for (int64_t open = degree - degree / 4, turn = node.id; turn < node.id + open; turn++)
        if (nf_holds(node.edges, degree, edges[degree - 1 - turn % open])) return degree - 1 - turn % open;
    return degree - 1 - node.id % nf_max(degree / 2, 1);
}

static bool take_edge(int32_t *edges, int64_t degree, new_node node) {
    if (nf_holds(edges, degree, node.id)) return true;
    int64_t slot = choose_slot(edges, degree, node);
    if (edges[slot] >= 0 && !inherit_edge(node, degree, edges[slot])) return false;
    edges[slot] = node.id;
    return true;
}

/* Each old node has a run of keys. Adoptions go first, while the new nodes have nothing pinned. */
static nf_status take_edges(const insertion *self, const int64_t *starts, nf_patch *patch) {
    int64_t degree = self->index->degree;
    bool *pinned;
    NF_NEW_FILLED(self->call->host, pinned, self->count * degree, 0);
    for (int adopting = 1; adopting >= 0; adopting--)
        for (int64_t i = 0; i < patch->count; i++) {
            int64_t room = adopting ? INT64_MAX : degree / 2;
            for (int64_t at = starts[i]; at < starts[i + 1] && room > 0; at++) {
                uint32_t key = (uint32_t)self->keys[at];
                if ((key >= ADOPTED) != adopting) continue;
                int32_t id = (int32_t)(key & ~ADOPTED);
                int64_t own = (id - self->first) * degree;
                room -= take_edge(patch->edges + i * degree, degree,
                                  (new_node){id, patch->new_edges + own, pinned + own});
            }
            if ((i + 1) % NODES_PER_POLL == 0) NF_TRY(nf_poll(self->call));
        }
    return NF_OK;
}

static nf_status link_back(const insertion *self, const int32_t *old_edges, nf_patch *patch) {
    nf_device *host = self->call->host;
    int64_t end = nf_labels_below(self->keys, false, self->key_count, self->first),
            degree = self->index->degree, *starts;
    NF_NEW(host, starts, nf_min(end, self->first) + 1);
    NF_NEW(host, patch->nodes, nf_min(end, self->first));
    for (int64_t at = 0; at < end; at++) {
        if (at && self->keys[at] >> 32 == self->keys[at - 1] >> 32) continue;
        starts[patch->count] = at;
        patch->nodes[patch->count++] = (int32_t)(self->keys[at] >> 32);
    }
    starts[patch->count] = end;
    NF_NEW(host, patch->edges, patch->count * degree);
    for (int64_t i = 0; i < patch->count; i++)
        memcpy(patch->edges + i * degree, old_edges + patch->nodes[i] * degree,
               (size_t)degree * sizeof *old_edges);
    return take_edges(self, starts, patch);
}

nf_status nf_plan_edges(nf_change *self, int64_t shard, const nf_neighbor *found) {
    nf_call *call = self->call;
    const nf_shard *own = &self->draft->shards[shard];
    int64_t count = self->fresh[shard], k = nf_candidates_for(self->draft->degree);
    insertion job = {call, self->draft, own, own->nodes, count, k, .listed = count > 1 ? 2 * k : k};
    const int32_t *old_edges;
    NF_NEW(call->host, job.lists, count * job.listed);
    for (int64_t i = 0; i < count; i++)
        memcpy(job.lists + i * job.listed, found + i * k, (size_t)k * sizeof *found);
    if (count > 1) NF_TRY(list_new_neighbors(&job, self->box));
    if (nf_is_product(self->draft->metric)) NF_TRY(measure_alike(&job));
    NF_TRY(nf_array_on(call->host, own->edges, (void *)&old_edges));
    NF_TRY(link_forward(&job, old_edges, &self->patches[shard]));
    return link_back(&job, old_edges, &self->patches[shard]);
}
