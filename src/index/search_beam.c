/* One batch's search of one shard's codes, by a beam or a code scan, and then of the shortlisted rows. */
#include "index/search.h"

#include "ops/code_scan.h"

/* Rows from the host are reranked this many bytes at a time. */
enum { GATHERED_BYTES = 256 << 20 };

enum { LEAST_RECENT_STEP = 16 };

/* Guidance ends after this share of a beam search's steps, as in the paper. It takes about so many beyond its
 * effort. */
static const double GUIDED_SHARE = 0.7, APPROACH_STEPS = 4;

/* ---- Reranking ---- */

static int64_t length_of(const nf_neighbor *list, int64_t room) {
    int64_t length = 0;
    while (length < room && list[length] != NF_NO_NEIGHBOR)
        length++;
    return length;
}

/* Reranks queries [first, first + count) from the rows that `picks` names. The shortlists begin at theirs. */
static nf_status rerank_gathered(nf_call *call, const nf_source *rows, nf_rerank_job job, int64_t first,
                                 int64_t count, const int64_t *starts, const int32_t *picks) {
    nf_device *device = call->device;
    nf_points queries = *job.queries, nodes = *job.nodes;
    nf_source picked = *rows;
    char *gathered;
    picked.rows.picks = picks;
    picked.rows.count = starts[count];
    NF_NEW(device, gathered, starts[count] * nf_row_bytes(&rows->rows));
    NF_TRY(nf_move_rows(call, device, gathered, &picked));
    NF_BRING(call, call->host, device, starts, count, &job.starts);
    nodes.rows = nf_dense_rows(gathered, rows->rows.type, starts[count], rows->rows.width);
    queries.rows = nf_slice(&queries.rows, first, count);
    if (queries.inverse_norms) queries.inverse_norms += first;
    job.queries = &queries;
    job.nodes = &nodes;
    job.lists += first * job.k;
    return device->table->rerank(device, &job);
}

/* For a query whose shortlist, on the host, is longer than `most`. Each piece begins with the best so far. */
static nf_status rerank_in_pieces(nf_call *call, const nf_source *rows, nf_rerank_job job, int64_t query,
                                  const nf_neighbor *list, int64_t most, int32_t *picks) {
    nf_device *device = call->device;
    nf_neighbor *piece;
    NF_NEW(call->host, piece, most);
    for (int64_t done = 0, kept = 0, length = length_of(list, job.room), mark = nf_mark(device);
         done < length; kept = job.k) {
        if (kept) NF_COPY(device, piece, job.lists + query * job.k, kept);
        for (job.room = kept; job.room < most && done < length;)
            piece[job.room++] = list[done++];
        for (int64_t j = 0; j < job.room; j++)
            picks[j] = nf_neighbor_id(piece[j]);
        NF_BRING(call, call->host, device, piece, job.room, &job.shortlists);
        NF_TRY(rerank_gathered(call, rows, job, query, 1, (int64_t[]){0, job.room}, picks));
        nf_release(device, mark);
    }
    return NF_OK;
}

nf_status nf_rerank(nf_call *call, const nf_source *rows, nf_rerank_job job) {
    nf_device *device = call->device, *host = call->host;
    if (rows->home == device) return device->table->rerank(device, &job);
    int64_t count = job.queries->rows.count, mark = nf_mark(device), host_mark = nf_mark(host), *starts;
    int64_t most =
        nf_max(nf_min(nf_spare(device) / 2, GATHERED_BYTES) / (nf_row_bytes(&rows->rows) + 16), job.k + 1);
    const nf_neighbor *shortlists;
    int32_t *picks;
    NF_BRING(call, device, host, job.shortlists, count * job.room, &shortlists);
    NF_NEW(host, starts, count + 1);
    NF_NEW(host, picks, nf_min(most, count * job.room));
    for (int64_t first = 0, taken, own_mark = nf_mark(host); first < count; first += nf_max(taken, 1)) {
        int64_t picked = starts[0] = 0;
        for (taken = 0; first + taken < count; starts[++taken] = picked) {
            const nf_neighbor *list = shortlists + (first + taken) * job.room;
            int64_t length = length_of(list, job.room);
            if (picked + length > most) break;
            for (int64_t j = 0; j < length; j++)
                picks[picked++] = nf_neighbor_id(list[j]);
        }
        nf_rerank_job part = job;
        part.shortlists += first * job.room;
        NF_TRY(taken ? rerank_gathered(call, rows, part, first, taken, starts, picks)
                     : rerank_in_pieces(call, rows, job, first, shortlists + first * job.room, most, picks));
        nf_release(device, mark);
        nf_release(host, own_mark);
        NF_TRY(nf_poll(call));
    }
    nf_release(host, host_mark);
    return NF_OK;
}

static nf_status rerank_batch(const nf_shard_view *view, const nf_batch *batch, const nf_neighbor *shortlists,
                              int64_t room) {
    nf_points nodes = {view->rows.rows, {.metric = view->request->index->metric}, view->inverse_norms, NULL};
    return nf_rerank(
        view->call, &view->rows,
        (nf_rerank_job){&batch->points, &nodes, shortlists, room, view->request->listed, NULL, batch->lists});
}

/* ---- The code scan ---- */

