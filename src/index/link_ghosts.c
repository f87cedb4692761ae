/* The ghosts: one node of every island, then others at random.
 *
 * Near neighbours alone cannot lead a beam search from one far-apart cluster to another. So the ghosts form
 * levels, the entries first, and each is also linked from its nearest few in the levels before: its parents.
 * A query beside a ghost is nearest to the same parents, so a beam search descends to it as through a tree.
 */
#include "index/link.h"
#include "index/steps/link.h"
#include "index/steps/reach.h"
#include "ops/steps/basic.h"

enum { NODES_PER_GHOST = 32, MOST_GHOSTS = 4096 };
enum { LEVEL_GROWTH = 4, PARENTS = 4 };

static int64_t ghosts_for(const nf_call *call, int64_t nodes) {
    int64_t forced = call->internal.ghosts;
    return nf_min(nodes, forced > 0   ? forced
                         : forced < 0 ? NF_GHOST_ENTRIES
                                      : nf_clamp(nodes / NODES_PER_GHOST, NF_GHOST_ENTRIES, MOST_GHOSTS));
}

static nf_status choose_ghosts(const nf_linking *self, const int64_t *islands, uint64_t seed, nf_shard *shard,
                               int32_t *ghosts) {
    nf_device *home = self->home;
    int64_t nodes = self->nodes.rows.count, count = shard->ghosts, mark = nf_mark(home);
    uint64_t *keys;
    NF_NEW(home, keys, nodes);
    NF_EACH(home, ghost_keys, nodes, .keys = keys, .sizes = islands, .seed = seed);
    NF_DO(home, sort, keys, nodes, 32, 64);
    NF_EACH(home, key_payloads, count, .payloads = ghosts, .keys = keys);
    NF_BRING(self->call, home, self->call->host, keys, count, &keys);
    shard->islands = nf_labels_below(keys, false, count, NF_NO_ISLAND);
    nf_release(home, mark);
    return NF_OK;
}

/* Writes PARENTS keys for each ghost of the level that begins at `first`. */
static nf_status find_parents(const nf_linking *self, int64_t first, uint64_t *keys) {
    nf_call *call = self->call;
    int64_t count = nf_min(first * LEVEL_GROWTH, self->nodes.rows.count) - first,
            mark = nf_mark(call->device);
    nf_source before = nf_source_slice(&self->nodes, 0, first),
              level = nf_source_slice(&self->nodes, first, count);
    nf_corpus corpus;
    nf_neighbor *parents;
    NF_NEW(self->home, parents, count * PARENTS);
    NF_TRY(nf_open_corpus(call, &before, &self->scaling, &corpus));
    NF_TRY(nf_search_into(call, &corpus, &level, PARENTS, 0, self->home, parents));
    NF_EACH(self->home, parent_keys, count * PARENTS, .keys = keys, .parents = parents, .k = PARENTS,
            .first = first, .count = count);
    nf_release(call->device, mark);
    return NF_OK;
}

static nf_status link_ghosts(const nf_linking *self) {
    int64_t count = self->nodes.rows.count, entry_count = nf_min(count, NF_GHOST_ENTRIES);
    int64_t key_count = (count - entry_count) * PARENTS;
    uint64_t *keys;
    NF_NEW(self->home, keys, key_count);
    for (int64_t first = entry_count; first < count; first *= LEVEL_GROWTH)
        NF_TRY(find_parents(self, first, keys + (first - entry_count) * PARENTS));
    NF_TRY(nf_link_exactly(self, keys, key_count));
    return nf_reach_all(self, NULL, entry_count, NULL);
}

nf_status nf_build_ghosts(const nf_linking *self, const nf_contents *index, nf_shard *shard) {
    nf_call *call = self->call;
    int64_t count = shard->ghosts = ghosts_for(call, shard->nodes), *islands;
    nf_linking ghosts = {call, .scaling = self->scaling, .home = self->home, .degree = NF_GHOST_DEGREE};
    int32_t *nodes;
    NF_TRY(nf_new_array(self->home, index->store, (nf_extent){sizeof *nodes, count, count},
                        &shard->ghost_nodes, (void *)&nodes));
    NF_TRY(nf_new_array(self->home, index->store, (nf_extent){NF_GHOST_DEGREE * sizeof *nodes, count, count},
                        &shard->ghost_edges, (void *)&ghosts.edges));
    shard->reviewed = shard->nodes;
    shard->islands = 0;
    if (!count) return NF_OK;
    NF_TRY(nf_find_islands(self, &islands));
    NF_TRY(choose_ghosts(self, call->internal.ghosts < 0 ? NULL : islands, nf_random(index->seed, 1), shard,
                         nodes));
    NF_TRY(nf_pick_held(call, &self->nodes, self->home, nodes, count, &ghosts.nodes));
    NF_TRY(link_ghosts(&ghosts));
    return nf_reach_all(self, nodes, count, islands);
}
