/* One batch in one shard: encode the queries, find their nodes, and turn those into answers. */
#include "index/search.h"

#include "neighbors/exact.h"

/* Up to this size, a plain copy beats setting up an upload, and one copy back beats three. */
enum { SMALL_BYTES = 256 << 10 };

/* Up to this many in all, each entry of a list can afford to look at all the others. */
enum { MOST_LOOKS = 1 << 26 };

/* These bound the time between two polls on a GPU, and what a CPU's batch takes beside its queries. */
static const int64_t EFFORT_AT_A_TIME = INT64_C(1) << 24, BYTES_AT_A_TIME = INT64_C(1) << 26;

/* ---- Shard views ---- */

/* A beam search passes through the nodes that are not allowed, so its beam must be longer by as much. And new
 * hubs must not push its other entries out. */
static int64_t effort_at(const nf_shard_view *self) {
    const nf_request *request = self->request;
    const nf_setting *setting = &request->setting;
    if (self->allowed_count == 0) return 0;
    int64_t passed = request->slack > 0 ? self->allowed_count : self->shard->nodes - self->shard->held_out;
    int64_t effort = setting->effort * passed / self->allowed_count;
    if (effort && request->slack == 0)
        effort += nf_min(request->index->hubs, self->shard->nodes - self->shard->reviewed);
    if (effort > NF_MAX_EFFORT || effort == 0) return 0;
    double cost =
        setting->cost / (double)request->index->shard_count * (double)effort / (double)setting->effort;
    return cost > nf_scan_cost(request->index, self->call->device->number != NF_HOST, self->allowed_count,
                               request->queries.rows.count, 1)
               ? 0
               : effort;
}

static nf_status open_ids(nf_shard_view *self, int64_t number) {
    nf_device *device = self->call->device;
    const nf_contents *index = self->request->index;
    const nf_shard *shard = self->shard;
    nf_filter *filter = self->request->filter;
    NF_TRY(nf_array_on(device, shard->ids, (void *)&self->id_map.nodes));
    if (nf_has_copies(index)) {
        NF_TRY(nf_array_on(device, index->ids.slots, (void *)&self->id_map.slots));
        if (filter) NF_TRY(nf_array_on(device, filter->slots, (void *)&self->id_map.allowed));
    }
    self->allowed_count =
        filter ? filter->allowed_counts[number] : shard->nodes - shard->tombstones - shard->held_out;
    if (self->allowed_count == shard->nodes) return NF_OK;
    return nf_array_on(device, filter ? filter->nodes[number] : shard->live, (void *)&self->allowed);
}

nf_status nf_open_shard_view(nf_call *call, const nf_request *request, int64_t number, nf_shard_view *view) {
    nf_device *device = call->device;
    const nf_shard *shard = &request->index->shards[number];
    *view = (nf_shard_view){call, request, shard, .allowed_count = shard->nodes};
    NF_TRY(nf_encoder_on(device, request->index, !request->linking, &view->encoder));
    NF_TRY(nf_rows_of(call, request->index, shard, 0, shard->nodes, &view->rows));
    NF_TRY(nf_array_on(device, shard->inverse_norms, (void *)&view->inverse_norms));
    NF_TRY(nf_array_on(device, shard->records, (void *)&view->records));
    view->effort = request->setting.effort;
    if (request->linking) return NF_OK;
    NF_TRY(nf_array_on(device, shard->links, (void *)&view->links));
    NF_TRY(open_ids(view, number));
    view->effort = effort_at(view);
    return NF_OK;
}

/* ---- Batches ---- */

static int64_t room_bytes(const nf_request *request) {
    const nf_codebook *book = &request->index->quantiser.book;
    const nf_setting *setting = &request->setting;
    return book->dims + (int64_t)sizeof(nf_query_fit) + 4 * book->centre_count +
           8 * (2 + NF_BEST_GHOSTS + request->listed + setting->effort) + 12 * setting->k;
}

int64_t nf_batch_bytes(const nf_request *request) {
    return room_bytes(request) + nf_row_bytes(&request->queries.rows) + 8 * request->probes;
}

int64_t nf_queries_at_a_time(const nf_call *call, const nf_request *request, int64_t bytes) {
    int64_t most = EFFORT_AT_A_TIME / nf_max(request->setting.effort, 64);
    if (call->device->number == NF_HOST) most = nf_min(most, nf_div_up(BYTES_AT_A_TIME, room_bytes(request)));
    return nf_min(nf_rows_at_a_time(call, bytes), most);
}

static int64_t diagnosis_bytes(int64_t count) {
    return nf_round_up(count * (int64_t)sizeof(nf_diagnosis), 8);
}

