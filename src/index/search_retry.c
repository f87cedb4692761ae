/* Reaching the recall asked, for any query.
 *
 * A first pass uses the effort that typical queries need, and diagnoses each query from its list. A batch
 * that looks like those queries is then done. In any other, each query is searched for again with the effort
 * that the hardest queries of its difficulty needed, or by a scan where that is cheaper or nothing measured
 * speaks for it. A scan of the codes comes before one of the rows, and on a GPU it also answers a lone query
 * sooner than two passes would. */
#include "index/search.h"

/* Fewer queries than this cannot show that they are typical. */
enum { LEAST_BATCH = 8 };

/* Where the codes could not rank a list, the beam holds at least this many nodes. */
enum { WIDE_BEAM = 128, WIDE_PER_K = 4 };

/* Bounds the host's memory for the answers of a further pass. */
enum { MOST_RETRIED = 1 << 16 };

/* Queries that are searched for again together. The first NF_LADDERS buckets take each ladder's setting, and
 * as many again take it with a wide beam. */
enum { WIDE = NF_LADDERS, SCANNED = 2 * NF_LADDERS, BUCKETS, DONE = BUCKETS };

typedef struct plan {
    nf_call *call;
    double recall;
    nf_setting needs[NF_LADDERS]; /* k is 0 until one is looked up */
} plan;

static bool on_gpu(const plan *self) {
    return self->call->device->number != NF_HOST;
}

static int64_t wide_beam(int64_t k) {
    return nf_clamp(WIDE_PER_K * k, WIDE_BEAM, NF_MAX_EFFORT);
}

/* A scan counts as the greatest. */
static int64_t effort_of(const nf_setting *setting) {
    return setting->effort ? setting->effort : INT64_MAX;
}

/* What the ladders of typical queries must show, given the changes that they have not measured. */
static double recall_on(const plan *self, const nf_request *request, int ladder) {
    const nf_contents *index = request->index;
    if (ladder >= NF_DENSE_BAND || !index->untuned) return self->recall;
    double raised = 1 - (1 - self->recall) / (1 + (NF_INSERTED_MISSES - 1) * nf_untuned_share(index));
    return nf_setting_for_recall(&index->tuning, ladder, request->setting.k, raised).effort ? raised
                                                                                            : self->recall;
}

static const nf_setting *need_of(plan *self, const nf_request *request, int ladder) {
    if (!self->needs[ladder].k)
        self->needs[ladder] = nf_setting_for_recall(&request->index->tuning, ladder, request->setting.k,
                                                    recall_on(self, request, ladder));
    return &self->needs[ladder];
}

static bool must_use_graph(const plan *self) {
    const nf_internal_options *forced = &self->call->internal;
    return forced->ghosts || forced->guidance || forced->no_ring || forced->search_tally;
}

/* ---- Code scans ---- */

enum { CODE_SCAN_ROOM = 2048, CODE_SCAN_MOST_K = 64 };

/* A record's noise leaves out what was clamped. This stays far enough from that for any query that is not
 * NF_OUTSIDE to be whole too. */
static bool may_be_clamped(const nf_contents *index) {
    nf_bounding_box box = nf_box_of(index);
    double most = NF_GREATEST_SCALED / 1024 / index->quantiser.scale;
    bool about_zero = nf_is_product(index->metric), beyond = false;
    for (int64_t j = 0; !nf_normalises(index->metric) && j < index->width; j++)
        beyond |= (about_zero ? fabs(box.high[j]) + fabs(box.low[j]) : box.high[j] - box.low[j]) > most;
    return beyond;
}

/* Sets the request to scan the codes, if that costs each query at most `budget`.
 *
 * A neighbour is missed where its own error exceeds two slacks less the k-th score's. That is the least of
 * many, and lies up to 2.6 standard errors low before the shortlist is crowded. */
