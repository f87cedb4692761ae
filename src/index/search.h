/* What the files that search and tune an index share. */
#ifndef NF_INDEX_SEARCH_H
#define NF_INDEX_SEARCH_H

#include "index/filter.h"
#include "index/steps/search.h"

/* As in nf_beam_search_job, and the nodes that scans listed by the rank of their cells. */
typedef struct nf_tally {
    int64_t ghosts[3], nodes[3];
    int64_t cell_ranks[NF_MAX_CENTRES];
} nf_tally;

typedef struct nf_request {
    const nf_contents *index;
    nf_source queries;
    nf_filter *filter;         /* up to date; may be NULL */
    nf_filter *const *filters; /* instead, one for each query, on the host; each may be NULL */
    nf_setting setting;        /* an effort of 0 is a scan; at a cost of 0, no scan counts as cheaper */
    int64_t probes;            /* a scan reads so many cells for each query; 0 for all */
    float slack;               /* unless 0, a code scan takes the beam's place, and the effort is its room */
    int64_t listed;            /* nodes that a query's list has room for, at least k */
    const nf_matrix *distances, *indices;
    nf_diagnosis *diagnoses; /* [queries] on the host */
    double share;            /* of the current stage */
    bool small_batch; /* as in nf_beam_search_job. It goes by the whole request, so blocks and devices change
                         no bit */
    bool linking;     /* see nf_find_nodes */
    nf_tally *tally;  /* on the host; may be NULL */
} nf_request;

/* Up to this many queries leave most of a GPU idle. */
enum { NF_FEW_QUERIES = 256 };

/* Without portals, a beam search enters a shard at this many of the best ghosts. */
enum { NF_BEST_GHOSTS = 8 };

/* A shard, ready on one device to answer a request. */
typedef struct nf_shard_view {
    nf_call *call;
    const nf_request *request;
    const nf_shard *shard;
    nf_encode_job encoder;
    nf_source rows; /* on the device or on the host */
    double *inverse_norms;
    const uint8_t *records;
    const int32_t *links;
    nf_id_map id_map;
    const uint32_t *allowed; /* NULL for all */
    int64_t allowed_count;
    int64_t effort;  /* raised for the nodes that are not allowed; 0 scans instead */
    nf_tally *tally; /* on the device; may be NULL */
} nf_shard_view;

/* Some of a request's queries on one device, with the room that searching for them takes. */
typedef struct nf_batch {
    int64_t first, count;
    nf_points points;
    nf_coded_queries coded;
    nf_neighbor *best_ghosts, *shortlists, *lists;
    uint8_t *crowded;
    nf_diagnosis *diagnoses; /* the answers follow them in memory */
    nf_answers answers;
} nf_batch;

/* ---- search_shard.c ---- */

NF_CHECKED nf_status nf_open_shard_view(nf_call *call, const nf_request *request, int64_t number,
                                        nf_shard_view *view);

/* The most that a batch takes for each query. */
int64_t nf_batch_bytes(const nf_request *request);

/* How many queries to take at a time, at `bytes` each. */
int64_t nf_queries_at_a_time(const nf_call *call, const nf_request *request, int64_t bytes);

NF_CHECKED nf_status nf_open_batch(const nf_shard_view *view, int64_t first, int64_t count, nf_batch *batch);

/* Fills batch->lists and `answers`, and merges the diagnoses into the request's. The beam search starts at
 * `entries`, one a query, or if NULL from the ghosts. */
NF_CHECKED nf_status nf_search_batch(const nf_shard_view *view, const nf_batch *batch,
                                     const nf_neighbor *entries, nf_answers answers);

/* Answers a batch from the index's only shard, into the request's matrices. */
NF_CHECKED nf_status nf_search_only_shard(const nf_shard_view *view, const nf_batch *batch);

/* Searches one shard at the request's setting, and puts each query's k nodes in `lists` on the host. */
NF_CHECKED nf_status nf_list_nodes(nf_call *call, nf_request request, int64_t shard, nf_neighbor *lists);

/* The k nodes of a shard that are nearest to each row, tombstones included, in `lists` on the host. Under dot
 * they are those of NF_BY_INVERSION, at their scores. */
NF_CHECKED nf_status nf_find_nodes(nf_call *call, const nf_contents *index, int64_t shard,
                                   const nf_source *rows, int64_t k, int64_t effort, nf_neighbor *lists);

/* ---- search_beam.c ---- */

/* Fills batch->lists and batch->crowded. `entries` are as above. */
NF_CHECKED nf_status nf_beam_search_batch(const nf_shard_view *view, const nf_batch *batch,
                                          const nf_neighbor *entries);

/* The same by a code scan. */
NF_CHECKED nf_status nf_code_scan_batch(const nf_shard_view *view, const nf_batch *batch);

