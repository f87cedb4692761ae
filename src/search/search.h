/* What the files that search and tune an index share. */
#ifndef NF_SEARCH_SEARCH_H
#define NF_SEARCH_SEARCH_H

#include "search/index.h"
#include "steps/steps.h"

/* Nodes of one shard that the tuner uses as queries, and what stands in for the arrays that lead to them. */
typedef struct nf_veil {
    int64_t shard;
    uint32_t *hidden;
    int32_t *edges, *ghost_nodes;
    int32_t *links; /* of the shard before */
} nf_veil;

/* Code distances computed and nodes expanded. */
typedef struct nf_tally {
    int64_t ghosts[2], nodes[2];
} nf_tally;

typedef struct nf_request {
    nf_index *index;
    nf_source queries;
    const nf_rows *allow; /* may be NULL */
    nf_setting setting;   /* an effort of 0 is exact search; at a cost of 0, no scan counts as cheaper */
    const nf_matrix *distances, *indices;
    double share;        /* of the current stage */
    bool trial;          /* lists that come back short stay so */
    const nf_veil *veil; /* may be NULL */
    nf_tally *tally;     /* on the host; may be NULL */
} nf_request;

/* A shard, ready on one device to serve a request. */
typedef struct nf_station {
    nf_call *call;
    const nf_request *request;
    nf_shard shard;
    const double *origin;
    nf_names names;
    const uint32_t *allowed; /* NULL for all */
    int64_t allowed_count;
    int64_t effort;  /* raised for the nodes that are not allowed; 0 scans instead */
    nf_tally *tally; /* on the device; may be NULL */
} nf_station;

/* Some of a request's queries on one device, with the room that serving them takes. */
typedef struct nf_batch {
    int64_t first, count;
    nf_points points;
    uint8_t *codes;
    nf_neighbor *winners, *lists; /* among the ghosts, and among the nodes */
    struct nf_alarms *alarms;
    nf_answers answers; /* follow the alarms in memory */
} nf_batch;

/* ---- search_shard.c ---- */

/* `allow` is the request's, sorted and on the call's device. */
NF_CHECKED nf_status nf_open_station(nf_call *call, const nf_request *request, int64_t number,
                                     const uint64_t *allow, nf_station *station);

/* The most that a batch takes for each query. */
int64_t nf_batch_bytes(const nf_request *request);

NF_CHECKED nf_status nf_open_batch(const nf_station *station, int64_t first, int64_t count, nf_batch *batch);

/* Fills batch->lists and `answers`. The walk starts at `entries`, one a query, or if NULL from the ghosts. */
NF_CHECKED nf_status nf_serve(const nf_station *station, const nf_batch *batch, const nf_neighbor *entries,
                              nf_answers answers);

/* Serves a batch from the index's only shard, into the request's matrices. */
NF_CHECKED nf_status nf_serve_alone(const nf_station *station, const nf_batch *batch);

/* ---- search_scan.c ---- */

/* Exact lists for all of a batch, or for those of its lists that have fewer than `due` nodes. */
NF_CHECKED nf_status nf_scan_batch(const nf_station *station, const nf_batch *batch);
NF_CHECKED nf_status nf_scan_unfilled(const nf_station *station, const nf_batch *batch, int64_t due);

/* What a scan of `nodes` costs each of `queries`, in the bytes that a walk would read in that time. */
double nf_scan_cost(const nf_index *index, bool on_gpu, int64_t nodes, int64_t queries);

/* ---- ring.c ---- */

/* How many of the listed devices a request can keep busy. */
int64_t nf_devices_for(const nf_call *call, const nf_request *request);

/* Answers a request on the first `devices` that the call lists. */
NF_CHECKED nf_status nf_answer(nf_call *call, const nf_request *request, int64_t devices);

/* ---- tune_table.c ---- */

/* The least effort that reaches `recall` for k neighbours, which is 0 where the table knows none. */
nf_setting nf_setting_for_recall(const nf_tuning *tuning, int64_t k, double recall);

/* What goes with an effort that the user chose. */
nf_setting nf_setting_for_effort(const nf_tuning *tuning, int64_t k, int64_t effort);

/* The tuner makes its choices at this k. The same walks measure k = 1. */
enum { NF_BASE_K = 10 };

/* Guidance ends after this share of a walk's expected steps, as in the paper. */
#define NF_GUIDED_SHARE 0.7

#endif
