/* An index as a container of kind "index", which docs/file-format.md specifies. */
#ifndef NF_INDEX_FILE_H
#define NF_INDEX_FILE_H

#include <stdio.h>

#include "index/change.h"
#include "io/container.h"

#define NF_INDEX_KIND "index"

/* The columns of "settings", which format 1 has too, of "state", and of "shards". */
enum {
    NF_SAVED_METRIC,
    NF_SAVED_TYPE,
    NF_SAVED_WIDTH,
    NF_SAVED_DEGREE,
    NF_SAVED_SHARDS,
    NF_SAVED_SEED,
    NF_SAVED_GREATEST_ID,
    NF_SAVED_UNTUNED,
    NF_SAVED_SETTINGS
};
enum {
    NF_SAVED_BITS_ASKED,
    NF_SAVED_BITS,
    NF_SAVED_LINKED,
    NF_SAVED_UNREVIEWED,
    NF_SAVED_HUBS,
    NF_SAVED_STATE
};

enum { NF_SAVED_REVIEWED, NF_SAVED_TUNED, NF_SAVED_ISLANDS, NF_SHARD_COLUMNS };

enum { NF_RUNG_COLUMNS = 7, NF_LADDER_COLUMNS = 5, NF_USUAL_COLUMNS = 8, NF_WITNESS_COLUMNS = 6 };

/* An array in the file, and the index's own. */
typedef struct nf_index_field {
    const char *name;
    nf_array **array;
    nf_type type;
    int64_t rows, columns;
    bool present;
} nf_index_field;

enum { NF_SHARD_FIELDS = 8, NF_QUANTISER_FIELDS = 2, NF_FIELD_NAME_BYTES = 28 };

static inline void nf_list_shard_fields(const nf_contents *index, nf_shard *shard, nf_index_field *fields) {
    int64_t nodes = shard->nodes, bytes = nf_record_bytes(&index->quantiser.book);
    nf_index_field all[NF_SHARD_FIELDS] = {
        {"rows", &shard->rows, index->type, nodes, index->width, true},
        {"inverse_norms", &shard->inverse_norms, NF_FLOAT64, nodes, 1, nf_normalises(index->metric)},
        {"records", &shard->records, NF_UINT8, nodes, bytes, true},
        {"edges", &shard->edges, NF_INT32, nodes, index->degree, true},
        {"links", &shard->links, NF_INT32, nodes, 1, index->shard_count > 1},
        {"ghost_nodes", &shard->ghost_nodes, NF_INT32, shard->ghosts, 1, true},
        {"ghost_records", &shard->ghost_records, NF_UINT8, shard->ghosts, bytes, true},
        {"ghost_edges", &shard->ghost_edges, NF_INT32, shard->ghosts, NF_GHOST_DEGREE, true}};
    memcpy(fields, all, sizeof all);
}

static inline void nf_list_quantiser_fields(nf_contents *index, nf_index_field *fields) {
    nf_quantiser *own = &index->quantiser;
    fields[0] = (nf_index_field){"origin", &own->origin, NF_FLOAT64, 1, index->width, true};
    fields[1] =
        (nf_index_field){"centers", &own->centres, NF_UINT8, own->book.centre_count, own->book.dims, true};
}

static inline const char *nf_name_in_shard(char *room, int64_t number, const char *name) {
    (void)snprintf(room, NF_FIELD_NAME_BYTES, "shard%d.%s", (int)number, name);
    return room;
}

#endif
