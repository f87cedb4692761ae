/* A round's work on the rows: joining the sets, and measuring what they offer.
 *
 * Where the device cannot hold the rows, both go in batches that fetch just the rows that they name. Offers
 * merge by their least, and none is measured until all are in, so batching cannot change the graph. */
#include "neighbors/refine.h"
#include "ops/steps/basic.h"

enum { SLOT_BYTES = sizeof(int32_t) + sizeof(float), MOST_NODES_AT_A_TIME = 1 << 18, HOST_NODES = 1 << 13 };

/* The distinct nodes that some lists of ids name. Its arrays are on the host. */
typedef struct batch {
    int64_t count, capacity;
    int32_t *nodes;  /* ascending, so that a file is read in order */
    int32_t *lists;  /* by place in `nodes` */
    uint64_t *taken; /* a bit for each node; clear between batches */
    int32_t *before; /* as in nf_renumber_members */
    int64_t words;   /* of those two */
    int64_t most_lists, length;
} batch;

/* Leaves the device `node_bytes` for each node, beside its row, and `list_bytes` for each list. */
static nf_status open_batch(const nf_refinement *self, int64_t node_bytes, int64_t list_bytes, int64_t length,
                            batch *opened) {
    nf_call *call = self->call;
    int64_t count = self->corpus.source.rows.count;
    node_bytes += nf_fetched_bytes(call, &self->corpus.source);
    NF_TRY(nf_need(call->device, length * node_bytes + list_bytes, "a round of NN-descent"));
    *opened = (batch){.capacity = nf_min(nf_max(nf_spare(call->device) / 2 / node_bytes, length), count),
                      .words = nf_div_up(count, 64),
                      .most_lists = nf_clamp(nf_spare(call->device) / 4 / list_bytes, 1, count),
                      .length = length};
    NF_NEW(call->host, opened->nodes, opened->capacity);
    NF_NEW(call->host, opened->lists, opened->most_lists * length);
    NF_NEW_FILLED(call->host, opened->taken, opened->words, 0);
    NF_NEW(call->host, opened->before, opened->words);
    return NF_OK;
}

/* Takes up to `most` lists, for as long as their nodes are sure to fit, and always one. */
static nf_status take_lists(nf_call *call, batch *self, const int32_t *lists, int64_t most, int64_t *taken) {
    int64_t i = 0;
    most = nf_min(most, self->most_lists);
    for (self->count = 0; i < most && (i == 0 || self->count + self->length <= self->capacity); i++)
        for (const int32_t *id = lists + i * self->length; id < lists + (i + 1) * self->length; id++) {
            if (*id < 0) continue;
            self->count += !(self->taken[*id / 64] >> *id % 64 & 1);
            self->taken[*id / 64] |= UINT64_C(1) << *id % 64;
        }
    *taken = i;
    for (int64_t word = 0, listed = 0; word < self->words; word++) {
        self->before[word] = (int32_t)listed;
        for (uint64_t bits = self->taken[word]; bits; bits &= bits - 1)
            self->nodes[listed++] = (int32_t)(word * 64 + __builtin_ctzll(bits));
    }
    NF_EACH(call->host, renumber_members, i * self->length, .to = self->lists, .from = lists,
            .taken = self->taken, .before = self->before);
    memset(self->taken, 0, (size_t)self->words * sizeof *self->taken);
    return nf_poll(call);
}

static nf_status fetch_batch(const nf_refinement *self, const batch *current, nf_source *rows) {
    nf_call *call = self->call;
    NF_TRY(nf_pick_held(call, &self->corpus.source, call->host, current->nodes, current->count, rows));
    return nf_fetch(call, rows);
}

/* ---- Joining ---- */

static nf_status join_batch(const nf_refinement *self, const batch *current, int64_t sets) {
    nf_call *call = self->call;
    nf_device *device = call->device, *host = call->host;
    int64_t mark = nf_mark(device), host_mark = nf_mark(host),
            slots = current->count * self->round.shape.slots, *found;
    nf_source rows;
    nf_points points;
    nf_join_job job = {&points, self->round.shape, .count = sets, .seed = self->round.seed, .met = self->met};
    NF_TRY(fetch_batch(self, current, &rows));
    NF_TRY(nf_pack(call, &rows.rows, &self->corpus.scaling, &points));

    nf_join_filter *filters;
    nf_rows picked = nf_dense_rows(self->round.filters, NF_UINT8, current->count, sizeof *filters);
    picked.picks = current->nodes;
    NF_NEW(host, filters, current->count);
    NF_TRY(nf_gather_rows(host, filters, &picked));
    NF_BRING(call, host, device, filters, current->count, &job.filters);
    NF_BRING(call, host, device, current->nodes, current->count, &job.ids);
    NF_BRING(call, host, device, current->lists, sets * self->round.shape.size, &job.sets);
    NF_NEW_FILLED(device, job.offers, slots, NF_NO_OFFER_BYTE);
    NF_DO(device, local_join, &job);

    NF_BRING(call, device, host, job.offers, slots, &found);
    NF_EACH(host, merge_offers, slots, .offers = self->round.offers, .found = found, .nodes = current->nodes,
            .slots = job.shape.slots);
    nf_release(device, mark);
    nf_release(host, host_mark);
    return NF_OK;
}

