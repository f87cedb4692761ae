/* Scheduling a request on shards and devices, by PathWeaver's pipelined path extension.
 *
 * The queries are cut into a chunk for each of the G shards. In stage t, shard g serves chunk (g - t) mod G,
 * and passes on where the next shard is to start. Shard g is on device g mod D. Where memory is short, the
 * ring goes round several times, each time with a further piece of every chunk. */
#include "comm/group.h"
#include "index/search.h"

/* A device gets at least this many of one shard's queries, so that none treats them as a batch of a few. */
enum { LEAST_SPLIT = 1024 };

typedef struct ring {
    const nf_request *request;
    int64_t shards, step; /* queries of a chunk in one round */
    /* What passes between shards: on the device if there is only one, and else on the host. */
    nf_neighbor *entries; /* [chunks][step] */
    nf_answers parts;     /* [chunks][shards * step * k], dense within a chunk */
} ring;

static int64_t cut(const nf_request *request, int64_t part, int64_t parts) {
    return request->queries.rows.count * part / parts;
}

static nf_answers answers_from(nf_answers answers, int64_t entry) {
    return (nf_answers){answers.distances + entry, answers.ids + entry};
}

static nf_status new_answers(nf_device *device, int64_t entries, nf_answers *answers) {
    NF_NEW(device, answers->distances, entries);
    NF_NEW(device, answers->ids, entries);
    return NF_OK;
}

static nf_status copy_answers(nf_device *device, nf_answers to, nf_answers from, int64_t entries) {
    NF_COPY(device, to.distances, from.distances, entries);
    NF_COPY(device, to.ids, from.ids, entries);
    return NF_OK;
}

static nf_status advance(nf_call *call, const nf_request *request, int64_t queries) {
    nf_advance(call->lead ? call->lead : call,
               request->share * (double)queries / (double)request->queries.rows.count);
    return nf_poll(call);
}

/* ---- One shard: the devices split the queries ---- */

static nf_status search_part(nf_call *call, const nf_shard_view *view) {
    const nf_request *request = view->request;
    int64_t step = nf_queries_at_a_time(call, request, nf_batch_bytes(request) + 12 * request->setting.k);
    int64_t end = cut(request, call->rank + 1, call->ranks), mark = nf_mark(call->device);
    for (int64_t first = cut(request, call->rank, call->ranks); first < end; first += step) {
        nf_batch batch;
        NF_TRY(nf_open_batch(view, first, nf_min(step, end - first), &batch));
        NF_TRY(nf_search_only_shard(view, &batch));
        nf_release(call->device, mark);
        NF_TRY(advance(call, request, batch.count));
    }
    return NF_OK;
}

/* ---- Several shards ---- */

static nf_answers parts_of(const ring *self, int64_t chunk) {
    return answers_from(self->parts, chunk * self->shards * self->step * self->request->setting.k);
}

static nf_status search_stage(nf_call *call, const ring *self, const nf_shard_view *view, int64_t shard,
                              int64_t stage, const nf_batch *batches) {
    nf_device *device = call->device;
    int64_t chunk = (shard + self->shards - stage) % self->shards, k = self->request->setting.k;
    const nf_batch *batch = &batches[chunk];
    if (batch->count == 0) return NF_OK;
    bool alone = call->ranks == 1, linked = !call->internal.no_ring;
    nf_neighbor *passed = self->entries + chunk * self->step, *entries = alone ? passed : batch->best_ghosts;
    nf_answers part = answers_from(parts_of(self, chunk), shard * batch->count * k);

    if (linked && stage > 0 && !alone) NF_COPY(device, entries, passed, batch->count);
    NF_TRY(nf_search_batch(view, batch, linked && stage > 0 ? entries : NULL, alone ? part : batch->answers));
    if (!alone) NF_TRY(copy_answers(device, part, batch->answers, batch->count * k));
    if (!linked || stage == self->shards - 1) return NF_OK;
    NF_EACH(device, follow_links, batch->count, .entries = entries, .lists = batch->lists,
            .links = view->links, .k = self->request->listed);
    if (!alone) NF_COPY(device, passed, entries, batch->count);
    return NF_OK;
}

