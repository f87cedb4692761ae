/* Scans of a shard's allowed nodes, for where a beam search would cost more or cannot be trusted. */
#include "index/search.h"

#include "neighbors/exact.h"
#include "ops/buckets.h"
#include "ops/steps/basic.h"

/* A scan packs the rows once, and then multiplies matrices, which gets through this many values in the time
 * that a beam search reads a byte. Selecting costs each row about as much as SELECTION_WIDTH further columns.
 */
static const double CPU_VALUES_PER_BYTE = 8, GPU_VALUES_PER_BYTE = 128;
static const double SELECTION_WIDTH = 32, PACKING_BYTES_PER_VALUE = 8;

/* The scan's launches and waits, about 0.3 ms. */
static const double GPU_SETUP_BYTES = 5e8;

/* A CPU measures a row directly as fast as a beam search reads its bytes, and this many more. */
static const double DIRECT_BYTES_PER_NODE = 100;

static double packed_cost(const nf_contents *index, bool on_gpu, int64_t nodes, int64_t queries,
                          double share) {
    double values = (double)nodes * ((double)index->width + SELECTION_WIDTH);
    double setup = values * PACKING_BYTES_PER_VALUE + (on_gpu ? GPU_SETUP_BYTES : 0);
    return setup / (double)queries + share * values / (on_gpu ? GPU_VALUES_PER_BYTE : CPU_VALUES_PER_BYTE);
}

static double direct_cost(const nf_contents *index, bool on_gpu, int64_t nodes) {
    double bytes = (double)(index->width * nf_max(nf_type_size(index->type), 2));
    return on_gpu ? INFINITY : (double)nodes * (bytes + DIRECT_BYTES_PER_NODE);
}

double nf_scan_cost(const nf_contents *index, bool on_gpu, int64_t nodes, int64_t queries, double share) {
    return fmin(packed_cost(index, on_gpu, nodes, queries, share), direct_cost(index, on_gpu, nodes));
}

/* The allowed nodes, and their rows. */
typedef struct scan {
    const nf_shard_view *view;
    const nf_batch *batch;
    int32_t *nodes; /* on the device; NULL for all */
    nf_source rows;
    nf_scaling scaling;
    nf_nearest_job job; /* of a scan of cells */
} scan;

static nf_status list_allowed(scan *self) {
    nf_device *device = self->view->call->device;
    int64_t words = nf_div_up(self->view->shard->nodes, 32);
    nf_bit_listing listing = {.bits = self->view->allowed};
    if (!listing.bits) return NF_OK;
    NF_NEW(device, self->nodes, self->view->allowed_count);
    int64_t mark = nf_mark(device);
    listing.nodes = self->nodes;
    NF_NEW(device, listing.places, words + 1);
    NF_DO(device, each, nf_step_count_bits, words, &listing);
    NF_DO(device, scan, listing.places, words);
    NF_DO(device, each, nf_step_list_bits, words, &listing);
    nf_release(device, mark);
    return NF_OK;
}

/* ---- A few queries, on a CPU ---- */

static nf_status scan_directly(const scan *self) {
    const nf_shard_view *view = self->view;
    const nf_batch *batch = self->batch;
    nf_device *device = view->call->device;
    int64_t count = view->allowed_count, k = view->request->listed;
    nf_points nodes = {view->rows.rows, batch->points.scaling, view->inverse_norms, NULL},
              query = batch->points;
    float *distances;
    NF_NEW(device, distances, count);
    for (int64_t i = 0; i < batch->count; i++) {
        query.rows = nf_slice(&batch->points.rows, i, 1);
        if (query.inverse_norms) query.inverse_norms = batch->points.inverse_norms + i;
        NF_DO(device, distances,
              &(nf_distances_job){&query, &nodes, self->nodes, count, NF_FLOAT32, distances});
        NF_EACH(device, select_nearest, 1, .lists = batch->lists + i * k, .distances = distances,
                .id_map = view->id_map, .nodes = self->nodes, .count = count, .k = k);
    }
    return NF_OK;
}

/* ---- Any number ---- */