static bool try_code_scan(const plan *self, nf_request *request, double budget) {
    const nf_contents *index = request->index;
    double cost = (double)(nf_index_nodes(index) * nf_record_bytes(&index->quantiser.book));
    int64_t k = request->setting.k, forced = self->call->internal.scan_codes;
    bool pays = index->tuning.ladders[NF_ROW_LADDER].count && cost <= budget;
    if (self->recall == 0 || self->recall == 1 || must_use_graph(self) || k > CODE_SCAN_MOST_K ||
        (forced ? forced < 0 : !pays) || may_be_clamped(index))
        return false;
    request->setting = (nf_setting){k, CODE_SCAN_ROOM, .cost = forced ? 0 : cost};
    request->slack = (float)fmax(sqrt(-2 * log(1 - self->recall)) - 0.25, 2);
    request->listed = nf_max(k, NF_BASE_K);
    return true;
}

/* ---- One pass ---- */

static nf_status search_once(const plan *self, nf_request *request) {
    if (must_use_graph(self)) request->setting.cost = 0;
    request->small_batch = request->queries.rows.count <= NF_FEW_QUERIES;
    return nf_answer(self->call, request, self->call->listed_count);
}

nf_status nf_open_subrequest(nf_call *call, const nf_request *whole, const int32_t *picks, int64_t count,
                             nf_setting setting, nf_subrequest *part) {
    float *distances;
    int64_t *ids;
    NF_NEW(call->host, distances, count * setting.k);
    NF_NEW(call->host, ids, count * setting.k);
    *part = (nf_subrequest){*whole,
                            {distances, NF_FLOAT32, NF_HOST, count, setting.k, 0},
                            {ids, NF_INT64, NF_HOST, count, setting.k, 0}};
    nf_request *request = &part->request;
    request->setting = setting;
    request->listed = setting.effort ? nf_max(setting.k, NF_BASE_K) : setting.k;
    request->distances = &part->distances;
    request->indices = &part->indices;
    request->share = 0;
    request->probes = 0;
    request->slack = 0;
    request->queries.rows.count = count;
    NF_NEW(call->host, request->diagnoses, count);
    if (!picks) return NF_OK;
    if (whole->filters) {
        nf_filter **filters;
        NF_NEW(call->host, filters, count); // NOLINT(bugprone-sizeof-expression)
        for (int64_t i = 0; i < count; i++)
            filters[i] = whole->filters[picks[i]];
        request->filters = filters;
    }
    return nf_pick_held(call, &whole->queries, call->host, picks, count, &request->queries);
}

/* The picks, the ids and the distances go over together. */
static nf_status scatter_on_gpu(nf_device *device, const nf_request *whole, const nf_subrequest *part,
                                const int32_t *picks) {
    nf_device *host = device->call->host;
    int64_t k = part->indices.columns, all = part->indices.rows, mark = nf_mark(device),
            host_mark = nf_mark(host);
    int64_t step = nf_clamp(nf_spare(device) / 2 / (12 * k + 4), 1, all);
    uint32_t *packed, *sent;
    NF_NEW(host, packed, step * (3 * k + 1));
    NF_NEW(device, sent, step * (3 * k + 1));
    for (int64_t first = 0; first < all; first += step) {
        int64_t count = nf_min(step, all - first), entries = count * k;
        const int32_t *places = (const int32_t *)sent + 3 * entries;
        memcpy(packed, (const int64_t *)part->indices.data + first * k, (size_t)entries * sizeof(int64_t));
        memcpy(packed + 2 * entries, (const float *)part->distances.data + first * k,
               (size_t)entries * sizeof(float));
        memcpy(packed + 3 * entries, picks + first, (size_t)count * sizeof *picks);
        NF_COPY(device, sent, packed, 3 * entries + count);
        NF_EACH(device, scatter_words, 2 * entries, whole->indices->data, nf_pitch_of(whole->indices), sent,
                places, 2 * k);
        NF_EACH(device, scatter_words, entries, whole->distances->data, nf_pitch_of(whole->distances),
                sent + 2 * entries, places, k);
    }
    nf_release(device, mark);
    nf_release(host, host_mark);
    return NF_OK;
}

