/* The steps of searching an index: scans, answers and the ring. */
#ifndef NF_INDEX_STEPS_SEARCH_H
#define NF_INDEX_STEPS_SEARCH_H

#include "index/steps/diagnosis.h"
#include "index/steps/ids.h"

// clang-format off
#define NF_SEARCH_STEPS(X)                                                                                   \
    X(count_bits, 16384)                                                                                     \
    X(list_bits, 4096)                                                                                       \
    X(least_id_keys, 8192)                                                                                   \
    X(place_scanned, 16384)                                                                                  \
    X(label_cells, 16384)                                                                                    \
    X(choose_probes, 1024)                                                                                   \
    X(count_cell_ranks, 1024)                                                                                \
    X(answer_queries, 256)                                                                                   \
    X(follow_links, 16384)                                                                                   \
    X(merge_shards, 4096)                                                                                    \
    X(scatter_words, 16384)
// clang-format on
NF_SEARCH_STEPS(NF_DECLARE_STEP)

#define NF_SEARCH_HOST_STEPS(X) X(select_nearest, 1)
NF_SEARCH_HOST_STEPS(NF_DECLARE_STEP)

/* ---- Exact scans ---- */

/* The nodes whose bits are set, in order; i counts words. Between the two steps, `places` is scanned. */
typedef struct nf_bit_listing {
    int32_t *nodes;
    int64_t *places;
    const uint32_t *bits;
} nf_bit_listing;

typedef nf_bit_listing nf_count_bits_args, nf_list_bits_args;

NF_SCALAR void nf_count_bits(const nf_bit_listing *a, int64_t i) {
    int64_t count = 0;
    for (uint32_t word = a->bits[i]; word; word &= word - 1)
        count++;
    a->places[i] = count;
}

NF_SCALAR void nf_list_bits(const nf_bit_listing *a, int64_t i) {
    for (int64_t node = 32 * i, place = a->places[i]; place < a->places[i + 1]; node++)
        if (nf_has_bit(a->bits, node)) a->nodes[place++] = (int32_t)node;
}

/* (half of the least allowed id, node), for sorting by the low half and then the high. */
typedef struct nf_least_id_keys_args {
    uint64_t *keys;
    const int32_t *nodes;
    nf_id_map id_map;
    bool high; /* the keys are those of the low halves, sorted */
} nf_least_id_keys_args;

NF_SCALAR void nf_least_id_keys(const nf_least_id_keys_args *a, int64_t i) {
    uint32_t node = a->high ? (uint32_t)a->keys[i] : (uint32_t)a->nodes[i];
    a->keys[i] =
        nf_pair((uint32_t)((uint64_t)nf_least_allowed_id(&a->id_map, node) >> (a->high ? 32 : 0)), node);
}

/* Lists of `found_k` places among `nodes` become lists of k nodes; i counts the entries of those. */
typedef struct nf_place_scanned_args {
    nf_neighbor *lists;
    const nf_neighbor *found;
    const int32_t *nodes; /* NULL for all */
    int64_t k, found_k;
} nf_place_scanned_args;

NF_SCALAR void nf_place_scanned(const nf_place_scanned_args *a, int64_t i) {
    int64_t list = i / a->k, entry = i % a->k;
    nf_neighbor found = entry < a->found_k ? a->found[list * a->found_k + entry] : NF_NO_NEIGHBOR;
    if (found != NF_NO_NEIGHBOR && a->nodes) found = nf_neighbor_as(found, a->nodes[nf_neighbor_id(found)]);
    a->lists[i] = found;
}

/* Lists query i's k nearest nodes by (distance, least allowed id), from its distances to them. */
typedef struct nf_select_nearest_args {
    nf_neighbor *lists;
    const float *distances; /* [queries][count] */
    nf_id_map id_map;
    const int32_t *nodes; /* [count]; NULL for all */
    int64_t count, k;
} nf_select_nearest_args;

NF_SCALAR bool nf_comes_before(const nf_id_map *id_map, nf_neighbor a, nf_neighbor b) {
    if (a >> 32 != b >> 32) return a < b;
    return nf_least_allowed_id(id_map, nf_neighbor_id(a)) < nf_least_allowed_id(id_map, nf_neighbor_id(b));
}

NF_SCALAR void nf_select_nearest(const nf_select_nearest_args *a, int64_t i) {
    nf_neighbor *list = a->lists + i * a->k;
    int64_t length = 0;
    for (int64_t n = 0; n < a->count; n++) {
        nf_neighbor found =
            nf_neighbor_at(a->distances[i * a->count + n], a->nodes ? a->nodes[n] : (int32_t)n);
        if (length == a->k && !nf_comes_before(&a->id_map, found, list[length - 1])) continue;
        int64_t place = length < a->k ? length++ : length - 1;
        for (; place > 0 && nf_comes_before(&a->id_map, found, list[place - 1]); place--)
            list[place] = list[place - 1];
        list[place] = found;
    }
    for (; length < a->k; length++)
        list[length] = NF_NO_NEIGHBOR;
}

/* ---- Cells. A node's is its record's centre, and a query ranks them by its products with those. ---- */

typedef struct nf_label_cells_args {
    int32_t *labels;
    nf_codebook book;
    const uint8_t *records;
    const int32_t *nodes; /* NULL for all */
    int64_t first;
} nf_label_cells_args;

NF_SCALAR void nf_label_cells(const nf_label_cells_args *a, int64_t i) {
    a->labels[i] =
        nf_terms_at(&a->book, a->records, a->nodes ? a->nodes[a->first + i] : a->first + i)->centre;
}

