/* The tensor-core kernels behind `assign` and `nearest`: what they are given, and what they leave.
 *
 * A kernel works through items, each up to 128 queries against a run of candidates, and never stores a score
 * matrix. What it keeps of the scores depends on its mode. */
#ifndef NF_CUDA_NEAREST_SHORTLIST_CUH
#define NF_CUDA_NEAREST_SHORTLIST_CUH

#include "cuda/rows/packed.cuh"

typedef enum nf_shortlist_mode {
    NF_BEST,    /* labels the queries whose best candidate is certain, and lists the rest as near ties */
    NF_MAXIMA,  /* the best score in each of 64 classes of candidates; the k-th of them bounds the k-th of all
                 */
    NF_COLLECT, /* every candidate whose score reaches the query's limit */
    NF_COLLECT_COARSE /* the kernel that NF_COLLECT takes where the sides are coarse copies */
} nf_shortlist_mode;

enum { ITEM_QUERIES = 128, SLICE = 64, MAXIMA_CLASSES = 64, SELECT_CANDIDATES = 128 };

/* The queries or the candidates. Items name slots, which are in the order of the buckets. A slot has a local
 * id, which indexes the kernel's results, and that has a row of `packed`. */
typedef struct nf_side {
    nf_packed packed;
    int64_t count;            /* of rows in `packed` */
    const int32_t *local_ids; /* by slot; NULL where they are the same */
    const int32_t *rows;      /* by local id; NULL where the row is first_row + local id */
    int32_t first_row;
    bool by_slot; /* the codes and tails are a copy in the order of the slots */
} nf_side;

NF_SCALAR int32_t local_id_at(const nf_side *side, uint32_t slot) {
    return side->local_ids ? side->local_ids[slot] : (int32_t)slot;
}

NF_SCALAR int32_t row_in(const nf_side *side, int32_t local_id) {
    return side->rows ? side->rows[local_id] : side->first_row + local_id;
}

NF_SCALAR bool is_gathered(const nf_side *side) {
    return (side->local_ids || side->rows) && !side->by_slot;
}

/* Candidate c of an item is slot (first_candidate + c) * stride. An item with no candidates is to be
 * skipped. */
typedef struct __align__(16) nf_item {
    uint32_t first_query, first_candidate;
    int32_t candidates;
    uint16_t queries, piece;
}
nf_item;

/* A query whose nearest candidate is one of several is labelled NEAR_TIE, and each of the four lanes that
 * shared its candidates says where its own contenders may be. With a bit for each that contends:
 *   x   best block << 8 | the classes
 *   y   second block << 8 | the best three blocks << 4 | the runs */
typedef struct nf_near_tie {
    uint2 lanes[4];
} nf_near_tie;

enum { NEAR_TIE = -2 };

NF_SCALAR int32_t candidate_at(int32_t block, int run, int kind, int lane) {
    return block * SELECT_CANDIDATES + run * 32 + kind / 2 * 8 + lane * 2 + kind % 2;
}

/* How the queries and candidates are bucketed. */
typedef struct nf_bucketing {
    int64_t buckets;
    const int64_t *query_starts, *candidate_starts; /* NULL for one bucket of all */
    int64_t first_query, queries;                   /* the slots to take; they may run past the last bucket */
    int64_t candidates;
    const int64_t *halted; /* buckets to leave out; may be NULL */
    int pieces;            /* a bucket's candidates are cut into this many items */
    /* NF_COLLECT in a self-join: both sides have the same slots, and a pair is scored from its earlier slot
     * only. */
    bool triangular;
} nf_bucketing;

typedef struct nf_shortlist {
    nf_shortlist_mode mode;
    nf_metric metric;
    nf_side queries, candidates;
    const nf_item *items; /* NULL where `bucketing` is simple enough for item_at */
    nf_bucketing bucketing;
    int64_t item_count;
    int stride; /* above 1, only a sample of the candidates is seen */

    int32_t *labels;        /* NF_BEST */
    nf_near_tie *near_ties; /* by row, from the bucketing's first query on */
    bool rerank_all;

    uint32_t *maxima; /* NF_MAXIMA: [local id][pieces][64] as nf_float_key */

    const float *limits; /* NF_COLLECT: [local id], above PADDING_BIAS */
    uint64_t *found;     /* [local id][capacity] nf_neighbor_at(-score, row), in any order */
    uint32_t *counts;    /* [local id] may pass the capacity */
    int capacity;
    const int32_t *biases; /* of coarse candidates, by bias_place of their slots, in whole blocks */
} nf_shortlist;