/* Puts the nodes in the order of their least ids, so that a tie goes to the lower id. */
static nf_status order_by_id(scan *self) {
    const nf_shard_view *view = self->view;
    nf_device *device = view->call->device;
    int64_t count = view->allowed_count;
    uint64_t *keys;
    if (view->shard->ordered == view->shard->nodes && !view->id_map.allowed) return NF_OK;
    if (!self->nodes) {
        NF_NEW(device, self->nodes, count);
        NF_EACH(device, iota, count, .values = self->nodes);
    }
    int64_t mark = nf_mark(device);
    NF_NEW(device, keys, count);
    for (int high = 0; high <= (view->request->index->ids.greatest > UINT32_MAX); high++) {
        NF_EACH(device, least_id_keys, count, keys, self->nodes, view->id_map, high);
        NF_DO(device, sort, keys, count, 32, 64);
    }
    NF_EACH(device, key_payloads, count, .payloads = self->nodes, .keys = keys);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status scan_chunk_of_cells(void *argument, const nf_rows *chunk, int64_t first) {
    const scan *self = argument;
    const nf_shard_view *view = self->view;
    nf_device *device = view->call->device;
    nf_nearest_job job = self->job;
    nf_points candidates;
    nf_buckets cells;
    int32_t *labels;
    NF_NEW(device, labels, chunk->count);
    NF_EACH(device, label_cells, chunk->count, labels, view->encoder.book, view->records, self->nodes, first);
    NF_TRY(nf_bucket_rows(device, labels, chunk->count, 1, 1, job.buckets, &cells));
    NF_TRY(nf_pack(view->call, chunk, &self->scaling, &candidates));
    job.candidates = &candidates;
    job.starts = cells.starts;
    job.members = cells.members;
    return nf_search_next_chunk(device, job, first);
}

static nf_status scan_cells(scan *self, int64_t k, nf_neighbor *found) {
    nf_call *call = self->view->call;
    const nf_batch *batch = self->batch;
    int64_t cells = self->view->encoder.book.centre_count, count = self->view->request->probes;
    nf_points queries;
    int32_t *probes;
    NF_NEW(call->device, probes, batch->count * count);
    NF_EACH(call->device, choose_probes, batch->count * cells, probes, batch->coded.products, cells, count);
    NF_TRY(nf_pack(call, &batch->points.rows, &self->scaling, &queries));
    self->job = (nf_nearest_job){&queries,         .k = k,           .lists = found,
                                 .buckets = cells, .probes = probes, .probe_count = count};
    return nf_stream(call, &self->rows, nf_packed_bytes(call, &self->rows) + 24, scan_chunk_of_cells, self);
}

static nf_status scan_packed(scan *self, const nf_source *queries) {
    const nf_shard_view *view = self->view;
    nf_call *call = view->call;
    int64_t count = self->batch->count, k = view->request->listed, found_k = nf_min(k, view->allowed_count);
    nf_neighbor *found;
    nf_corpus corpus;
    NF_NEW(call->device, found, count * found_k);
    if (found_k) {
        NF_TRY(order_by_id(self));
        if (self->nodes) NF_TRY(nf_pick(call, &view->rows, self->nodes, view->allowed_count, &self->rows));
        if (view->request->probes) {
            NF_TRY(scan_cells(self, found_k, found));
        } else {
            NF_TRY(nf_open_corpus(call, &self->rows, &self->scaling, &corpus));
            NF_TRY(nf_search_exactly(call, &corpus, queries, found_k, 0, found));
        }
    }
    NF_EACH(call->device, place_scanned, count * k, self->batch->lists, found, self->nodes, k, found_k);
    return NF_OK;
}

/* Refuses queries whose distances float32 cannot hold. */
static nf_status choose_scaling(scan *self, const nf_source *queries) {
    const nf_contents *index = self->view->request->index;
    nf_bounding_box own, box = nf_box_of(index);
    NF_TRY(nf_gather_statistics(self->view->call, queries, NULL, &own));
    nf_box_cover(&own, &box);
    box.low = own.low;
    box.high = own.high;
    return nf_choose_scaling(self->view->call, &box, index->metric, &self->scaling);
}

/* Both ways give the same bits. */
nf_status nf_scan_batch(const nf_shard_view *view, const nf_batch *batch) {
    nf_call *call = view->call;
    nf_device *device = call->device;
    const nf_request *request = view->request;
    int64_t count = view->allowed_count, mark = nf_mark(device), host_mark = nf_mark(call->host);
    bool on_gpu = device->number != NF_HOST;
    bool directly = !request->probes && direct_cost(request->index, on_gpu, count) <
                                            packed_cost(request->index, on_gpu, count, batch->count, 1);
    nf_source queries = {request->queries.name, batch->points.rows, device};
    scan self = {view, batch, .rows = view->rows};
    if (count) NF_TRY(choose_scaling(&self, &queries));
    NF_TRY(list_allowed(&self));
    NF_TRY(directly ? scan_directly(&self) : scan_packed(&self, &queries));
    if (view->tally)
        NF_EACH(device, count_cell_ranks, batch->count * request->listed, view->tally->cell_ranks,
                batch->lists, request->listed, view->encoder.book, view->records, batch->coded.products);
    nf_release(device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