nf_status nf_scatter_answers(nf_call *call, const nf_request *whole, const nf_subrequest *part,
                             const int32_t *picks) {
    int32_t number = call->device->number;
    if (number != NF_HOST && whole->distances->device == number && whole->indices->device == number)
        return scatter_on_gpu(call->device, whole, part, picks);
    const nf_matrix *to[] = {whole->distances, whole->indices}, *from[] = {&part->distances, &part->indices};
    for (int m = 0; m < 2; m++) {
        nf_device *copier = call->host;
        int64_t bytes = nf_pitch_of(from[m]);
        if (to[m]->device != NF_HOST) NF_TRY(nf_device_reaching(call, to[m]->device, &copier));
        for (int64_t row = 0; row < from[m]->rows; row++)
            NF_TRY(nf_copy_bytes(copier, (char *)to[m]->data + picks[row] * nf_pitch_of(to[m]),
                                 (const char *)from[m]->data + row * bytes, bytes));
        NF_TRY(copier->table->wait(copier));
    }
    return NF_OK;
}

/* ---- Which queries to search for again, and how ---- */

/* The most demanding ladder that speaks for a query, or SCANNED. */
static int ladder_for(plan *self, const nf_request *request, nf_diagnosis diagnosis) {
    const nf_tuning *tuning = &request->index->tuning;
    bool beyond = nf_difficulty_of(diagnosis) > tuning->hardest;
    if (diagnosis & NF_FAR || (beyond && !nf_speaks_for(tuning, NF_USER_LADDER, diagnosis))) return SCANNED;
    int chosen = beyond ? NF_USER_LADDER : NF_ROW_LADDER;
    for (int band = NF_DENSE_BAND; band < NF_LADDERS; band++)
        if (nf_speaks_for(tuning, band, diagnosis) &&
            effort_of(need_of(self, request, band)) > effort_of(need_of(self, request, chosen)))
            chosen = band;
    return need_of(self, request, chosen)->effort ? chosen : SCANNED;
}

static int bucket_for(plan *self, const nf_request *request, nf_diagnosis diagnosis) {
    bool was_wide = request->setting.effort >= wide_beam(request->setting.k);
    if (!(diagnosis & NF_APPROXIMATE)) return DONE;
    if (diagnosis & NF_OUTSIDE) return SCANNED;
    if (request->slack > 0) return diagnosis & (NF_CROWDED | NF_UNFILLED) ? SCANNED : DONE;
    if (self->recall == 0) return diagnosis & NF_UNFILLED ? SCANNED : DONE;
    bool unranked = diagnosis & NF_CLUMPED || (diagnosis & NF_FLAT && diagnosis & NF_CROWDED);
    if (request->probes || (was_wide && (unranked || diagnosis & NF_UNFILLED))) return SCANNED;
    int ladder = ladder_for(self, request, diagnosis);
    if (ladder == SCANNED) return SCANNED;
    bool wide = diagnosis & (NF_UNFILLED | NF_CLUMPED | NF_FLAT);
    if (need_of(self, request, ladder)->effort <= request->setting.effort && (was_wide || !wide)) return DONE;
    return wide || was_wide ? WIDE + ladder : ladder;
}

static nf_setting setting_for(plan *self, const nf_request *request, int bucket) {
    int64_t k = request->setting.k;
    if (bucket == SCANNED) return (nf_setting){.k = k};
    nf_setting setting = *need_of(self, request, bucket % WIDE);
    if (bucket < WIDE) return setting;
    int64_t effort = nf_max(nf_max(setting.effort, request->setting.effort), wide_beam(k));
    return (nf_setting){k, effort, .cost = setting.cost * (double)effort / (double)setting.effort};
}

/* Each bucket is a pass of its own. So those that cost more than joining the scan do that, and on a GPU a few
 * queries all go with the most demanding of them. */
