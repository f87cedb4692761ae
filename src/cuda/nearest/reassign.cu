/* `assign` in Lloyd's later iterations, where most rows keep their centres and ever more centres keep still.
 *
 * A row's distance to its last centre bounds its search, so int8 products can collect the few rivals, which
 * are then measured directly. The row also keeps a lower bound on its distance to all other centres, as in
 * Hamerly's method. In many dimensions no shift is small enough to be subtracted from that bound, but it
 * stays true of the centres that did not move at all: those are searched only by the rows that it does not
 * cover. */
#include "cuda/nearest/assign.cuh"
#include "cuda/nearest/heuristics.cuh"
#include "cuda/rows/coarse.cuh"
#include "cuda/rows/subwarp.cuh"

enum { THREADS = ITEM_QUERIES, RIVALS = 64 };

/* The centres that moved are searched in whole tiles. */
enum { CENTRE_TILE = 256 };

/* What the host must remember between calls. */
typedef struct history {
    bool labelled, coded; /* whether the rows have labels from an earlier call, and their int8 codes */
    bool trusted;         /* the last call took int8 */
    int32_t strikes;      /* times in a row that it has not paid */
    int32_t resting;      /* calls before it is tried again */
    float saving;         /* that the last call hoped for on each row, in the units of heuristics.cuh */
} history;

/* The host reads it at the start of each call. */
typedef struct state {
    history past;
    unsigned long long spent; /* on rivals, in the same units */
    uint32_t moved, still;    /* centres, since the last call */
    float largest;            /* of the rows' fp16 codes */
    bool halted;
} state;

typedef struct __align__(16) row_bounds {
    double distance; /* to `centre` */
    int32_t centre;  /* -1 where nothing is known */
    float lower;     /* on the distance to every other centre, in the codes' units */
}
row_bounds;

/* What lasts between calls. */
typedef struct memory {
    state *now;
    row_bounds *bounds;
    int32_t *labels;
    double *centres; /* [centres][width] */
    char *coarse;    /* of the rows */
} memory;

static memory memory_at(void *start, int64_t rows, int64_t centres, int64_t width) {
    row_bounds *bounds = (row_bounds *)((uintptr_t)start + PACKED_ALIGNMENT);
    double *values = (double *)(bounds + rows);
    int32_t *labels = (int32_t *)(values + centres * width);
    return {(state *)start, bounds, labels, values,
            (char *)nf_round_up((int64_t)(labels + rows), PACKED_ALIGNMENT)};
}

int64_t nf_cuda_elkan_bytes(const nf_device *device, int64_t rows, int64_t centres, int64_t problems,
                            int64_t width) {
    int64_t forced = device->call->internal.coarse;
    if (problems > 1 || width > WIDEST_COARSE ||
        (forced ? forced < 0 : !history_may_pay(rows, centres, width)))
        return 0;
    return (int64_t)memory_at(NULL, rows, centres, width).coarse + PACKED_ALIGNMENT +
           coarse_bytes(rows, width);
}

/* ---- Kernels ---- */

typedef struct reassignment {
    nf_points rows, centres;
    memory kept;
    int32_t *labels;
    bool *moved;      /* [centres] */
    int32_t *order;   /* [centres] those that moved, then the others */
    int64_t searched; /* by every row, from the start of that order */
    nf_shortlist shortlist;

    /* For the rows under way, by local id. */
    int64_t count;
    float *limits;
    int32_t *uncovered; /* those that must search the other centres too */
    nf_item *items;     /* the tiles of rows in which one had too many rivals */
    uint32_t *tallies;  /* of those two lists, then a flag for each tile */
} reassignment;

enum { UNCOVERED, ITEMS, TILE_FLAGS };

/* A thread takes a value. */
static __global__ void __launch_bounds__(THREADS)
    note_moves(const __grid_constant__ reassignment r, const int64_t *halted) {
    const nf_rows *centres = &r.centres.rows;
    int64_t i = global_thread(), centre = i / centres->width;
    if (centre >= centres->count || (halted && *halted)) return;
    double value = nf_value(nf_row(centres, centre), centres->type, i - centre * centres->width);
    if (value == r.kept.centres[i]) return;
    r.kept.centres[i] = value;
    r.moved[centre] = true;
}

static __global__ void __launch_bounds__(THREADS)
    order_centres(const __grid_constant__ reassignment r, const int64_t *halted,
                  const nf_extremes *extremes) {
    state *now = r.kept.now;
    int64_t centre = global_thread(), count = r.centres.rows.count;
    if (centre == 0) now->halted = halted && *halted, now->largest = extremes->largest;
    if (centre >= count) return;
    if (r.moved[centre])
        r.order[atomicAdd(&now->moved, 1)] = (int32_t)centre;
    else
        r.order[count - 1 - atomicAdd(&now->still, 1)] = (int32_t)centre;
}

