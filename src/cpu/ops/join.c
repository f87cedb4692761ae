/* The local join over a whole graph. Most pairs in a set have met in a cell, so the rest are multiplied one
 * at a time, which takes less than making panels would. */
#include "ops/join.h"

#include "cpu/ops/packed.h"
#include "cpu/workers.h"

enum { TASK_SETS = 128 };

_Static_assert(NF_JOIN_SIZE <= 64, "a mask has a bit for each member");

typedef struct joiner {
    const nf_join_job *job;
    const nf_dense_kernels *kernels;
} joiner;

typedef struct member_set {
    int count;
    int32_t rows[NF_JOIN_SIZE], ids[NF_JOIN_SIZE];
    uint64_t unmet[NF_JOIN_SIZE]; /* the members that share no cell with this one */
} member_set;

static void list_members(const nf_join_job *job, int64_t index, member_set *set) {
    const int32_t *rows = job->sets + index * job->shape.size;
    int count = 0;
    for (int i = 0; i < job->shape.size; i++) {
        set->rows[count] = rows[i];
        count += rows[i] >= 0;
    }
    set->count = count;
    for (int i = 0; i < count; i++) {
        set->ids[i] = job->ids ? job->ids[set->rows[i]] : set->rows[i];
        if (job->met.overlap) __builtin_prefetch(job->met.probes + set->ids[i] * job->met.overlap);
    }
}

/* in_cell[1 + cell] gets the cell's members, and is zero before and after. Missing probes land in the first.
 */
static void find_unmet(const nf_join_job *job, member_set *set, uint64_t *in_cell) {
    int64_t overlap = job->met.overlap;
    uint64_t all = 0;
    for (int i = 0; i < set->count; i++) {
        all |= UINT64_C(1) << i;
        for (int64_t n = set->ids[i] * overlap; n < (set->ids[i] + 1) * overlap; n++)
            in_cell[1 + job->met.probes[n]] |= UINT64_C(1) << i;
    }
    in_cell[0] = 0;
    for (int i = 0; i < set->count; i++) {
        uint64_t met = UINT64_C(1) << i;
        for (int64_t n = set->ids[i] * overlap; n < (set->ids[i] + 1) * overlap; n++)
            met |= in_cell[1 + job->met.probes[n]];
        set->unmet[i] = all & ~met;
    }
    for (int i = 0; i < set->count; i++)
        for (int64_t n = set->ids[i] * overlap; n < (set->ids[i] + 1) * overlap; n++)
            in_cell[1 + job->met.probes[n]] = 0;
}

static void prefetch_member(const nf_join_job *job, const member_set *set, int i) {
    if (!set->unmet[i]) return;
    nf_prefetch_coded(job->points, set->rows[i]);
    __builtin_prefetch(job->filters[set->rows[i]].known, 0, 2);
    __builtin_prefetch(&job->filters[set->rows[i]].reach, 0, 2);
}

/* ---- Offers ---- */

typedef struct pending_offer {
    int32_t to, from; /* a row, and an id */
    float score;
} pending_offer;

/* Few pairs pass a limit, at random, so they are listed without a branch. Returns how many offers there are.
 * The next set's rows are fetched meanwhile. */
static int score_pairs(const joiner *self, const member_set *set, const member_set *next,
                       pending_offer *offers) {
    const nf_join_job *job = self->job;
    const nf_scaling *scaling = &job->points->scaling;
    const nf_coded *coded[NF_JOIN_SIZE];
    float limits[NF_JOIN_SIZE];
    int count = 0;
    for (int i = 0; i < set->count; i++) {
        if (i < next->count) prefetch_member(job, next, i);
        if (!set->unmet[i]) continue;
        const nf_coded *own = coded[i] = nf_coded_row(job->points, set->rows[i]);
        limits[i] =
            nf_join_limit(scaling->metric, nf_packed_scale(scaling), job->filters[set->rows[i]].reach);
        for (uint64_t before = set->unmet[i] & ((UINT64_C(1) << i) - 1); before; before &= before - 1) {
            int j = __builtin_ctzll(before);
            float score = (own->half + coded[j]->half) -
                          nf_coded_product(self->kernels, own, coded[j], job->points->rows.width);
            offers[count] = (pending_offer){set->rows[i], set->ids[j], score};
            count += score < limits[i];
            offers[count] = (pending_offer){set->rows[j], set->ids[i], score};
            count += score < limits[j];
        }
    }
    for (int i = set->count; i < next->count; i++)
        prefetch_member(job, next, i);
    return count;
}

static int64_t *slot_of(const nf_join_job *job, pending_offer offer) {
    int64_t slots = job->shape.slots;
    return job->offers + offer.to * slots + nf_offer_slot(nf_join_hash(job->seed, offer.from), slots);
}

/* The slots are fetched together, since an atomic waits for its own. */
static void make_offers(const nf_join_job *job, pending_offer *offers, int count) {
    int kept = 0;
    for (int n = 0; n < count; n++) {
        pending_offer offer = offers[kept] = offers[n];
        kept += !nf_is_known(&job->filters[offer.to], nf_known_bit(nf_join_hash(job->seed, offer.from)));
    }
    for (int n = 0; n < kept; n++)
        __builtin_prefetch(slot_of(job, offers[n]), 1);
    for (int n = 0; n < kept; n++)
        nf_atomic_min(slot_of(job, offers[n]), nf_offer_of(offers[n].score, offers[n].from));
}

/* While one set is scored, the next one's rows are fetched, and the probes of the one after. */
static void join_task(void *argument, int64_t task, nf_scratch scratch) {
    const joiner *self = argument;
    const nf_join_job *job = self->job;
    int64_t first = task * TASK_SETS, count = nf_min(TASK_SETS, job->count - first);
    uint64_t *in_cell = nf_carve(&scratch, 0);
    pending_offer offers[NF_JOIN_SIZE * NF_JOIN_SIZE];
    member_set sets[3] = {0};
    memset(in_cell, 0, (size_t)(1 + job->met.cells) * sizeof *in_cell);
    for (int64_t i = 0; i < count + 2; i++) {
        member_set *listed = &sets[i % 3], *scored = &sets[(i + 1) % 3], *next = &sets[(i + 2) % 3];
        listed->count = 0;
        if (i < count) list_members(job, first + i, listed);
        find_unmet(job, next, in_cell);
        make_offers(job, offers, score_pairs(self, scored, next, offers));
    }
}

nf_status nf_cpu_local_join(nf_device *device, const nf_join_job *job) {
    int64_t mark = nf_mark(device);
    joiner self = {job, nf_cpu_isa(device)->dense};
    nf_workers workers;
    NF_TRY(nf_make_workers(device, (1 + job->met.cells) * (int64_t)sizeof(uint64_t), &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(job->count, TASK_SETS), join_task, &self));
    nf_release(device, mark);
    return NF_OK;
}