static void merge_buckets(plan *self, const nf_request *request, const int64_t *counts, uint8_t *merged) {
    int64_t nodes = nf_index_nodes(request->index), scanned = counts[SCANNED], approximate = 0;
    int most = -1, wide = 0;
    for (int bucket = SCANNED - 1; bucket >= 0; bucket--) {
        merged[bucket] = (uint8_t)bucket;
        if (!counts[bucket]) continue;
        double scan_cost =
            nf_scan_cost(request->index, on_gpu(self), nodes, scanned ? INT64_MAX : counts[bucket], 1);
        if (request->setting.cost > 0 && setting_for(self, request, bucket).cost > scan_cost) {
            merged[bucket] = SCANNED;
            scanned += counts[bucket];
            continue;
        }
        approximate += counts[bucket];
        wide = bucket >= WIDE ? WIDE : wide;
        if (most < 0 || self->needs[bucket % WIDE].effort > self->needs[most].effort) most = bucket % WIDE;
    }
    for (int bucket = 0; on_gpu(self) && approximate <= NF_FEW_QUERIES && bucket < SCANNED; bucket++)
        if (counts[bucket] && merged[bucket] != SCANNED) merged[bucket] = (uint8_t)(wide + most);
    merged[SCANNED] = SCANNED;
    merged[DONE] = DONE;
}

/* ---- Further passes. Each raises the effort or scans, so they come to an end. ---- */

static nf_status retry(plan *self, const nf_request *request, bool typical);

// NOLINTNEXTLINE(misc-no-recursion)
static nf_status retry_bucket(plan *self, const nf_request *request, int bucket, const int32_t *picks,
                              int64_t count) {
    nf_call *call = self->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    bool is_whole = count == request->queries.rows.count;
    nf_subrequest part;
    NF_TRY(nf_open_subrequest(call, request, is_whole ? NULL : picks, count,
                              setting_for(self, request, bucket), &part));
    if (is_whole) {
        part.request.distances = request->distances;
        part.request.indices = request->indices;
    }
    double exact_cost = nf_scan_cost(request->index, on_gpu(self), nf_index_nodes(request->index), count, 1);
    if (bucket == SCANNED && request->slack == 0) try_code_scan(self, &part.request, exact_cost / 2);
    part.request.share = request->share * (double)count / (double)request->queries.rows.count;
    NF_TRY(search_once(self, &part.request));
    part.request.share = 0;
    NF_TRY(retry(self, &part.request, false));
    if (!is_whole) NF_TRY(nf_scatter_answers(call, request, &part, picks));
    nf_release(call->host, host_mark);
    nf_release(call->device, mark);
    return NF_OK;
}

// NOLINTNEXTLINE(misc-no-recursion)
static nf_status retry(plan *self, const nf_request *request, bool typical) {
    nf_call *call = self->call;
    int64_t count = request->queries.rows.count, counts[BUCKETS + 1] = {0}, suspects = 0;
    uint8_t *buckets, merged[BUCKETS + 1];
    uint32_t suspect = typical ? NF_UNFILLED | nf_grave_flags(request->index->metric) : NF_APPROXIMATE;
    for (int64_t i = 0; i < count; i++)
        suspects += (request->diagnoses[i] & suspect) != 0;
    if (!suspects) return NF_OK;
    int32_t *queries, *picks;
    NF_NEW(call->host, buckets, suspects);
    NF_NEW(call->host, queries, suspects);
    for (int64_t i = 0, n = 0; n < suspects; i++) {
        if (!(request->diagnoses[i] & suspect)) continue;
        counts[buckets[n] = (uint8_t)bucket_for(self, request, request->diagnoses[i])]++;
        queries[n++] = (int32_t)i;
    }
    if (counts[DONE] == suspects) return NF_OK;

    NF_NEW(call->host, picks, suspects - counts[DONE]);
    if (request->share > 0) NF_TRY(nf_stage(call, "hard queries"));
    merge_buckets(self, request, counts, merged);
    bool used[BUCKETS + 1] = {false};
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        used[merged[bucket]] |= counts[bucket] != 0;
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        int64_t picked = 0;
        for (int64_t i = 0; used[bucket] && i < suspects; i++)
            if (merged[buckets[i]] == bucket) picks[picked++] = queries[i];
        for (int64_t first = 0; first < picked; first += MOST_RETRIED)
            NF_TRY(retry_bucket(self, request, bucket, picks + first, nf_min(MOST_RETRIED, picked - first)));
    }
    return NF_OK;
}

