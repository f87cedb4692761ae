/* Reranking shortlists by their direct distances. */
#include "cpu/ops/distances.h"
#include "ops/beam_search.h"

/* A task reads about this many bytes of rows, which takes longer than starting a thread. */
enum { TASK_BYTES = 1 << 20 };

typedef struct reranking {
    const nf_rerank_job *job;
    const nf_dense_kernels *kernels;
    int64_t task_queries;
} reranking;

static bool is_listed(const nf_rerank_job *job, int64_t query, int64_t j) {
    return j < job->room && job->shortlists[query * job->room + j] != NF_NO_NEIGHBOR;
}

static int64_t row_of(const nf_rerank_job *job, int64_t query, int64_t j) {
    return job->starts ? job->starts[query] + j : nf_neighbor_id(job->shortlists[query * job->room + j]);
}

/* Puts a neighbour in an ascending list, whose last drops out if it is full. Returns the new length. */
static int64_t insert(nf_neighbor *list, int64_t length, int64_t k, nf_neighbor found) {
    if (length == k && found > list[k - 1]) return k;
    int64_t place = nf_min(length, k - 1);
    for (; place > 0 && list[place - 1] > found; place--)
        list[place] = list[place - 1];
    list[place] = found;
    return nf_min(length + 1, k);
}

static void rerank_task(void *argument, int64_t task, nf_scratch scratch) {
    const reranking *self = argument;
    const nf_rerank_job *job = self->job;
    int64_t first = task * self->task_queries,
            end = nf_min(first + self->task_queries, job->queries->rows.count);
    nf_points nodes = *job->nodes;
    nf_distance_computer computer = nf_make_distance_computer(self->kernels, job->queries, &nodes, &scratch);
    for (int64_t query = first; query < end; query++) {
        nf_neighbor *list = job->lists + query * job->k;
        int64_t length = 0, after = computer.upcoming = nf_min(query + 1, end - 1);
        for (int64_t j = 0; is_listed(job, query, j); j++) {
            int32_t node = nf_neighbor_id(job->shortlists[query * job->room + j]);
            int64_t row = row_of(job, query, j);
            int64_t next = is_listed(job, query, j + 1) ? row_of(job, query, j + 1)
                           : is_listed(job, after, 0)   ? row_of(job, after, 0)
                                                        : row;
            nodes = nf_shortlisted(job, job->nodes, query, j);
            nf_neighbor found =
                nf_neighbor_at((float)nf_direct_distance(&computer, query, 0, next - row), node);
            length = insert(list, length, job->k, found);
        }
        while (length < job->k)
            list[length++] = NF_NO_NEIGHBOR;
    }
}

nf_status nf_cpu_rerank(nf_device *device, const nf_rerank_job *job) {
    int64_t mark = nf_mark(device), row_bytes = nf_row_bytes(&job->nodes->rows) + NF_CACHE_LINE;
    reranking self = {job, nf_cpu_isa(device)->dense, nf_div_up(TASK_BYTES, job->room * row_bytes)};
    nf_workers workers;
    NF_TRY(nf_make_workers(device, job->queries->rows.width * (int64_t)sizeof(double), &workers));
    NF_TRY(
        nf_run_workers(&workers, nf_div_up(job->queries->rows.count, self.task_queries), rerank_task, &self));
    nf_release(device, mark);
    return NF_OK;
}