NF_SCALAR int32_t nf_rank_of_cell(const float *products, int32_t cells, int32_t cell) {
    int32_t rank = 0;
    for (int32_t other = 0; other < cells; other++)
        rank += (products[other] > products[cell]) | ((products[other] == products[cell]) & (other < cell));
    return rank;
}

/* i counts the queries' cells. */
typedef struct nf_choose_probes_args {
    int32_t *probes; /* [queries][count] */
    const float *products;
    int64_t cells, count;
} nf_choose_probes_args;

NF_SCALAR void nf_choose_probes(const nf_choose_probes_args *a, int64_t i) {
    int64_t query = i / a->cells;
    int32_t cell = (int32_t)(i % a->cells),
            rank = nf_rank_of_cell(a->products + query * a->cells, (int32_t)a->cells, cell);
    if (rank < a->count) a->probes[query * a->count + rank] = cell;
}

/* Counts the listed nodes by the rank of their cells; i counts entries. */
typedef struct nf_count_cell_ranks_args {
    int64_t *counts;
    const nf_neighbor *lists;
    int64_t k;
    nf_codebook book;
    const uint8_t *records;
    const float *products;
} nf_count_cell_ranks_args;

NF_SCALAR void nf_count_cell_ranks(const nf_count_cell_ranks_args *a, int64_t i) {
    int32_t cells = (int32_t)a->book.centre_count;
    if (a->lists[i] == NF_NO_NEIGHBOR) return;
    int32_t cell = nf_terms_at(&a->book, a->records, nf_neighbor_id(a->lists[i]))->centre;
    nf_atomic_add(&a->counts[nf_rank_of_cell(a->products + i / a->k * cells, cells, cell)], 1);
}

/* ---- Answers ---- */

/* Diagnoses each list of nodes, and maps it to ids. i counts queries, or if `by_entry`, k + 1 threads for
 * each, which wait for memory side by side. */
typedef struct nf_answer_queries_args {
    nf_answers answers;
    nf_diagnosis *diagnoses;
    const nf_neighbor *lists; /* of `listed` nodes, at least k */
    int64_t k, listed;
    nf_id_map id_map;
    nf_symptoms symptoms;
    bool by_entry;
} nf_answer_queries_args;

NF_SCALAR void nf_answer_queries(const nf_answer_queries_args *a, int64_t i) {
    int64_t k = a->k, query = a->by_entry ? i / (k + 1) : i, rank = a->by_entry ? i % (k + 1) : k;
    const nf_neighbor *list = a->lists + query * a->listed;
    nf_answers own = {a->answers.distances + query * k, a->answers.ids + query * k};
    if (rank == k) a->diagnoses[query] = nf_diagnose(&a->symptoms, query, list, a->listed);
    if (a->by_entry && rank == k) return;
    int64_t place = !a->by_entry ? -1 : a->id_map.slots ? nf_ids_before(&a->id_map, list, k, rank) : rank;
    if (place >= 0)
        nf_answer_entry(&a->id_map, list, k, rank, place, own);
    else if (!a->by_entry || rank == 0)
        nf_answer_list(&a->id_map, list, k, own);
}

/* ---- The ring ---- */

typedef struct nf_follow_links_args {
    nf_neighbor *entries;
    const nf_neighbor *lists;
    const int32_t *links;
    int64_t k;
} nf_follow_links_args;

NF_SCALAR void nf_follow_links(const nf_follow_links_args *a, int64_t i) {
    int32_t best = nf_neighbor_id(a->lists[i * a->k]), link = best < 0 ? -1 : a->links[best];
    a->entries[i] = link < 0 ? NF_NO_NEIGHBOR : nf_neighbor_at(0, link);
}

/* Each entry of `parts` ([shards][entries]) counts those that come before it, and so finds its place. */
typedef struct nf_merge_shards_args {
    nf_answers merged, parts;
    int64_t shards, entries, k;
} nf_merge_shards_args;

NF_SCALAR void nf_merge_shards(const nf_merge_shards_args *a, int64_t i) {
    int64_t own = i / a->entries, place = i % a->k, list = i % a->entries - place;
    float distance = a->parts.distances[i];
    uint64_t id = (uint64_t)a->parts.ids[i];
    for (int64_t shard = 0; shard < a->shards && place < a->k; shard++) {
        int64_t first = shard * a->entries + list, low = 0;
        for (int64_t high = shard == own ? 0 : a->k; low < high;) {
            int64_t middle = (low + high) / 2;
            float other = a->parts.distances[first + middle];
            uint64_t other_id = (uint64_t)a->parts.ids[first + middle];
            if (other != distance ? other < distance : other_id != id ? other_id < id : shard < own)
                low = middle + 1;
            else
                high = middle;
        }
        place += low;
    }
    if (place >= a->k) return;
    a->merged.distances[list + place] = distance;
    a->merged.ids[list + place] = (int64_t)id;
}

/* ---- Scattering ---- */

/* Row n of `from`, of `words` 32-bit words, goes to row picks[n]; i counts words. */
typedef struct nf_scatter_words_args {
    char *to;
    int64_t pitch;
    const uint32_t *from;
    const int32_t *picks;
    int64_t words;
} nf_scatter_words_args;

NF_SCALAR void nf_scatter_words(const nf_scatter_words_args *a, int64_t i) {
    ((uint32_t *)(a->to + a->picks[i / a->words] * a->pitch))[i % a->words] = a->from[i];
}

#endif
