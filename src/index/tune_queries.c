/* The tuner's queries. A row of the index is no fair query, since its own edges lead straight to its
 * neighbours. So the rows that serve are held out: no edge, ghost or link leads to them, and they are no
 * one's true neighbours. */
#include "index/steps/tune.h"
#include "index/tune.h"

enum { LEAST_HELD_OUT = 64, NODES_PER_FURTHER_QUERY = 128 };

/* A query is NF_FAR at this many times the distance from the origin that 99% of the rows keep within. */
static const float FAR_REACH = 1.25f;

/* The greatest of a few hundred normal values, in deviations. */
static const float USUAL_PEAK = 3.2f;

void nf_size_hold_out(nf_tuner *self) {
    nf_shard *shards = self->index->shards, *end = shards + self->index->shard_count;
    int64_t most = -1;
    for (nf_shard *shard = shards; shard < end; shard++) {
        self->nodes += shard->nodes - shard->tombstones;
        if (shard->nodes - shard->tombstones <= most) continue;
        most = shard->nodes - shard->tombstones;
        self->shard = shard;
        self->shard_before = (shard == shards ? end : shard) - 1;
    }
    int64_t count = nf_min(most / NF_NODES_PER_HELD_OUT,
                           nf_clamp(most / NODES_PER_FURTHER_QUERY, NF_TUNING_QUERIES, NF_MOST_HELD_OUT));
    self->held_out_count = count < LEAST_HELD_OUT ? 0 : count;
}

static nf_status choose_nodes(nf_tuner *self) {
    nf_call *call = self->call;
    int64_t nodes = self->shard->nodes, count = self->held_out_count;
    nf_device *home = 32 * nodes <= nf_spare(call->device) / 4 ? call->device : call->host;
    nf_hold_out_keys_args order = {.seed = self->index->seed};
    int32_t *chosen;
    NF_NEW(call->host, self->held_out, count);
    int64_t mark = nf_mark(home);
    NF_NEW(home, order.keys, nodes);
    NF_NEW(home, chosen, count);
    NF_TRY(nf_array_on(home, self->shard->ids, (void *)&order.nodes));
    NF_DO(home, each, nf_step_hold_out_keys, nodes, &order);
    NF_DO(home, sort, order.keys, nodes, 32, 64);
    NF_EACH(home, key_payloads, count, .payloads = chosen, .keys = order.keys);
    NF_COPY(home, self->held_out, chosen, count);
    nf_release(home, mark);
    return NF_OK;
}

static nf_status make_queries(nf_tuner *self) {
    nf_call *call = self->call;
    nf_source all;
    NF_TRY(nf_rows_of(call, self->index, self->shard, 0, self->shard->nodes, &all));
    nf_device *home = all.home->number == NF_HOST ? call->host : all.home;
    nf_rows rows = all.rows;
    nf_type type = rows.type == NF_FLOAT64 || rows.type == NF_INT64 ? NF_FLOAT64 : NF_FLOAT32;
    int64_t count = self->held_out_count + NF_HARD_QUERIES, bytes = rows.width * nf_type_size(type);
    const double *inverse_norms;
    const int32_t *held_out;
    char *queries;
    NF_NEW(home, queries, count * bytes);
    NF_BRING(call, call->host, home, self->held_out, self->held_out_count, &held_out);
    NF_TRY(nf_array_on(home, self->shard->inverse_norms, (void *)&inverse_norms));
    self->queries = (nf_source){"data", nf_dense_rows(queries, type, count, rows.width), home};
    NF_EACH(home, mix_queries, NF_HARD_QUERIES * rows.width,
            .queries = queries + self->held_out_count * bytes, .type = type, .rows = rows,
            .inverse_norms = inverse_norms, .held_out = held_out, .held_out_count = self->held_out_count,
            .seed = nf_random(self->index->seed, NF_HARD_QUERIES));
    rows.picks = held_out;
    rows.count = self->held_out_count;
    NF_EACH(home, convert, rows.count * rows.width, .to = queries, .type = type, .from = rows);
    return NF_OK;
}

static nf_status sample_given(nf_tuner *self) {
    nf_call *call = self->call;
    nf_source given = {"tune_queries", self->index->tune_rows, call->host};
    int64_t count = nf_min(given.rows.count, NF_TUNING_QUERIES);
    if (!count) return NF_OK;
    NF_NEW(call->host, self->given_rows, count);
    NF_EACH(call->host, draw_distinct, count, self->given_rows, count, given.rows.count, self->index->seed);
    return nf_pick_held(call, &given, call->host, self->given_rows, count, &self->given);
}