static void *carve(char **room, int64_t bytes) {
    *room += bytes;
    return *room - bytes;
}

nf_status nf_open_batch(const nf_shard_view *view, int64_t first, int64_t count, nf_batch *batch) {
    nf_call *call = view->call;
    nf_device *device = call->device;
    const nf_request *request = view->request;
    const nf_contents *index = request->index;
    nf_encode_job job = view->encoder;
    nf_source queries = nf_source_slice(&request->queries, first, count);
    int64_t entries = count * request->setting.k, row_bytes = nf_row_bytes(&queries.rows);
    if (queries.home->number == NF_HOST && (count * row_bytes > SMALL_BYTES || queries.rows.picks))
        NF_TRY(nf_fetch(call, &queries));
    bool cut_off = call->internal.no_peer_access && call->rank > 0 && queries.home != device;
    bool within = queries.home->number == device->number && !cut_off;
    int64_t copied = within ? 0 : nf_round_up(count * row_bytes, 64);

    char *room;
    NF_NEW(device, room, copied + count * room_bytes(request) + 8);
    *batch = (nf_batch){first, count, .points = {.rows = queries.rows, .scaling.metric = index->metric}};
    if (copied) {
        batch->points.rows = nf_dense_rows(room, queries.rows.type, count, index->width);
        NF_DO(device, copy, carve(&room, copied), row_bytes, &queries.rows);
    }
    batch->coded.count = count;
    batch->coded.codes = carve(&room, count * job.book.dims);
    double *inverse_norms = carve(&room, 8 * count);
    if (nf_normalises(index->metric) || (nf_is_product(index->metric) && !request->linking))
        job.inverse_norms = batch->points.inverse_norms = inverse_norms;
    batch->best_ghosts = carve(&room, 8 * count * NF_BEST_GHOSTS);
    batch->shortlists = carve(&room, 8 * count * request->setting.effort);
    batch->lists = carve(&room, 8 * count * request->listed);
    batch->diagnoses = carve(&room, diagnosis_bytes(count));
    batch->answers.ids = carve(&room, 8 * entries);
    batch->answers.distances = carve(&room, 4 * entries);
    batch->coded.products = carve(&room, 4 * count * job.book.centre_count);
    batch->coded.fits = carve(&room, count * (int64_t)sizeof(nf_query_fit));
    batch->crowded = carve(&room, count);

    job.rows = batch->points.rows;
    job.queries = batch->coded;
    return device->table->encode(device, &job);
}

/* ---- Answers ---- */

static nf_status answer(const nf_shard_view *self, const nf_batch *batch, nf_answers answers) {
    nf_device *device = self->call->device;
    const nf_request *request = self->request;
    const nf_contents *index = request->index;
    int64_t k = request->setting.k, live = nf_max(self->shard->nodes - self->shard->tombstones, 1);
    nf_symptoms symptoms = {index->metric,
                            index->quantiser.scale,
                            index->tuning.usual,
                            self->encoder.book,
                            self->records,
                            batch->coded.fits,
                            .inverse_norms = batch->points.inverse_norms};
    symptoms.crowded = self->effort ? batch->crowded : NULL;
    symptoms.approximate = self->effort || request->probes;
    symptoms.bracketed = self->effort && request->slack > 0;
    symptoms.tuned = self->shard->tuned;
    symptoms.due = nf_min(k, self->allowed_count);
    symptoms.rank = nf_max((NF_BASE_K * (self->allowed_count + self->shard->held_out) + live / 2) / live, 1);
    bool by_entry = device->number != NF_HOST && (!self->id_map.slots || batch->count * k * k <= MOST_LOOKS);
    NF_EACH(device, answer_queries, batch->count * (by_entry ? k + 1 : 1), answers, batch->diagnoses,
            batch->lists, k, request->listed, self->id_map, symptoms, by_entry);
    return NF_OK;
}

static nf_status refuse_query(const nf_shard_view *self, int64_t row) {
    return NF_FAIL(self->call, NF_INVALID, "row %lld of %s holds NaN or infinity", (long long)row,
                   self->request->queries.name);
}

/* A scan would name a bad query by its place in the batch. */
static nf_status scan(const nf_shard_view *self, const nf_batch *batch) {
    const nf_query_fit *fits;
    NF_BRING(self->call, self->call->device, self->call->host, batch->coded.fits, batch->count, &fits);
    for (int64_t i = 0; i < batch->count; i++)
        if (!fits[i].finite) return refuse_query(self, batch->first + i);
    return nf_scan_batch(self, batch);
}

/* A beam search waits for the device once. `*report` is left on the host, with the diagnoses and
 * `further_bytes` of the batch's answers. */
