/* The usual spacing of a graph's rows, from the lists of a sample. */
#include "cluster/spacing.h"

#include "cluster/steps/outliers.h"
#include "neighbors/steps/lists.h"
#include "ops/steps/basic.h"

#include <stdlib.h>

enum { SAMPLED_ROWS = 8192 };

nf_status nf_open_row_graph(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                            nf_graph *graph) {
    nf_source lengths, ids;
    NF_TRY(nf_open_source(call, "knn_distances", distances, &lengths));
    NF_TRY(nf_open_source(call, "knn_indices", indices, &ids));
    NF_TRY(nf_check_result(call, "knn_indices", indices, NF_INT64, indices->rows, indices->columns));
    NF_TRY(nf_check_result(call, "knn_distances", distances, NF_FLOAT32, indices->rows, indices->columns));
    nf_dedup rows = {.source = ids, .rows = indices->rows};
    return nf_precomputed_graph(call, &rows, lengths, ids, indices->columns, graph);
}

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double quantile(double *values, int64_t count, double share) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return count ? values[(int64_t)(share * (double)count)] : 0;
}

nf_status nf_measure_spacing(nf_call *call, const nf_graph *graph, int64_t rows, int64_t most, double ratio,
                             nf_spacing *usual) {
    nf_device *home = graph->home;
    int64_t count = nf_min(rows, SAMPLED_ROWS), pitch = graph->k + 1, kept = 0, rising = 0;
    int64_t mark = nf_mark(home), host_mark = nf_mark(call->host);
    int32_t *picks;
    nf_neighbor *lists;
    double *distances, *exponents;
    NF_NEW(home, picks, count);
    NF_NEW(home, lists, count * pitch);
    NF_EACH(home, draw_distinct, count, .picks = picks, .draws = count, .population = rows);
    NF_EACH(home, copy_lists, count * pitch, .to = lists, .from = graph->lists, .from_rows = picks,
            .k = pitch);
    NF_BRING(call, home, call->host, lists, count * pitch, &lists);
    NF_NEW(call->host, distances, count);
    NF_NEW(call->host, exponents, count);
    for (const nf_neighbor *list = lists; list < lists + count * pitch; list += pitch) {
        int64_t length = nf_list_length(list, most);
        if (length && nf_neighbor_distance(list[length - 1]) > 0)
            distances[kept++] = nf_neighbor_distance(list[length - 1]);
    }
    double clumped =
        fmax(ratio * quantile(distances, kept, 0.9), pow(ratio, 3) * quantile(distances, kept, 0.99));
    *usual = (nf_spacing){.neighbors = 1};
    kept = 0;
    for (const nf_neighbor *list = lists; list < lists + count * pitch; list += pitch) {
        int64_t length = nf_list_length(list, most), half = length / 2;
        double last = length ? nf_neighbor_distance(list[length - 1]) : 0;
        double middle = half ? nf_neighbor_distance(list[half - 1]) : 0;
        if (last <= clumped) continue;
        distances[kept++] = last;
        usual->neighbors = fmax(usual->neighbors, (double)length);
        if (middle > clumped) exponents[rising++] = log(last / middle) / log((double)length / (double)half);
    }
    usual->distance = quantile(distances, kept, 0.5);
    usual->exponent = rising ? quantile(exponents, rising, 0.5) : 1;
    nf_release(home, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
