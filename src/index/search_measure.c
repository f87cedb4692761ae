/* Measuring the recall of answers against a scan. */
#include "index/search.h"
#include "ops/steps/basic.h"

enum { SAMPLED_QUERIES = 400 };

int64_t nf_count_hits(const float *found, const float *truth, int64_t k) {
    /* One step of float32 allows for another order of summing. */
    uint32_t reach = nf_float_key(truth[k - 1]) + 1;
    int64_t hits = 0;
    for (int64_t n = 0; n < k; n++)
        hits += nf_float_key(found[n]) <= reach;
    return hits;
}

nf_status nf_measure_answers(nf_call *call, const nf_request *request, double *recall) {
    const nf_matrix *answered = request->distances;
    int64_t k = request->setting.k, count = nf_min(answered->rows, SAMPLED_QUERIES), sum = 0, squares = 0;
    nf_device *reader;
    nf_subrequest exact;
    int32_t *picks;
    float *found;
    NF_TRY(nf_stage(call, "measuring"));
    NF_NEW(call->host, picks, count);
    NF_NEW(call->host, found, k);
    NF_EACH(call->host, draw_distinct, count, .picks = picks, .draws = count, .population = answered->rows);
    NF_TRY(nf_open_subrequest(call, request, picks, count, (nf_setting){.k = k}, &exact));
    exact.request.share = 1;
    NF_TRY(nf_answer_filtered(call, &exact.request, 1));

    NF_TRY(nf_device_reaching(call, answered->device, &reader));
    for (int64_t i = 0; i < count; i++) {
        NF_COPY(reader, found, (const char *)answered->data + picks[i] * nf_pitch_of(answered), k);
        int64_t hits = nf_count_hits(found, (const float *)exact.distances.data + i * k, k);
        sum += hits;
        squares += hits * hits;
    }
    double n = (double)count, unsampled = 1 - n / (double)answered->rows;
    *recall = (double)sum / (double)k / n;
    double variance = fmax((double)squares / (double)(k * k) / n - *recall * *recall, 0);
    return nf_tell(call, NF_NOTE, "recall %.3f +/- %.3f, measured on %lld of the %lld queries", *recall,
                   2 * sqrt(unsampled * variance / n), (long long)count, (long long)answered->rows);
}
