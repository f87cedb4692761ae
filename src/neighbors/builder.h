/* A neighbour graph under construction, and the parts that build it. */
#ifndef NF_NEIGHBORS_BUILDER_H
#define NF_NEIGHBORS_BUILDER_H

#include "neighbors/plan.h"

/* With a checkpoint, the work is cut into at least this many parts, so that there is progress to save. */
enum { NF_CHECKPOINT_PARTS = 8 };

/* How the work was cut up. Another release or device might choose otherwise, so a checkpoint records it. */
typedef struct nf_saved_plan {
    nf_rows centres; /* on the host; none for an exact graph */
    nf_spill_rule rule;
    int64_t length; /* of the lists while they are built */
} nf_saved_plan;

typedef struct nf_checkpoint {
    const char *path;     /* of this process's file; NULL for none */
    uint64_t fingerprint; /* of the rows and the settings */
    double saved_at, seconds_to_save;
    int64_t done, rounds; /* as of the file */
    bool resumed;         /* `plan` and the builder's `descends` are from an earlier run */
    nf_saved_plan plan;
    int32_t *places; /* [cells] across processes, each one's place in the order that `done` counts in */
} nf_checkpoint;

typedef struct nf_builder {
    nf_call *call;
    const nf_dedup *dedup;
    const nf_graph_options *options;
    nf_graph *graph;
    int64_t count, k; /* nodes, and entries in a list: more than the graph keeps, if it is to be refined */
    bool descends;    /* within cells, rather than searching them exactly */
    nf_corpus corpus; /* packed only where the graph is built in core */
    int64_t done;     /* cells, or held rows of an exact graph, whose neighbours are in the lists */
    int64_t rounds;   /* of refinement, likewise */
    int64_t first_cell, cell_count; /* that the probes count from and up to: all, but in a process's run */
    nf_checkpoint checkpoint;
    bool of_candidates; /* for another metric's graph, so that its own recall is no concern of the user's */
} nf_builder;

static inline bool nf_refines(const nf_builder *self) {
    return self->k > self->graph->k + 1;
}

/* The ranks in this process, which share the graph's lists. */
static inline int64_t nf_local_ranks(const nf_call *call) {
    return nf_across_processes(call) ? 1 : call->ranks;
}

/* A barrier of those ranks alone. */
NF_CHECKED static inline nf_status nf_local_barrier(nf_call *call) {
    return nf_across_processes(call) ? NF_OK : nf_barrier(call);
}

/* ---- graph.c and space_graph.c: nf_build_graph of the dedup's `source`, and of its `space` ---- */

NF_CHECKED nf_status nf_build_plain_graph(nf_call *call, const nf_dedup *dedup, int64_t k,
                                          const nf_graph_options *options, bool of_candidates,
                                          nf_graph *graph);
NF_CHECKED nf_status nf_build_space_graph(nf_call *call, const nf_dedup *dedup, int64_t k,
                                          const nf_graph_options *options, nf_graph *graph);

/* ---- cells.c ---- */

/* Writes the cells that each row joins to `probes`, at `home`. */
NF_CHECKED nf_status nf_spill_rows(nf_call *call, const nf_corpus *rows, const nf_corpus *centres,
                                   nf_spill_rule rule, double share, nf_device *home, int32_t *probes);

/* Searches the whole corpus for each query whose list, at `home`, is short of k or ends at `reach` or
 * farther. */
NF_CHECKED nf_status nf_complete_lists(nf_call *call, const nf_corpus *corpus, const nf_source *queries,
                                       int64_t k, float reach, nf_device *home, nf_neighbor *lists);

/* ---- batches.c ---- */

/* The working memory that searching cells takes for each of their rows, beside the rows themselves. */
int64_t nf_search_bytes(const nf_builder *self, int64_t overlap);

/* In proportion to the time that a cell of `size` rows takes. */
double nf_cell_cost(const nf_builder *self, int64_t size);

/* Searches every cell from `done` on, and merges what it finds into the graph's lists. The local ranks call
 * it together. */
NF_CHECKED nf_status nf_search_cells(nf_builder *self, double share);

/* ---- schedule.c ---- */

/* An order of the cells, cut into runs. The arrays are on the host. */
typedef struct nf_schedule {
    int32_t *places; /* [cells] each one's place in the order */
    int64_t *cuts;   /* [runs + 1] */
} nf_schedule;

/* `sizes` counts each cell's rows. */
NF_CHECKED nf_status nf_schedule_cells(const nf_builder *builder, const int64_t *sizes, int64_t runs,
                                       nf_schedule *schedule);

/* ---- rounds.c ---- */

/* nf_search_cells across processes, where `done` counts cells in the order of the schedule. */
NF_CHECKED nf_status nf_search_in_rounds(nf_builder *self, double share);

/* ---- checkpoint.c. A builder without a path does nothing here; with one, its graph is on the host. Each
 * process has a file, which its first rank reads and writes. ---- */

/* Refuses a path that no save could be written to. */
NF_CHECKED nf_status nf_check_checkpoint_path(nf_call *call, const char *path);

/* Refuses a file that is not a checkpoint of this very work, and gives every rank the plan of one that
 * is. */
NF_CHECKED nf_status nf_open_checkpoint(nf_builder *self);

/* Restores the lists, the probes, `done` and `rounds` of an earlier run, if it left a file. All ranks call it
 * together. */
NF_CHECKED nf_status nf_resume(nf_builder *self);

/* Across processes, counts the cells that are done in this run's order, since another release may schedule
 * them otherwise. */
NF_CHECKED nf_status nf_recount_progress(nf_builder *self, const int32_t *places);

/* Saves the lists if they are `complete`, or if saving then takes under a tenth of the time. */
NF_CHECKED nf_status nf_save_progress(nf_builder *self, bool complete);

#endif