nf_status nf_join_sets(const nf_refinement *self, nf_share sets) {
    nf_call *call = self->call;
    const nf_round *round = &self->round;
    int64_t size = round->shape.size;
    const int32_t *members = round->sets + sets.first * size;
    if (self->corpus.points.packed)
        return call->device->table->local_join(
            call->device, &(nf_join_job){&self->corpus.points, round->shape, NULL, sets.count, members,
                                         round->seed, round->filters, round->offers, self->met});

    int64_t mark = nf_mark(call->host);
    int64_t node_bytes =
        nf_packed_bytes(call, &self->corpus.source) +
        (int64_t)(sizeof(nf_join_filter) + sizeof(int32_t) + (size_t)round->shape.slots * sizeof(int64_t));
    batch current;
    NF_TRY(open_batch(self, node_bytes, size * (int64_t)sizeof *members, size, &current));
    for (int64_t done = 0, taken; done < sets.count; done += taken) {
        NF_TRY(take_lists(call, &current, members + done * size, sets.count - done, &taken));
        if (current.count) NF_TRY(join_batch(self, &current, taken));
    }
    nf_release(call->host, mark);
    return NF_OK;
}

/* ---- Measuring ---- */

/* Merges into their lists what the nodes, which are `points`, were offered: `ids`, which are rows `places` of
 * `others`. Both are at the round's home. */
static nf_status admit(const nf_refinement *self, int64_t first, const nf_points *points,
                       const nf_points *others, const int32_t *ids, const int32_t *places) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    const nf_round *round = &self->round;
    int64_t slots = points->rows.count * round->shape.slots;
    nf_distances_job job = {points, others, .per_row = round->shape.slots, .type = NF_FLOAT32};
    float *distances;
    NF_BRING(call, self->home, device, places, slots, &job.ids);
    NF_NEW(device, distances, slots);
    job.distances = distances;
    NF_DO(device, distances, &job);
    NF_BRING(call, device, self->home, distances, slots, &distances);
    NF_EACH(self->home, admit_offers, points->rows.count, .lists = round->lists + first * round->length,
            .ids = ids, .distances = distances, .length = round->length, .slots = round->shape.slots);
    return NF_OK;
}

static nf_status admit_in_core(const nf_refinement *self, nf_share nodes, const int32_t *ids) {
    const nf_points *all = &self->corpus.points;
    nf_points points = {nf_slice(&all->rows, nodes.first, nodes.count), all->scaling,
                        all->inverse_norms ? all->inverse_norms + nodes.first : NULL, NULL};
    return admit(self, nodes.first, &points, all, ids, ids);
}

static nf_status admit_batch(const nf_refinement *self, nf_share nodes, const batch *current,
                             const int32_t *ids) {
    nf_call *call = self->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_source rows, own = nf_source_slice(&self->corpus.source, nodes.first, nodes.count);
    nf_points points, others;
    NF_TRY(nf_fetch(call, &own));
    NF_TRY(nf_measure(call, &own.rows, &self->corpus.scaling, &points));
    NF_TRY(fetch_batch(self, current, &rows));
    NF_TRY(nf_measure(call, &rows.rows, &self->corpus.scaling, &others));
    NF_TRY(admit(self, nodes.first, &points, &others, ids, current->lists));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

static nf_status admit_in_batches(const nf_refinement *self, nf_share nodes, const int32_t *ids) {
    nf_call *call = self->call;
    int64_t slots = self->round.shape.slots;
    int64_t list_bytes =
        nf_fetched_bytes(call, &self->corpus.source) + (int64_t)sizeof(double) + slots * SLOT_BYTES;
    batch current;
    NF_TRY(open_batch(self, sizeof(double), list_bytes, slots, &current));
    for (int64_t done = 0, taken; done < nodes.count; done += taken) {
        const int32_t *own = ids + done * slots;
        NF_TRY(take_lists(call, &current, own, nodes.count - done, &taken));
        if (current.count) NF_TRY(admit_batch(self, (nf_share){nodes.first + done, taken}, &current, own));
    }
    return NF_OK;
}

nf_status nf_take_offers(const nf_refinement *self, nf_share nodes) {
    nf_call *call = self->call;
    bool packed = self->corpus.points.packed;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), end = nodes.first + nodes.count;
    int64_t slots = self->round.shape.slots;
    int64_t step = call->device->number == NF_HOST ? HOST_NODES : MOST_NODES_AT_A_TIME;
    if (packed) step = nf_min(step, nf_rows_at_a_time(call, slots * SLOT_BYTES));
    for (int64_t first = nodes.first; first < end; first += step) {
        nf_share part = {first, nf_min(step, end - first)};
        int32_t *ids;
        NF_NEW(self->home, ids, part.count * slots);
        NF_EACH(self->home, offered_ids, part.count, .ids = ids, .offers = self->round.offers + first * slots,
                .slots = slots);
        NF_TRY(packed ? admit_in_core(self, part, ids) : admit_in_batches(self, part, ids));
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
    }
    return NF_OK;
}