/* Replaces an array of `count` lists by a masked one. */
static nf_status mask_array(const nf_tuner *self, nf_device *home, int step, nf_masking *masking,
                            int64_t count, int64_t length, nf_array **array) {
    NF_TRY(nf_array_on(home, *array, (void *)&masking->from));
    NF_TRY(nf_new_array(home, self->index->store, (nf_extent){4 * length, count, count}, array,
                        (void *)&masking->to));
    return home->table->each(home, step, count * length, masking);
}

static nf_status mask_shard(const nf_tuner *self) {
    nf_call *call = self->call;
    nf_shard *shard = self->shard, *before = self->shard_before;
    nf_device *home = nf_home_beside(call, shard->edges, nf_array_bytes(shard->edges));
    int64_t words = nf_div_up(shard->nodes, 32), degree = self->index->degree, mark = nf_mark(call->device);
    nf_masking masking = {.degree = degree};
    uint32_t *mask;
    NF_NEW_FILLED(call->host, mask, words, 0);
    NF_TRY(nf_prepare_edits(call, &shard->live, words, words, true));
    for (int64_t i = 0; i < self->held_out_count; i++) {
        int32_t node = self->held_out[i];
        mask[node / 32] |= UINT32_C(1) << node % 32;
        *(uint32_t *)nf_edit(shard->live, node / 32) &= ~mask[node / 32];
    }
    shard->held_out = self->held_out_count;
    NF_BRING(call, call->host, home, mask, words, &masking.mask);
    NF_TRY(mask_array(self, home, nf_step_mask_edges, &masking, shard->nodes, degree, &shard->edges));
    masking.edges = masking.to;
    NF_TRY(mask_array(self, home, nf_step_mask_entries, &masking, shard->ghosts, 1, &shard->ghost_nodes));
    if (before->links)
        NF_TRY(mask_array(self, home, nf_step_mask_entries, &masking, before->nodes, 1, &before->links));
    nf_release(call->device, mark);
    return NF_OK;
}

nf_status nf_begin_hold_out(nf_tuner *self) {
    self->whole = *self->shard;
    self->whole_before = *self->shard_before;
    NF_TRY(choose_nodes(self));
    NF_TRY(make_queries(self));
    NF_TRY(sample_given(self));
    return mask_shard(self);
}

nf_status nf_end_hold_out(const nf_tuner *self) {
    nf_shard *shard = self->shard;
    NF_TRY(nf_drop_array(self->call, &shard->edges));
    shard->edges = self->whole.edges;
    shard->ghost_nodes = self->whole.ghost_nodes;
    shard->live = self->whole.live;
    shard->held_out = 0;
    self->shard_before->links = self->whole_before.links;
    return nf_copy_ghost_records(self->call, self->index, shard);
}

nf_status nf_measure_records(const nf_tuner *self) {
    nf_call *call = self->call;
    nf_contents *index = self->index;
    const nf_codebook *book = &index->quantiser.book;
    int64_t count = self->held_out_count;
    bool dot = nf_is_product(index->metric);
    nf_source all = {"the index", nf_dense_rows(NULL, NF_UINT8, self->shard->nodes, nf_record_bytes(book)),
                     nf_home_beside(call, self->shard->records, 0)},
              picked;
    uint8_t *records;
    uint64_t *squares, *errors;
    NF_NEW(call->host, records, count * nf_record_bytes(book));
    NF_NEW(call->host, squares, count);
    NF_NEW(call->host, errors, count);
    NF_TRY(nf_array_on(all.home, self->shard->records, (void *)&all.rows.data));
    NF_TRY(nf_pick_held(call, &all, call->host, self->held_out, count, &picked));
    NF_TRY(nf_move_rows(call, call->host, records, &picked));
    for (int64_t i = 0; i < count; i++) {
        nf_record_terms terms = *nf_terms_at(book, records, i);
        nf_query_fit fit = {.squares = dot ? 1 : fabsf(2 * terms.bias)};
        fit.step = USUAL_PEAK * sqrtf(fit.squares / (float)book->dims) / 127;
        squares[i] = nf_float_key(fit.squares);
        errors[i] = nf_float_key(nf_standard_error(nf_scoring_of(index), fit, terms));
    }
    NF_DO(call->host, sort, squares, count, 0, 32);
    NF_DO(call->host, sort, errors, count, 0, 32);
    nf_usual *usual = &index->tuning.usual;
    usual->squares = nf_key_float((uint32_t)squares[count / 2]);
    usual->farthest = dot ? 0 : FAR_REACH * FAR_REACH * nf_key_float((uint32_t)squares[count * 99 / 100]);
    usual->error = nf_key_float((uint32_t)errors[count / 2]);
    return NF_OK;
}