static nf_status merge(nf_call *call, const ring *self, int64_t chunk, const nf_batch *batch) {
    nf_device *device = call->device;
    const nf_request *request = self->request;
    int64_t entries = batch->count * request->setting.k, mark = nf_mark(device);
    nf_answers parts = parts_of(self, chunk);
    if (call->ranks > 1) {
        NF_TRY(new_answers(device, self->shards * entries, &parts));
        NF_TRY(copy_answers(device, parts, parts_of(self, chunk), self->shards * entries));
    }
    NF_EACH(device, merge_shards, self->shards * entries, .merged = batch->answers, .parts = parts,
            .shards = self->shards, .entries = entries, .k = request->setting.k);
    NF_TRY(nf_deliver(call, request->distances, batch->first, batch->count, batch->answers.distances));
    NF_TRY(nf_deliver(call, request->indices, batch->first, batch->count, batch->answers.ids));
    nf_release(device, mark);
    return advance(call, request, batch->count);
}

/* `done` queries of every chunk have been answered. */
static nf_status run_round(nf_call *call, const ring *self, const nf_shard_view *views, int64_t done) {
    int64_t shards = self->shards, mark = nf_mark(call->device);
    nf_batch batches[NF_MAX_SHARDS] = {{0}};
    for (int64_t chunk = 0; chunk < shards; chunk++) {
        int64_t first = cut(self->request, chunk, shards) + done;
        int64_t count = nf_min(self->step, cut(self->request, chunk + 1, shards) - first);
        if (count > 0) NF_TRY(nf_open_batch(&views[call->rank], first, count, &batches[chunk]));
    }
    for (int64_t stage = 0; stage < shards; stage++) {
        for (int64_t shard = call->rank; shard < shards; shard += call->ranks)
            NF_TRY(search_stage(call, self, &views[shard], shard, stage, batches));
        NF_TRY(nf_barrier(call));
    }
    for (int64_t chunk = call->rank; chunk < shards; chunk += call->ranks)
        if (batches[chunk].count) NF_TRY(merge(call, self, chunk, &batches[chunk]));
    nf_release(call->device, mark);
    return nf_barrier(call);
}

static nf_status open_ring(nf_call *call, int64_t devices, ring *self) {
    const nf_request *request = self->request;
    int64_t shards = self->shards, k = request->setting.k;
    nf_device *post = devices == 1 ? call->device : call->host;
    self->step =
        nf_min(nf_div_up(request->queries.rows.count, shards),
               nf_queries_at_a_time(call, request, shards * (nf_batch_bytes(request) + 12 * shards * k)));
    NF_NEW(post, self->entries, shards * self->step);
    return new_answers(post, shards * shards * self->step * k, &self->parts);
}

/* ---- A device's share of a request ---- */

static nf_status add_tally(nf_device *device, const nf_tally *own, nf_tally *total) {
    nf_tally tally;
    NF_COPY(device, &tally, own, 1);
    for (int i = 0; i < 3; i++) {
        nf_atomic_add(&total->ghosts[i], tally.ghosts[i]);
        nf_atomic_add(&total->nodes[i], tally.nodes[i]);
    }
    for (int rank = 0; rank < NF_MAX_CENTRES; rank++)
        nf_atomic_add(&total->cell_ranks[rank], tally.cell_ranks[rank]);
    return NF_OK;
}

static nf_status search_on_rank(nf_call *call, void *argument) {
    const ring *self = argument;
    const nf_request *request = self->request;
    nf_device *device = call->device;
    nf_shard_view views[NF_MAX_SHARDS];
    nf_tally *tally = NULL;
    NF_TRY(nf_place_index(call, request->index));
    if (request->tally) NF_NEW_FILLED(device, tally, 1, 0);
    for (int64_t shard = call->rank % self->shards; shard < self->shards; shard += call->ranks) {
        NF_TRY(nf_open_shard_view(call, request, shard, &views[shard]));
        views[shard].tally = tally;
        if (self->shards == 1) NF_TRY(search_part(call, &views[shard]));
    }
    for (int64_t done = 0; self->shards > 1 && done * self->shards < request->queries.rows.count;
         done += self->step)
        NF_TRY(run_round(call, self, views, done));
    return tally ? add_tally(device, tally, request->tally) : NF_OK;
}

nf_status nf_answer(nf_call *call, const nf_request *request, int64_t devices) {
    ring self = {request, .shards = request->index->shard_count};
    int64_t count = request->queries.rows.count;
    devices = nf_clamp(self.shards > 1 ? self.shards : count / LEAST_SPLIT, 1, devices);
    for (int64_t i = 0; i < count; i++)
        request->diagnoses[i] = nf_difficulty_of(UINT32_MAX);
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    if (self.shards > 1) NF_TRY(open_ring(call, devices, &self));
    NF_TRY(nf_run_group(call, devices, search_on_rank, &self));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