/* Runs a job whose nodes' rows are `rows`, which it gathers if they are not on the device. */
NF_CHECKED nf_status nf_rerank(nf_call *call, const nf_source *rows, nf_rerank_job job);

/* ---- search_scan.c ---- */

NF_CHECKED nf_status nf_scan_batch(const nf_shard_view *view, const nf_batch *batch);

/* What a scan of `nodes` costs each of `queries`, as nf_setting counts, if it reads that `share` of them. */
double nf_scan_cost(const nf_contents *index, bool on_gpu, int64_t nodes, int64_t queries, double share);

/* ---- search_cells.c ---- */

/* Sets the request to scan cells, if that reaches `recall` at less than its setting's cost. */
NF_CHECKED nf_status nf_consider_cells(nf_call *call, nf_request *request, double recall);

/* From a tally of the nearest nodes' cells, the share that lie beyond each number of probes, from 1. */
void nf_shares_beyond(const nf_tally *tally, double beyond[NF_MAX_CENTRES]);

/* ---- ring.c ---- */

/* Searches once at the request's setting, on as many as `devices` of those that the call lists. */
NF_CHECKED nf_status nf_answer(nf_call *call, const nf_request *request, int64_t devices);

/* ---- search_retry.c ---- */

/* A request for those of another's queries that the host's `picks` name, with answers on the host. */
typedef struct nf_subrequest {
    nf_request request;
    nf_matrix distances, indices;
} nf_subrequest;

/* Without `picks`, it is for the first `count`. */
NF_CHECKED nf_status nf_open_subrequest(nf_call *call, const nf_request *whole, const int32_t *picks,
                                        int64_t count, nf_setting setting, nf_subrequest *part);

/* Puts a part's answers in the rows `picks` of the whole's. */
NF_CHECKED nf_status nf_scatter_answers(nf_call *call, const nf_request *whole, const nf_subrequest *part,
                                        const int32_t *picks);

/* Answers a request that has one filter or none, and searches again with more effort for the queries that may
 * fall short of `recall`. Where that is 0, the setting is the user's own, and only lists that are unfilled or
 * meaningless are redone.
 */
NF_CHECKED nf_status nf_answer_to_recall(nf_call *call, nf_request *request, double recall);

/* ---- search.c ---- */

/* nf_answer_to_recall for any request. */
NF_CHECKED nf_status nf_answer_filtered(nf_call *call, nf_request *request, double recall);

/* ---- search_measure.c ---- */

/* How many of the k distances found are no greater than the true k-th. */
int64_t nf_count_hits(const float *found, const float *truth, int64_t k);

/* The recall of a request that was answered, on a sample of its queries. The user is told of it too. */
NF_CHECKED nf_status nf_measure_answers(nf_call *call, const nf_request *request, double *recall);

/* ---- tune_table.c ---- */

/* The least effort that reaches `recall` for k neighbours on a ladder, which is 0 where it knows none. */
nf_setting nf_setting_for_recall(const nf_tuning *tuning, int ladder, int64_t k, double recall);

/* Searches miss a node that was inserted up to this many times as often as one that was built in. */
enum { NF_INSERTED_MISSES = 5 };

/* Of the nodes, the changes that the ladders have not measured. */
static inline double nf_untuned_share(const nf_contents *index) {
    return fmin((double)index->untuned / (double)nf_max(nf_index_nodes(index), 1), 1);
}

/* The ladder of the queries that are expected: the user's if there are any, or else the rows. */
int nf_typical_ladder(const nf_tuning *tuning);

/* The flag that a query needs for a ladder to speak for it, or 0. */
static inline uint32_t nf_flag_of(int ladder) {
    return ladder == NF_SLOW_BAND ? NF_SLOWEST : ladder == NF_SLOW_BAND + 1 ? NF_SLOW : 0;
}

static inline bool nf_speaks_for(const nf_tuning *tuning, int ladder, nf_diagnosis diagnosis) {
    const nf_ladder *own = &tuning->ladders[ladder];
    uint32_t difficulty = nf_difficulty_of(diagnosis);
    return difficulty >= own->from && difficulty <= own->to && !(nf_flag_of(ladder) & ~diagnosis);
}

/* At a rung of NF_BASE_K. */
nf_risk nf_batch_risk(const nf_tuning *tuning, const nf_setting *rung, const nf_diagnosis *diagnoses,
                      int64_t count);

/* What a batch's first pass aims for on one of the first two ladders, and by how much the batch's risk may
 * then exceed that of the queries measured. */
typedef struct nf_aim {
    double recall, spare_risk;
} nf_aim;

nf_aim nf_aim_for(const nf_tuning *tuning, int ladder, double recall, int64_t count);

/* Whether queries are so like those of the ladder that its recall holds for them. */
bool nf_batch_is_like(const nf_tuning *tuning, int ladder, nf_aim aim, const nf_diagnosis *diagnoses,
                      int64_t count);

#endif