nf_status nf_code_scan_batch(const nf_shard_view *view, const nf_batch *batch) {
    const nf_request *request = view->request;
    nf_code_scan_job job = {
        {nf_scoring_of(request->index), view->encoder.book, batch->coded, view->records, view->shard->nodes},
        request->listed,
        view->effort,
        request->slack,
        view->allowed,
        batch->shortlists,
        batch->crowded};
    NF_DO(view->call->device, code_scan, &job);
    return rerank_batch(view, batch, job.shortlists, job.room);
}

/* ---- The beam search ---- */

/* A beam search that is to be thorough also takes more care over where it starts. */
static nf_status search_ghosts(const nf_shard_view *self, const nf_batch *batch, const nf_scorer *ghosts) {
    nf_device *device = self->call->device;
    nf_beam_search_job job = {*ghosts, .degree = NF_GHOST_DEGREE, .entry_count = NF_GHOST_ENTRIES};
    NF_TRY(nf_array_on(device, self->shard->ghost_edges, (void *)&job.edges));
    job.k = job.room = NF_BEST_GHOSTS;
    job.effort = nf_clamp(self->request->setting.effort / 4, NF_BEST_GHOSTS, 256);
    job.shortlists = batch->best_ghosts;
    job.tally = self->tally ? self->tally->ghosts : NULL;
    job.small_batch = self->request->small_batch;
    return device->table->beam_search(device, &job);
}

/* Sets the entries of `job`. */
static nf_status enter_by_ghosts(const nf_shard_view *self, const nf_batch *batch, nf_beam_search_job *job) {
    nf_device *device = self->call->device;
    nf_scorer ghosts = job->scorer;
    ghosts.nodes = job->entry_count = self->shard->ghosts;
    NF_TRY(nf_array_on(device, self->shard->ghost_nodes, (void *)&job->entry_map));
    if (ghosts.nodes <= NF_GHOST_ENTRIES) return NF_OK;
    if (self->shard->portals && !self->call->internal.ghosts) {
        job->entry_count = (int64_t)NF_NEAREST_CENTRES * NF_PORTALS;
        return nf_array_on(device, self->shard->portals, (void *)&job->portals);
    }
    NF_TRY(nf_array_on(device, self->shard->ghost_records, (void *)&ghosts.records));
    job->entries = batch->best_ghosts;
    job->entry_count = job->entry_stride = NF_BEST_GHOSTS;
    return search_ghosts(self, batch, &ghosts);
}

/* No ghost stands for the nodes added since the last review, which may have drifted far from all others,
 * or be hubs. */
static void enter_by_recent_nodes(const nf_contents *index, const nf_shard *shard, nf_beam_search_job *job) {
    int64_t recent = shard->nodes - shard->reviewed;
    job->recent_step = index->hubs ? 1 : nf_max(nf_div_up(recent, NF_GHOST_ENTRIES), LEAST_RECENT_STEP);
    job->recent_count = nf_div_up(recent, job->recent_step);
    job->entry_count += job->recent_count;
}

/* A long beam is after the last few neighbours, which the codes are the likeliest to misplace. */
static float slack_at(int64_t effort, int64_t k) {
    return (float)(1.5 + 0.5 * log2((double)nf_max(effort, k) / (double)k));
}

nf_status nf_beam_search_batch(const nf_shard_view *view, const nf_batch *batch, const nf_neighbor *entries) {
    nf_call *call = view->call;
    nf_device *device = call->device;
    const nf_request *request = view->request;
    const nf_contents *index = request->index;
    bool inverted = request->linking && nf_is_product(index->metric);
    int64_t mark = nf_mark(device);
    nf_beam_search_job job = {{inverted ? NF_BY_INVERSION : nf_scoring_of(index), view->encoder.book,
                               batch->coded, view->records, view->shard->nodes},
                              .degree = index->degree,
                              .entries = entries,
                              .entry_count = 1,
                              .entry_stride = 1,
                              .small_batch = request->small_batch};
    NF_TRY(nf_array_on(device, view->shard->edges, (void *)&job.edges));
    if (!entries) NF_TRY(enter_by_ghosts(view, batch, &job));
    enter_by_recent_nodes(index, view->shard, &job);
    if (call->internal.guidance > 0) {
        job.guidance = (nf_guidance){NULL, call->internal.guidance,
                                     (int64_t)(GUIDED_SHARE * ((double)view->effort + APPROACH_STEPS)),
                                     call->internal.random_guidance != 0};
        NF_TRY(nf_array_on(device, view->shard->signs, (void *)&job.guidance.signs));
    }
    job.effort = view->effort;
    job.k = request->listed;
    job.room = request->linking ? job.k : job.effort;
    job.slack = slack_at(request->setting.effort, job.k);
    job.allowed = view->allowed;
    job.shortlists = inverted ? batch->lists : batch->shortlists;
    job.crowded = batch->crowded;
    job.tally = view->tally ? view->tally->nodes : NULL;
    if (job.effort > request->setting.effort) NF_NEW(device, job.shortlists, batch->count * job.room);
    NF_DO(device, beam_search, &job);
    if (!inverted) NF_TRY(rerank_batch(view, batch, job.shortlists, job.room));
    nf_release(device, mark);
    return NF_OK;
}