/* A direct distance in the codes' units, with room for its rounding on the `side` (1 or -1) asked. */
NF_DEVICE float in_code_units(const reassignment *r, double distance, int side) {
    const nf_scaling *scaling = &r->rows.scaling;
    double length = nf_length_of_distance(scaling->metric, distance) * scaling->scale * CODE_SCALE;
    return (float)(length * (1 + side * 0x1p-20) + side * 0x1p-100);
}

/* Rivals are collected a little beyond the row's own centre, so that its lower bound outlasts small moves. */
NF_DEVICE float radius_of(const reassignment *r, int32_t row, double distance) {
    return in_code_units(r, distance, 1) + r->shortlist.queries.packed.residuals[row] / 2;
}

/* A thread takes a row, here and in settle_rivals. */
template <typename T>
static __global__ void __launch_bounds__(THREADS)
    measure_own_centres(const __grid_constant__ reassignment r) {
    const nf_packed *rows = &r.shortlist.queries.packed;
    bool real = global_thread() < r.count, partial = r.searched < r.centres.rows.count;
    int32_t local_id = (int32_t)nf_min(global_thread(), r.count - 1),
            row = row_in(&r.shortlist.queries, local_id);
    int32_t label = r.kept.labels[row];
    row_bounds own = real ? r.kept.bounds[row] : row_bounds{};
    bool stale = real && (own.centre != label || r.moved[label]);
    double distance = direct_distance_by_lane<T>(stale, &r.rows, row, &r.centres, label);
    if (!real) return;
    if (stale) own = {distance, label, own.centre == label ? own.lower : 0};
    bool uncovered = partial && stale && own.lower <= in_code_units(&r, distance, 1);
    if (uncovered) r.uncovered[atomicAdd(&r.tallies[UNCOVERED], 1)] = local_id;
    if (uncovered || !partial) own.lower = INFINITY;

    nf_bound bound = bound_of(&r.shortlist.candidates.packed, NF_EUCLIDEAN);
    r.kept.bounds[row] = own;
    r.limits[local_id] =
        nf_score_within(&bound, rows->squares[row], rows->residuals[row], radius_of(&r, row, own.distance));
    r.shortlist.counts[local_id] = 0;
}

NF_DEVICE void give_up_on(const reassignment *r, int64_t local_id, int32_t row) {
    int64_t tile = local_id / ITEM_QUERIES, centres = r->centres.rows.count;
    if (atomicExch(&r->tallies[TILE_FLAGS + tile], 1)) return;
    r->items[atomicAdd(&r->tallies[ITEMS], 1)] = {
        (uint32_t)(row - local_id % ITEM_QUERIES), 0, (int32_t)centres,
        (uint16_t)nf_min(r->count - tile * ITEM_QUERIES, ITEM_QUERIES), 0};
    atomicAdd(&r->kept.now->spent, (unsigned long long)(ITEM_QUERIES * centres));
}

/* The best hit after `last`, other than the row's own centre; or NF_NO_NEIGHBOR. */
NF_DEVICE nf_neighbor next_rival(const nf_neighbor *hits, uint32_t count, nf_neighbor last, int32_t own) {
    nf_neighbor next = NF_NO_NEIGHBOR;
    for (uint32_t i = 0; i < count; i++)
        if (hits[i] > last && hits[i] < next && nf_neighbor_id(hits[i]) != own) next = hits[i];
    return next;
}

/* Measures a row's rivals from the best on, until one cannot be the nearest. */
template <typename T>
static __global__ void __launch_bounds__(THREADS) settle_rivals(const __grid_constant__ reassignment r) {
    const nf_packed *rows = &r.shortlist.queries.packed;
    bool real = global_thread() < r.count;
    int32_t local_id = (int32_t)nf_min(global_thread(), r.count - 1),
            row = row_in(&r.shortlist.queries, local_id);
    uint32_t hits = real ? r.shortlist.counts[local_id] : 0, left = hits > RIVALS ? 0 : hits;
    unsigned spent = hits * (unsigned)(HIT_PRODUCTS / (2 * rows->pitch));
    row_bounds own = real ? r.kept.bounds[row] : row_bounds{};
    nf_bound bound = bound_of(&r.shortlist.candidates.packed, NF_EUCLIDEAN);
    nf_choice best = {own.distance, own.centre};
    float lower = fminf(own.lower, radius_of(&r, row, own.distance));
    for (nf_neighbor hit = 0; __any_sync(ALL_LANES, left);) {
        hit = next_rival(r.shortlist.found + (int64_t)local_id * RIVALS, left, hit, own.centre);
        float least = hit == NF_NO_NEIGHBOR
                          ? INFINITY
                          : nf_least_distance(&bound, rows->squares[row], rows->residuals[row],
                                              -nf_neighbor_distance(hit));
        if (hit == NF_NO_NEIGHBOR || least > in_code_units(&r, best.distance, 1))
            lower = fminf(lower, least), left = 0;
        nf_choice rival = {direct_distance_by_lane<T>(left, &r.rows, row, &r.centres, nf_neighbor_id(hit)),
                           nf_neighbor_id(hit)};
        if (!left) continue;
        lower = fminf(lower, in_code_units(&r, fmax(rival.distance, best.distance), -1));
        if (is_nearer(rival, best)) best = rival;
        spent += RIVAL_PAIRS;
    }
    spent = __reduce_add_sync(ALL_LANES, spent);
    if (lane() == 0) atomicAdd(&r.kept.now->spent, (unsigned long long)spent);
    if (!real) return;
    if (hits > RIVALS) give_up_on(&r, local_id, row);
    r.kept.bounds[row] = {best.distance, hits > RIVALS ? -1 : best.centre, lower};
    r.labels[row] = best.centre;
}

