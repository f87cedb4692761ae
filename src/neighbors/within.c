/* nf_within: the pairs within a radius as a CSR matrix, or an early refusal where they would not fit. */
#include "comm/group.h"
#include "neighbors/radius.h"
#include "neighbors/searcher.h"
#include "ops/arrays.h"
#include "runtime/system.h"

#include <stdlib.h>

/* A pair is held as it was found, and then in the result. */
enum { BYTES_PER_PAIR = sizeof(nf_close_pair) + sizeof(int32_t) + sizeof(float) };

/* The system is not asked about room for fewer pairs than this. */
enum { FEW_PAIRS = 1 << 20 };

/* The size of the answer is judged from this many rows of each side, less the few with most pairs. */
enum { SAMPLED_ROWS = 1024, TRIMMED_ROWS = 4 };

enum { OFFSETS, COLUMNS, DISTANCES, PARTS };

typedef struct request {
    const nf_matrix *data, *queries;
    double radius;
    nf_metric metric;
    nf_arrays **receiver, *made;
} request;

static nf_status refuse(nf_call *call, double radius, const char *how_many, double pairs, double room) {
    return NF_FAIL(
        call, NF_NO_MEMORY,
        "radius is %g, which takes in %s %.3g pairs, but the host's memory has room for %.3g: use a "
        "smaller radius, or fewer queries at a time",
        radius, how_many, pairs, room);
}

/* Pairs name rows as they are stored, or else by their places. */
static nf_status search_radius(nf_radius_search *search, nf_space data, nf_space queries, double share) {
    if (nf_is_plain(&data)) return nf_search_radius(search, &queries.rows, &data.rows, share);
    nf_searcher searcher;
    if (!queries.rows.rows.count) return NF_OK;
    NF_TRY(nf_open_searcher(search->call, &data, &queries, 0, &searcher));
    return nf_search_space_radius(search, &searcher, &queries, share);
}

/* A low estimate of the share of all pairs that are within the radius. */
static nf_status estimate_density(nf_radius_search search, const nf_space spaces[2], double *density) {
    nf_call *call = search.call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), greatest[2] = {0, 0}, sampled = 1;
    nf_space samples[2] = {spaces[0], spaces[1]};
    for (int s = 0; s < 2; s++) {
        int64_t count = nf_min(spaces[s].rows.rows.count, SAMPLED_ROWS);
        NF_TRY(nf_sample(call, &spaces[s].rows, count, s, &samples[s].rows));
        sampled *= count;
    }
    NF_TRY(search_radius(&search, samples[0], samples[1], 0));
    for (int s = 0; s < 2; s++) {
        int32_t *counts;
        NF_NEW_FILLED(call->host, counts, spaces[s].rows.rows.count, 0);
        for (const nf_pair_run *run = search.kept; run; run = run->next)
            for (const nf_close_pair *pair = run->pairs; pair < run->pairs + run->count; pair++)
                greatest[s] = nf_max(greatest[s], ++counts[s ? pair->query : pair->id]);
    }
    *density = (double)(search.count - TRIMMED_ROWS * (greatest[0] + greatest[1])) / (double)sampled;
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* Finds the pairs of the rank's share of the queries. Precomputed distances are columns, which cannot be
 * sampled, and hold every pair already. */
static nf_status find_pairs(nf_radius_search *search, const nf_space spaces[2], nf_share own, double radius) {
    nf_call *call = search->call;
    double all = (double)spaces[0].rows.rows.count * (double)spaces[1].rows.rows.count, density = 0;
    int64_t room = all < FEW_PAIRS ? FEW_PAIRS : nf_system_free_memory("").total / BYTES_PER_PAIR;
    if (all > (double)room && spaces[0].metric != NF_PRECOMPUTED)
        NF_TRY(estimate_density(*search, spaces, &density));
    if (density * all > (double)room) return refuse(call, radius, "about", density * all, (double)room);

    search->most = nf_max(room, 1);
    NF_TRY(search_radius(search, spaces[0], nf_space_slice(&spaces[1], own.first, own.count), 1));
    int64_t count = search->count;
    NF_TRY(nf_all_reduce_one(call, NF_SUM, &count));
    return count < search->most ? NF_OK : refuse(call, radius, "at least", (double)count, (double)room);
}

static int ascending(const void *a, const void *b) {
    nf_neighbor left = *(const nf_neighbor *)a, right = *(const nf_neighbor *)b;
    return (left > right) - (left < right);
}

/* A row that came in several runs is not yet in order. */
static nf_status sort_row(nf_device *host, int32_t *columns, float *distances, int64_t count) {
    int64_t sorted = 1, mark = nf_mark(host);
    while (sorted < count && nf_neighbor_at(distances[sorted - 1], columns[sorted - 1]) <
                                 nf_neighbor_at(distances[sorted], columns[sorted]))
        sorted++;
    if (sorted >= count) return NF_OK;
    nf_neighbor *list;
    NF_NEW(host, list, count);
    for (int64_t j = 0; j < count; j++)
        list[j] = nf_neighbor_at(distances[j], columns[j]);
    qsort(list, (size_t)count, sizeof *list, ascending);
    for (int64_t j = 0; j < count; j++) {
        columns[j] = nf_neighbor_id(list[j]);
        distances[j] = nf_neighbor_distance(list[j]);
    }
    nf_release(host, mark);
    return nf_poll(host->call);
}

