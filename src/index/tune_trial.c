/* One measurement of the tuner: a setting, tried on queries whose exact answers are known. */
#include "index/tune.h"

/* Beside reading its record, scoring a node costs as much as so many bytes, and one more for every so many of
 * its values. Following an edge and reranking a row have such costs too. */
enum { SCORE_BYTES = 96, VALUES_PER_BYTE = 8, EDGE_BYTES = 8, RERANK_BYTES = 256 };

enum { SCANNED_TOGETHER = 8 };

static nf_status answer(const nf_tuner *self, const nf_source *queries, const nf_trial *trial,
                        nf_tally *tally, nf_subrequest *part) {
    int64_t mark = nf_mark(self->call->device);
    nf_request whole = {self->index, *queries, .tally = tally,
                        .small_batch =
                            trial->setting.effort >= NF_LONG_EFFORT && trial->count <= NF_FEW_QUERIES};
    NF_TRY(nf_open_subrequest(self->call, &whole, trial->picks, trial->count, trial->setting, part));
    NF_TRY(nf_answer(self->call, &part->request, 1));
    nf_release(self->call->device, mark);
    return NF_OK;
}

nf_status nf_find_ground_truth(const nf_tuner *self, const nf_source *queries, int64_t k, nf_tally *tally,
                               nf_ground_truth *truth) {
    nf_subrequest exact;
    NF_TRY(answer(self, queries, &(nf_trial){{.k = k}, .count = queries->rows.count}, tally, &exact));
    *truth = (nf_ground_truth){*queries, k, exact.distances.data, exact.request.diagnoses};
    return NF_OK;
}

static double cost_of(const nf_contents *index, const nf_tally *tally) {
    const nf_codebook *book = &index->quantiser.book;
    int64_t score_bytes = nf_record_bytes(book) + SCORE_BYTES + book->dims / VALUES_PER_BYTE;
    return (double)((tally->ghosts[0] + tally->nodes[0]) * score_bytes +
                    (tally->ghosts[1] + tally->nodes[1]) * index->degree * EDGE_BYTES +
                    tally->nodes[2] * (index->width * nf_type_size(index->type) + RERANK_BYTES));
}

nf_status nf_run_trial(const nf_tuner *self, const nf_ground_truth *truth, nf_trial *trial) {
    int64_t k = truth->k;
    nf_tally tally = {.nodes = {0}};
    nf_subrequest beam_search;
    trial->setting.cost = 0;
    NF_TRY(answer(self, &truth->queries, trial, &tally, &beam_search));
    trial->setting.cost = cost_of(self->index, &tally) / (double)trial->count;
    trial->reranked = (double)tally.nodes[2] / (double)trial->count;
    trial->diagnoses = beam_search.request.diagnoses;
    NF_NEW(self->call->host, trial->hits, 2 * trial->count);
    trial->first_hits = trial->hits + trial->count;
    for (int64_t i = 0; i < trial->count; i++) {
        const float *found = (const float *)beam_search.distances.data + i * k;
        const float *exact = truth->distances + (trial->picks ? trial->picks[i] : i) * k;
        trial->hits[i] = (int16_t)nf_count_hits(found, exact, k);
        trial->first_hits[i] = (int16_t)nf_count_hits(found, exact, 1);
    }
    return NF_OK;
}

double nf_cost_ceiling(const nf_tuner *self) {
    return nf_scan_cost(self->index, false, self->nodes, SCANNED_TOGETHER, 1);
}

void nf_add_rung(nf_ladder *ladder, nf_setting setting) {
    if (ladder->count < NF_MAX_RUNGS) ladder->rungs[ladder->count++] = setting;
}