/* ---- One call ---- */

/* Collects the rivals of the shortlist's first `queries` slots among centres [first, end) of the order. */
static nf_status collect(nf_device *device, nf_shortlist shortlist, int64_t queries, int64_t first,
                         int64_t end) {
    if (queries == 0 || first == end) return NF_OK;
    nf_side *centres = &shortlist.candidates;
    centres->packed.codes += first * centres->packed.pitch;
    centres->local_ids += first;
    centres->count = end - first;
    shortlist.biases += first;
    shortlist.bucketing = {
        1, NULL, NULL, 0, queries, end - first, NULL, pieces_to_fill(device, queries, end - first), false};
    int64_t count = count_items(&shortlist.bucketing);
    nf_item *items;
    NF_NEW(device, items, count);
    NF_TRY(nf_plan_items(device, &shortlist, 0, count, items));
    return nf_run_shortlist(device, &shortlist);
}

static nf_status reassign_rows(nf_device *device, const nf_assign_job *job, reassignment r, int64_t first) {
    int64_t tiles = nf_div_up(r.count, ITEM_QUERIES), centres = r.centres.rows.count, mark = nf_mark(device);
    bool plain = is_plain(&r.rows.rows) && is_plain(&r.centres.rows);
    uint32_t uncovered = 0;
    NF_NEW_FILLED(device, r.items, tiles, 0);
    int64_t items_mark = nf_mark(device);
    NF_NEW_FILLED(device, r.tallies, TILE_FLAGS + tiles, 0);
    NF_NEW(device, r.limits, r.count);
    NF_NEW(device, r.uncovered, r.count);
    NF_NEW(device, r.shortlist.counts, r.count);
    NF_NEW(device, r.shortlist.found, r.count * RIVALS);
    r.shortlist.limits = r.limits;
    r.shortlist.queries.first_row = (int32_t)first;
    NF_LAUNCH_FOR(plain, device, measure_own_centres, tiles, THREADS, 0, r);
    if (r.searched < centres) NF_COPY(device, &uncovered, &r.tallies[UNCOVERED], 1);

    nf_shortlist others = r.shortlist;
    others.queries.local_ids = r.uncovered;
    NF_TRY(collect(device, r.shortlist, r.count, 0, r.searched));
    NF_TRY(collect(device, others, uncovered, r.searched, centres));
    NF_LAUNCH_FOR(plain, device, settle_rivals, tiles, THREADS, 0, r);
    nf_release(device, items_mark);
    NF_TRY(nf_assign_items(device, job, first, r.count, r.items, tiles));
    nf_release(device, mark);
    return nf_poll(device->call);
}

enum { SCRATCH_PER_ROW = RIVALS * sizeof(uint64_t) + 16 };

static int64_t scratch_for_centres(const nf_rows *centres) {
    return 2 * coarse_bytes(centres->count + CENTRE_TILE, centres->width) + (1 << 14);
}

static nf_status make_codes(nf_device *device, const nf_assign_job *job, const state *now, reassignment *r) {
    int64_t rows = r->rows.rows.count, centres = r->centres.rows.count, width = r->rows.rows.width;
    nf_shortlist *shortlist = &r->shortlist;
    char *room;
    NF_NEW(device, room, coarse_bytes(centres, width));
    shortlist->mode = NF_COLLECT;
    shortlist->metric = NF_EUCLIDEAN;
    shortlist->queries = {coarse_at(r->kept.coarse, rows, width, now->largest), rows, NULL, NULL, 0, false};
    shortlist->candidates = {coarse_at(room, centres, width, now->largest), centres, NULL, NULL, 0, false};
    shortlist->stride = 1;
    shortlist->capacity = RIVALS;
    if (!now->past.coded) NF_TRY(nf_coarsen(device, job->rows, &shortlist->queries.packed));
    NF_TRY(nf_coarsen(device, job->centres, &shortlist->candidates.packed));
    NF_TRY(nf_copy_by_slot(device, r->order, &shortlist->candidates));
    return nf_set_biases(device, shortlist);
}