/* Writes the rank's rows of the matrix. `ends` begin as their offsets. */
static nf_status fill_rows(const nf_radius_search *search, int64_t *ends, int64_t rows, int32_t *columns,
                           float *distances) {
    int64_t start = ends[0];
    for (const nf_pair_run *run = search->kept; run; run = run->next) {
        for (const nf_close_pair *pair = run->pairs; pair < run->pairs + run->count; pair++) {
            columns[ends[pair->query]] = pair->id;
            distances[ends[pair->query]++] = pair->distance;
        }
        NF_TRY(nf_poll(search->call));
    }
    for (int64_t i = 0; i < rows; start = ends[i++])
        NF_TRY(sort_row(search->call->host, columns + start, distances + start, ends[i] - start));
    return NF_OK;
}

static nf_status make_matrix(const nf_radius_search *search, int64_t rows, nf_share own, request *asked) {
    nf_call *call = search->call;
    nf_device *host = call->host;
    int64_t *offsets, *cuts;
    NF_NEW_FILLED(host, offsets, rows + 1, 0);
    for (const nf_pair_run *run = search->kept; run; run = run->next) {
        for (int64_t i = 0; i < run->count; i++)
            offsets[own.first + run->pairs[i].query]++;
        NF_TRY(nf_poll(call));
    }
    NF_TRY(nf_all_gather(call, host, offsets, sizeof *offsets, rows, 1));
    NF_DO(host, scan, offsets, rows);
    NF_NEW(host, cuts, call->ranks + 1);
    for (int64_t r = 0; r <= call->ranks; r++)
        cuts[r] = offsets[nf_share_start(call, r, rows, 1)];

    if (nf_is_first(call)) {
        const nf_named_matrix shapes[PARTS] = {
            {"offsets", {.type = NF_INT64, .rows = rows + 1, .columns = 1}},
            {"columns", {.type = NF_INT32, .rows = offsets[rows], .columns = 1}},
            {"distances", {.type = NF_FLOAT32, .rows = offsets[rows], .columns = 1}}};
        NF_TRY(nf_new_arrays(call, shapes, PARTS, &asked->made));
        NF_COPY(host, (int64_t *)asked->made->items[OFFSETS].matrix.data, offsets, rows + 1);
    }
    NF_TRY(nf_barrier(call));
    int32_t *columns = asked->made->items[COLUMNS].matrix.data;
    float *distances = asked->made->items[DISTANCES].matrix.data;
    NF_TRY(fill_rows(search, offsets + own.first, own.count, columns, distances));
    if (!nf_across_processes(call)) return NF_OK;
    NF_TRY(nf_all_gather_v(call, host, columns, sizeof *columns, cuts));
    return nf_all_gather_v(call, host, distances, sizeof *distances, cuts);
}

/* The data and the queries, with their scaling if they are plain. */
static nf_status open_spaces(nf_call *call, const request *asked, nf_space spaces[2], nf_scaling *scaling) {
    const nf_matrix *data = asked->data, *queries = asked->queries;
    NF_TRY(nf_open_space(call, "data", data, asked->metric, &spaces[0]));
    NF_TRY(nf_open_queries(call, queries, &spaces[0], &spaces[1]));
    const int64_t shapes[] = {data->rows,    data->columns, data->type,
                              queries->rows, queries->type, asked->metric};
    NF_TRY(nf_agree(call, "metric, or the shape or type of the rows", shapes, sizeof shapes));
    NF_TRY(nf_prepare_spaces(call, &spaces[0], &spaces[1]));
    if (!nf_is_plain(&spaces[0])) return NF_OK;
    nf_source sources[2] = {spaces[0].rows, spaces[1].rows};
    nf_bounding_box box;
    NF_TRY(nf_scale_sets(call, sources, 2, spaces[0].metric, &box, scaling));
    spaces[0].rows = sources[0];
    spaces[1].rows = sources[1];
    return NF_OK;
}

static nf_status within(nf_call *call, void *argument) {
    request *asked = argument;
    nf_radius_search search = {call, .radius = (float)asked->radius};
    nf_space spaces[2];
    NF_REQUIRE(call, asked->receiver && asked->queries, "%s is NULL", asked->queries ? "pairs" : "queries");
    NF_TRY(nf_check_any_metric(call, asked->metric, true));
    NF_REQUIRE(call, !isnan(asked->radius), "radius is nan, but must be a number");
    NF_REQUIRE(call, asked->radius >= 0 || nf_is_product(asked->metric),
               "radius is %g, but must not be negative", asked->radius);
    NF_TRY(nf_agree(call, "radius", &asked->radius, sizeof asked->radius));
    NF_TRY(nf_stage(call, "neighbors"));
    NF_TRY(open_spaces(call, asked, spaces, &search.scaling));
    nf_share own = nf_own_share(call, asked->queries->rows, 1);
    NF_TRY(find_pairs(&search, spaces, own, asked->radius));
    return make_matrix(&search, asked->queries->rows, own, asked);
}

nf_status nf_within(const nf_context *context, const nf_matrix *data, const nf_matrix *queries, double radius,
                    nf_metric metric, nf_arrays **pairs, nf_error *error) {
    request asked = {data, queries, radius, metric, pairs, NULL};
    nf_status status = nf_run_call_in_group(context, data, within, &asked, error);
    return nf_return_arrays(status, asked.made, pairs);
}
