/* How the user's ids hang on nodes, and the steps that turn lists of nodes into answers. */
#ifndef NF_INDEX_STEPS_IDS_H
#define NF_INDEX_STEPS_IDS_H

#include "ops/jobs.h"
#include "ops/step.h"

/* The slots of one node form a ring, in ascending order of their ids. */
typedef struct nf_id_slot {
    int64_t id;
    int32_t shard, node;
    int32_t next, previous; /* NF_REMOVED once the id is */
} nf_id_slot;

enum { NF_REMOVED = -1 };

typedef struct nf_node_ids {
    int64_t least;       /* -1 for a tombstone */
    int32_t slot, count; /* that id's, and how many the node has */
} nf_node_ids;

/* The ids that a shard's nodes may answer with. */
typedef struct nf_id_map {
    const nf_node_ids *nodes;
    const nf_id_slot *slots; /* NULL where no node has several */
    const uint32_t *allowed; /* a bit for each slot; NULL allows all */
} nf_id_map;

/* Of a node that has one. */
NF_SCALAR int64_t nf_least_allowed_id(const nf_id_map *map, int64_t node) {
    nf_node_ids own = map->nodes[node];
    if (own.count == 1 || !map->allowed) return own.least;
    while (!nf_has_bit(map->allowed, own.slot))
        own.slot = map->slots[own.slot].next;
    return map->slots[own.slot].id;
}

/* Lists of k by (distance, id), padded with -1 at infinity. */
typedef struct nf_answers {
    float *distances;
    int64_t *ids;
} nf_answers;

/* A missing node counts as one id. */
NF_SCALAR int32_t nf_id_count(const nf_id_map *map, nf_neighbor entry) {
    int32_t count = map->nodes[nf_max(nf_neighbor_id(entry), 0)].count;
    return entry == NF_NO_NEIGHBOR ? 1 : count;
}

/* How many ids of a list's first k nodes come before those of entry `rank`, less those that tie with it; or
 * -1 if ties or a filter leave that to nf_answer_list. Each entry reads its own node first, so that a list's
 * threads wait for memory together, and not once for each node. */
NF_SCALAR int64_t nf_ids_before(const nf_id_map *map, const nf_neighbor *list, int64_t k, int64_t rank) {
    int64_t before = -nf_id_count(map, list[rank]);
    bool tangled = false;
    for (int64_t n = 0; n < k; n++) {
        int32_t count = nf_id_count(map, list[n]);
        bool ties = (n > 0 && list[n - 1] >> 32 == list[n] >> 32) ||
                    (n + 1 < k && list[n + 1] >> 32 == list[n] >> 32);
        tangled |= count > 1 && (ties || map->allowed);
        before += n <= rank ? count : 0;
    }
    return tangled ? -1 : before;
}

/* One entry of a list, whose ids go at `place` but for those that tie with it. */
NF_SCALAR void nf_answer_entry(const nf_id_map *map, const nf_neighbor *list, int64_t k, int64_t rank,
                               int64_t place, nf_answers answers) {
    nf_neighbor own = list[rank];
    nf_node_ids ids = {-1, -1, 1};
    if (own != NF_NO_NEIGHBOR) {
        ids = map->nodes[nf_neighbor_id(own)];
        for (int64_t j = rank - 1; j >= 0 && list[j] >> 32 == own >> 32; j--)
            place -= map->nodes[nf_neighbor_id(list[j])].least > ids.least;
        for (int64_t j = rank + 1; j < k && list[j] >> 32 == own >> 32; j++)
            place += list[j] != NF_NO_NEIGHBOR && map->nodes[nf_neighbor_id(list[j])].least < ids.least;
    }
    for (int32_t copy = 0; copy < ids.count && place < k; copy++, place++) {
        if (copy) ids.slot = map->slots[ids.slot].next;
        answers.distances[place] = nf_neighbor_distance(own);
        answers.ids[place] = copy ? map->slots[ids.slot].id : ids.least;
    }
}

/* A whole list, whose nodes may have any number of ids. */
NF_SCALAR void nf_answer_list(const nf_id_map *map, const nf_neighbor *list, int64_t k, nf_answers answers) {
    int64_t length = 0, *ids = answers.ids;
    float *distances = answers.distances;
    for (int64_t n = 0; n < k && list[n] != NF_NO_NEIGHBOR; n++) {
        float distance = nf_neighbor_distance(list[n]);
        nf_node_ids own = map->nodes[nf_neighbor_id(list[n])];
        for (int32_t copy = 0, next = own.slot; copy < own.count; copy++) {
            int32_t slot = next;
            int64_t id = own.count == 1 ? own.least : map->slots[slot].id;
            if (own.count > 1) next = map->slots[slot].next;
            if (length == k && (distance > distances[k - 1] || id > ids[k - 1])) break;
            if (own.count > 1 && map->allowed && !nf_has_bit(map->allowed, slot)) continue;
            int64_t place = length < k ? length++ : k - 1;
            distances[place] = distance;
            for (; place > 0 && distances[place - 1] == distance && ids[place - 1] > id; place--)
                ids[place] = ids[place - 1];
            ids[place] = id;
        }
    }
    for (; length < k; length++) {
        distances[length] = INFINITY;
        ids[length] = -1;
    }
}

#endif