static inline nf_shortlist_mode kernel_mode(const nf_shortlist *job) {
    return job->candidates.packed.step ? NF_COLLECT_COARSE : job->mode;
}

/* Coarse scores are integers, in squared steps. Products and biases are within 2^28, and limits are clamped
 * to 2^29, so that no sum overflows and padding reaches no limit. */
enum { GREATEST_COARSE_BIAS = 1 << 28, GREATEST_COARSE_LIMIT = 1 << 29, COARSE_PADDING = 1 << 30 };

/* Rounds a score down to those units, by more than its own rounding. */
NF_DEVICE int32_t in_squared_steps(float score, float step, int32_t greatest) {
    float steps = score / (step * step);
    return (int32_t)fmaxf(fminf(floorf(steps * (steps > 0 ? 1 - 0x1p-20f : 1 + 0x1p-20f)), (float)greatest),
                          (float)-greatest);
}

/* Of every 16 candidates a lane scores four, whose biases are put side by side. */
NF_SCALAR int64_t bias_place(int64_t slot) {
    return slot / 16 * 16 + slot % 8 / 2 * 4 + slot % 16 / 8 * 2 + slot % 2;
}

NF_DEVICE nf_item item_at(const nf_shortlist *job, int64_t index) {
    if (index >= job->item_count) return {};
    if (job->items) return job->items[index];
    const nf_bucketing *all = &job->bucketing;
    int64_t done = index * ITEM_QUERIES;
    return {(uint32_t)(all->first_query + done), 0,
            all->halted && *all->halted ? 0 : (int32_t)all->candidates,
            (uint16_t)nf_min(all->queries - done, ITEM_QUERIES), 0};
}

NF_DEVICE float bias_of(const nf_shortlist *job, int32_t row) {
    return nf_is_product(job->metric) ? 0 : -job->candidates.packed.squares[row] / 2;
}

NF_SCALAR int64_t count_items(const nf_bucketing *bucketing) {
    return (nf_div_up(bucketing->queries, ITEM_QUERIES) + (bucketing->buckets > 1 ? bucketing->buckets : 0)) *
           bucketing->pieces;
}

/* Makes `count` items of its bucketing, from `first` on, the job's. They are written to `room` if need be. */
NF_CHECKED nf_status nf_plan_items(nf_device *device, nf_shortlist *job, int64_t first, int64_t count,
                                   nf_item *room);

/* Runs the variant that the tile rule picks. */
NF_CHECKED nf_status nf_run_shortlist(nf_device *device, const nf_shortlist *job);

/* Makes a side `by_slot`, with `rows` for its local ids. Fine codes are copied, and coarse ones are made anew
 * where they lie. */
NF_CHECKED nf_status nf_order_by_slot(nf_device *device, const nf_points *points, const int32_t *rows,
                                      nf_side *side);

/* For coarse candidates, once they are in their order. They cannot be gathered, bucketed or sampled. */
NF_CHECKED nf_status nf_set_biases(nf_device *device, nf_shortlist *job);

/* Turns a self-join's NF_COLLECT job, whose limits are set, into one over half the pairs. */
NF_CHECKED nf_status nf_make_triangular(nf_device *device, const nf_nearest_job *job, int64_t slots,
                                        nf_shortlist *shortlist, nf_bucketing *bucketing);

/* ---- The variants ---- */

typedef enum nf_variant {
    NF_UNROLLED = 1,  /* Hopper, for one or two slices: as NF_RESIDENT, with their number compiled in */
    NF_RESIDENT,      /* Hopper, for up to four: an item's queries stay in shared memory */
    NF_WIDE_RESIDENT, /* Hopper, for up to six: they do so at the cost of one stage of candidates */
    NF_STREAMED,      /* Hopper: the queries are read again with each tile */
    NF_PORTABLE
} nf_variant;

bool nf_hopper_can_run(const nf_gpu *gpu, nf_variant variant, int slices);
NF_CHECKED nf_status nf_launch_hopper(nf_device *device, const nf_shortlist *job, nf_variant variant);
NF_CHECKED nf_status nf_launch_portable(nf_device *device, const nf_shortlist *job);

#endif