/* Where rivals cost more than int8 saves, it is put aside, and each time for twice as long. */
static void judge(const nf_device *device, history *past, unsigned long long spent, int64_t rows) {
    past->trusted = device->call->internal.coarse || (double)spent < (double)past->saving * (double)rows;
    if (!past->trusted) past->resting = (1 << nf_min(past->strikes++, 20)) - 1;
}

/* Unless int8 is trusted, a few rows go first, and it stops there if they do not repay it. */
static nf_status reassign(nf_device *device, const nf_assign_job *job, reassignment r, state *now) {
    int64_t rows = r.rows.rows.count;
    NF_TRY(make_codes(device, job, now, &r));
    now->past.coded = true;
    int64_t tiles = nf_min(nf_spare(device) / SCRATCH_PER_ROW / ITEM_QUERIES,
                           items_per_launch(device, r.searched, r.shortlist.queries.packed.pitch));
    int64_t step = nf_clamp(tiles * ITEM_QUERIES, ITEM_QUERIES, MOST_ROWS_REASSIGNED);
    for (int64_t first = 0; first < rows; first += r.count) {
        r.count = nf_min(now->past.trusted ? step : nf_min(step, pilot_rows(device)), rows - first);
        if (rows - first > 2 * step) NF_TRY(nf_cuda_wait(device));
        NF_TRY(reassign_rows(device, job, r, first));
        if (now->past.trusted) continue;
        NF_COPY(device, &now->spent, &r.kept.now->spent, 1);
        judge(device, &now->past, now->spent, r.count);
        if (!now->past.trusted) break;
    }
    return NF_OK;
}

static bool should_reassign(nf_device *device, const reassignment *r, state *now) {
    const nf_rows *rows = &r->rows.rows, *centres = &r->centres.rows;
    const nf_internal_options *internal = &device->call->internal;
    history *past = &now->past;
    if (past->trusted) judge(device, past, now->spent, rows->count);
    if (past->trusted) past->strikes = 0;
    past->saving = (float)saving_of_reassigning(rows, centres->count, r->searched, now->moved);
    bool has_room = nf_spare(device) > scratch_for_centres(centres) + 2 * ITEM_QUERIES * SCRATCH_PER_ROW;
    if (!past->labelled || !has_room || internal->direct) return false;
    if (past->resting == 0) return internal->coarse || past->saving > LEAST_SAVING * (double)centres->count;
    past->resting--;
    return false;
}

static nf_status label_rows(nf_device *device, const nf_assign_job *job, reassignment r, state *now) {
    int64_t rows = r.rows.rows.count, mark = nf_mark(device);
    r.searched = nf_min(nf_round_up(now->moved, CENTRE_TILE), r.centres.rows.count);
    if (should_reassign(device, &r, now))
        NF_TRY(reassign(device, job, r, now));
    else
        now->past.trusted = false;
    nf_release(device, mark);
    if (!now->past.trusted) {
        NF_DO(device, fill, r.kept.bounds, 0xff, rows * (int64_t)sizeof(row_bounds));
        NF_TRY(nf_assign_afresh(device, job));
    }
    now->past.labelled = true;
    NF_COPY(device, r.kept.labels, job->labels, rows);
    NF_COPY(device, &r.kept.now->past, &now->past, 1);
    return NF_OK;
}

nf_status nf_cuda_assign(nf_device *device, const nf_assign_job *job) {
    int64_t rows = job->rows->rows.count, centres = job->centres->rows.count, width = job->rows->rows.width;
    if (!job->elkan_bounds || rows == 0) return nf_assign_afresh(device, job);
    int64_t mark = nf_mark(device);
    reassignment r = {};
    r.rows = *job->rows;
    r.centres = *job->centres;
    r.kept = memory_at(job->elkan_bounds, rows, centres, width);
    r.labels = job->labels;
    NF_NEW_FILLED(device, r.moved, centres, 0);
    NF_NEW(device, r.order, centres);
    NF_LAUNCH(device, note_moves, nf_div_up(centres * width, THREADS), THREADS, 0, r, job->halted);
    NF_LAUNCH(device, order_centres, nf_div_up(centres, THREADS), THREADS, 0, r, job->halted,
              packed_of(job->rows).extremes);
    state now;
    NF_COPY(device, &now, r.kept.now, 1);
    NF_DO(device, fill, &r.kept.now->spent, 0, sizeof(state) - offsetof(state, spent));
    if (!now.halted) NF_TRY(label_rows(device, job, r, &now));
    nf_release(device, mark);
    return NF_OK;
}