static nf_status search_batch(const nf_shard_view *self, const nf_batch *batch, const nf_neighbor *entries,
                              nf_answers answers, int64_t further_bytes, const char **report) {
    nf_call *call = self->call;
    if (!self->effort)
        NF_TRY(scan(self, batch));
    else
        NF_TRY(self->request->slack > 0 ? nf_code_scan_batch(self, batch)
                                        : nf_beam_search_batch(self, batch, entries));
    NF_TRY(answer(self, batch, answers));
    NF_BRING(call, call->device, call->host, batch->diagnoses, diagnosis_bytes(batch->count) + further_bytes,
             report);
    const nf_diagnosis *own = (const nf_diagnosis *)*report;
    nf_diagnosis *merged = self->request->diagnoses + batch->first, flags = 0;
    for (int64_t i = 0; i < batch->count; i++) {
        merged[i] = nf_merge_diagnoses(merged[i], own[i]);
        flags |= own[i];
    }
    for (int64_t i = 0; flags & NF_NOT_FINITE; i++)
        if (own[i] & NF_NOT_FINITE) return refuse_query(self, batch->first + i);
    return NF_OK;
}

nf_status nf_search_batch(const nf_shard_view *view, const nf_batch *batch, const nf_neighbor *entries,
                          nf_answers answers) {
    int64_t mark = nf_mark(view->call->host);
    const char *report;
    NF_TRY(search_batch(view, batch, entries, answers, 0, &report));
    nf_release(view->call->host, mark);
    return NF_OK;
}

static nf_status deliver_from_host(nf_device *host, const nf_matrix *result, const nf_batch *batch,
                                   const void *values) {
    nf_rows rows = nf_dense_rows(values, result->type, batch->count, result->columns);
    int64_t pitch = nf_pitch_of(result);
    return host->table->copy(host, (char *)result->data + batch->first * pitch, pitch, &rows);
}

nf_status nf_search_only_shard(const nf_shard_view *view, const nf_batch *batch) {
    nf_call *call = view->call;
    const nf_matrix *distances = view->request->distances, *indices = view->request->indices;
    int64_t entries = batch->count * indices->columns;
    if (call->device->number != NF_HOST && distances->device == NF_HOST && indices->device == NF_HOST &&
        12 * entries <= SMALL_BYTES) {
        int64_t mark = nf_mark(call->host);
        const char *report;
        NF_TRY(search_batch(view, batch, NULL, batch->answers, 12 * entries, &report));
        const int64_t *ids = (const int64_t *)(report + diagnosis_bytes(batch->count));
        NF_TRY(deliver_from_host(call->host, indices, batch, ids));
        NF_TRY(deliver_from_host(call->host, distances, batch, ids + entries));
        nf_release(call->host, mark);
        return NF_OK;
    }
    void *distance_room, *id_room;
    NF_TRY(nf_result_room(call->device, distances, batch->first, batch->count, &distance_room));
    NF_TRY(nf_result_room(call->device, indices, batch->first, batch->count, &id_room));
    NF_TRY(nf_search_batch(view, batch, NULL, (nf_answers){distance_room, id_room}));
    NF_TRY(nf_deliver(call, distances, batch->first, batch->count, distance_room));
    return nf_deliver(call, indices, batch->first, batch->count, id_room);
}

/* ---- Nodes ---- */

nf_status nf_list_nodes(nf_call *call, nf_request request, int64_t shard, nf_neighbor *lists) {
    int64_t count = request.queries.rows.count, k = request.setting.k, mark = nf_mark(call->device);
    nf_shard_view view;
    request.listed = k;
    request.small_batch = count <= NF_FEW_QUERIES;
    NF_TRY(nf_place_index(call, request.index));
    NF_TRY(nf_open_shard_view(call, &request, shard, &view));
    int64_t step = nf_queries_at_a_time(call, &request, nf_batch_bytes(&request));
    for (int64_t first = 0; first < count; first += step) {
        nf_batch batch;
        NF_TRY(nf_open_batch(&view, first, nf_min(step, count - first), &batch));
        NF_TRY(view.effort ? nf_beam_search_batch(&view, &batch, NULL) : nf_scan_batch(&view, &batch));
        NF_COPY(call->device, lists + first * k, batch.lists, batch.count * k);
        nf_release(call->device, mark);
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

nf_status nf_find_nodes(nf_call *call, const nf_contents *index, int64_t shard, const nf_source *rows,
                        int64_t k, int64_t effort, nf_neighbor *lists) {
    return nf_list_nodes(call, (nf_request){index, *rows, .setting = {k, .effort = effort}, .linking = true},
                         shard, lists);
}
