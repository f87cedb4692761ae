/* Whether a large batch should scan cells. That multiplies matrices, which a device does far faster than it
 * follows edges, so it wins where the recall is high and the neighbours lie in few cells. A sample of the
 * batch itself, searched exactly, says how many. */
#include "index/search.h"

#include "ops/steps/basic.h"

enum { PILOT_QUERIES = 512, LEAST_QUERIES = 8 * PILOT_QUERIES };

/* The sample may miss this share of what the recall allows. */
static const double CAUTION = 0.7;

/* The cells that queries probe are larger than the average. */
static const double CELL_EXCESS = 1.3;

void nf_shares_beyond(const nf_tally *tally, double beyond[NF_MAX_CENTRES]) {
    int64_t farther = 0;
    for (int rank = NF_MAX_CENTRES - 1; rank >= 0; rank--) {
        beyond[rank] = (double)farther;
        farther += tally->cell_ranks[rank];
    }
    for (int rank = 0; rank < NF_MAX_CENTRES; rank++)
        beyond[rank] /= (double)nf_max(farther, 1);
}

/* A sample tells little of the last cell that it needed, so a quarter more are probed. */
static int64_t probes_for(const nf_contents *index, const double *beyond, double recall) {
    int64_t probes = 1, cells = index->quantiser.book.centre_count;
    while (probes < cells && beyond[probes - 1] > CAUTION * (1 - recall))
        probes++;
    return nf_min(probes + (recall > 0.99 ? nf_div_up(probes, 4) : 0), cells);
}

static double cost_of(const nf_call *call, const nf_request *request, int64_t queries, int64_t probes) {
    const nf_contents *index = request->index;
    double share = probes ? CELL_EXCESS * (double)probes / (double)index->quantiser.book.centre_count : 1;
    return nf_scan_cost(index, call->device->number != NF_HOST, nf_index_nodes(index), queries, share);
}

static nf_status run_pilot(nf_call *call, const nf_request *request, double *beyond) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), all = request->queries.rows.count;
    int64_t count = nf_min(PILOT_QUERIES, all);
    nf_subrequest pilot;
    nf_bounding_box unused;
    int32_t *picks;
    NF_TRY(nf_gather_statistics(call, &request->queries, NULL, &unused)); /* which names a bad query's row */
    NF_NEW(call->host, picks, count);
    NF_EACH(call->host, draw_distinct, count, .picks = picks, .draws = count, .population = all);
    NF_TRY(nf_open_subrequest(call, request, picks, count, (nf_setting){.k = request->setting.k}, &pilot));
    NF_NEW_FILLED(call->host, pilot.request.tally, 1, 0);
    NF_TRY(nf_answer(call, &pilot.request, call->listed_count));
    nf_shares_beyond(pilot.request.tally, beyond);
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

nf_status nf_consider_cells(nf_call *call, nf_request *request, double recall) {
    const nf_contents *index = request->index;
    int64_t count = request->queries.rows.count, forced = call->internal.scan_cells;
    bool may_pay = count >= LEAST_QUERIES && index->tuning.ladders[NF_ROW_LADDER].count && !request->filter &&
                   !request->tally;
    if (recall >= 1 || (forced ? forced < 0 : !may_pay)) return NF_OK;
    double least = cost_of(call, request, count, 0), beyond[NF_MAX_CENTRES];
    if (request->setting.effort) least = fmin(least, request->setting.cost);
    double expected = cost_of(call, request, count, probes_for(index, index->tuning.beyond_cells, recall)) +
                      cost_of(call, request, PILOT_QUERIES, 0) * PILOT_QUERIES / (double)count;
    if (!forced && expected >= least) return NF_OK;

    NF_TRY(run_pilot(call, request, beyond));
    int64_t probes = probes_for(index, beyond, recall);
    if (!forced && cost_of(call, request, count, probes) >= least) return NF_OK;
    request->setting = (nf_setting){.k = request->setting.k};
    request->probes = probes;
    return nf_tell(call, NF_NOTE, "scanning %lld of %lld cells for each query", (long long)probes,
                   (long long)index->quantiser.book.centre_count);
}