/* ---- The first pass ---- */

/* What a pass costs beside its beam search, in the beam search's bytes. */
static const double CPU_PASS_BYTES = 5e4, GPU_PASS_BYTES = 2e6;

/* A GPU scans this many bytes of records in the time that a lone query's beam searches take. */
static const double GPU_LONE_BYTES = 1.6e8;

/* A lone query is searched for again unless its band's effort was spent. It starts with the rows' effort, or
 * with a band's where that costs a query like the rows less in all. */
static nf_setting setting_for_one(plan *self, const nf_request *request) {
    const nf_ladder *ladders = request->index->tuning.ladders;
    const nf_setting *rows = need_of(self, request, NF_ROW_LADDER), *chosen = rows;
    double least = INFINITY, retries = 0;
    for (int band = NF_LADDERS - 1; band >= NF_HARD_BAND; band--) {
        double share = ladders[band].share - (band + 1 < NF_LADDERS ? ladders[band + 1].share : 0);
        if (share <= 0 || need_of(self, request, band)->effort <= effort_of(rows)) continue;
        const nf_setting *need = need_of(self, request, band);
        if (need->cost + retries < least) {
            least = need->cost + retries;
            chosen = need;
        }
        retries += share * (need->cost + (on_gpu(self) ? GPU_PASS_BYTES : CPU_PASS_BYTES));
    }
    return rows->cost + retries <= least ? *rows : *chosen;
}

static nf_setting setting_for_batch(const plan *self, const nf_request *request, int ladder, nf_aim *aim) {
    const nf_tuning *tuning = &request->index->tuning;
    *aim = nf_aim_for(tuning, ladder, recall_on(self, request, ladder), request->queries.rows.count);
    return nf_setting_for_recall(tuning, ladder, request->setting.k, aim->recall);
}

static nf_setting first_setting(plan *self, const nf_request *request) {
    nf_aim aim;
    if (request->queries.rows.count < LEAST_BATCH) return setting_for_one(self, request);
    return setting_for_batch(self, request, nf_typical_ladder(&request->index->tuning), &aim);
}

static bool is_typical(const plan *self, const nf_request *request) {
    int64_t count = request->queries.rows.count;
    if (request->slack > 0) return false;
    if (self->recall == 0 || request->probes) return true;
    for (int ladder = NF_ROW_LADDER; ladder <= NF_USER_LADDER && count >= LEAST_BATCH; ladder++) {
        nf_aim aim;
        nf_setting needed = setting_for_batch(self, request, ladder, &aim);
        if (effort_of(&needed) <= request->setting.effort &&
            nf_batch_is_like(&request->index->tuning, ladder, aim, request->diagnoses, count))
            return true;
    }
    return false;
}

nf_status nf_answer_to_recall(nf_call *call, nf_request *request, double recall) {
    plan self = {call, .recall = recall};
    int64_t count = request->queries.rows.count;
    double budget = on_gpu(&self) && count < LEAST_BATCH ? GPU_LONE_BYTES / (double)count : 0;
    if (recall > 0 && !try_code_scan(&self, request, budget)) {
        request->setting = first_setting(&self, request);
        NF_TRY(nf_consider_cells(call, request, recall));
    }
    nf_setting *setting = &request->setting;
    request->listed = recall > 0 && setting->effort ? nf_max(setting->k, NF_BASE_K) : setting->k;
    NF_NEW(call->host, request->diagnoses, count);
    NF_TRY(search_once(&self, request));
    return retry(&self, request, is_typical(&self, request));
}
