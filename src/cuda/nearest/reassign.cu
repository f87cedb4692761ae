/* `assign` in Lloyd's later iterations, where most rows keep their centres and ever more centres keep still.
 *
 * A row's distance to its last centre bounds its search, so int8 products can collect the few rivals, which
 * are then measured directly. The row also keeps a lower bound on its distance to all other centres, as in
 * Hamerly's method. In many dimensions no shift is small enough to be subtracted from that bound, but it
 * stays true of the centres that did not move at all: those are searched only by the rows that it does not
 * cover.
 *
 * All this lives in the memory of the packed rows: the bounds in their tails, and the int8 codes in the first
 * half of their codes. The second half is scratch. The rows are packed again if int8 stops paying. */
#include "cuda/nearest/assign.cuh"
#include "cuda/nearest/heuristics.cuh"
#include "cuda/rows/coarse.cuh"
#include "cuda/rows/subwarp.cuh"

enum { THREADS = ITEM_QUERIES, RIVALS = 64 };

/* The centres that moved are searched in whole tiles. */
enum { CENTRE_TILE = 256 };

/* What lasts between calls. The host reads it at the start of each, and writes it at the end. */
typedef struct __align__(16) history {
    bool labelled;         /* by an earlier call */
    bool coded;            /* int8 paid in the last call, and its codes and the bounds are in place */
    int32_t strikes;       /* times in a row that it has not paid */
    int32_t resting;       /* calls before it is tried again */
    uint32_t moved, still; /* centres, since the last call; neither if the problem is halted */
    float largest;         /* of the rows' fp16 codes */
}
history;

/* A hash of a centre's values. One for each centre follows the history. */
typedef ulonglong2 fingerprint;

typedef struct __align__(16) row_bounds {
    double distance; /* to `centre` */
    int32_t centre;  /* -1 where nothing is known */
    float lower;     /* on the distance to every other centre, in the codes' units */
}
row_bounds;
static_assert(sizeof(row_bounds) == sizeof(nf_tail), "a row's bounds take the place of its tail");

int64_t nf_cuda_elkan_bytes(const nf_device *device, int64_t rows, int64_t centres, int64_t problems,
                            int64_t width) {
    int64_t forced = device->call->internal.coarse;
    if (problems > 1 || width > WIDEST_COARSE ||
        (forced ? forced < 0 : !history_may_pay(rows, centres, width)))
        return 0;
    return (int64_t)(sizeof(history) + centres * sizeof(fingerprint));
}

/* ---- Kernels ---- */

/* Of one pass over the rows. */
typedef struct tallies {
    unsigned long long spent; /* on rivals, in the units of heuristics.cuh */
    uint32_t uncovered, crowded;
    nf_extremes extremes; /* of the rows' int8 codes; nothing reads them */
} tallies;

typedef struct reassignment {
    nf_points rows, centres;
    row_bounds *bounds;
    int32_t *labels;
    bool *moved;      /* [centres] */
    int32_t *order;   /* [centres] those that moved, then the others */
    int64_t searched; /* by every row, from the start of that order */
    nf_shortlist shortlist;
    tallies *tally;
    int32_t *crowded, *picks; /* the rows with too many rivals, and where those are stored */

    /* For the rows under way, by local id. */
    int64_t count;
    float *limits;
    int32_t *uncovered; /* those that must search the other centres too */
} reassignment;

/* A warp takes a centre. */
static __global__ void __launch_bounds__(THREADS)
    order_centres(const __grid_constant__ reassignment r, history *past, const int64_t *halted,
                  const nf_extremes *extremes) {
    const nf_rows *centres = &r.centres.rows;
    int64_t centre = global_thread() / WARP;
    if (centre >= centres->count || (halted && *halted)) return;
    fingerprint print = {}, *last = (fingerprint *)(past + 1) + centre;
    for (int64_t column = lane(); column < centres->width; column += WARP) {
        double value = nf_value(nf_row(centres, centre), centres->type, column);
        print.x += nf_hash_term(value, column);
        print.y += nf_hash_term(value, -2 - column);
    }
    for (int apart = 1; apart < WARP; apart *= 2) {
        print.x += __shfl_xor_sync(ALL_LANES, print.x, apart);
        print.y += __shfl_xor_sync(ALL_LANES, print.y, apart);
    }
    if (lane() != 0) return;
    bool moved = r.moved[centre] = print.x != last->x || print.y != last->y;
    *last = print;
    r.order[moved ? atomicAdd(&past->moved, 1) : centres->count - 1 - atomicAdd(&past->still, 1)] =
        (int32_t)centre;
    if (centre == 0) past->largest = extremes->largest;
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
    int32_t label = r.labels[row];
    row_bounds own = real ? r.bounds[row] : row_bounds{};
    bool stale = real && (own.centre != label || r.moved[label]);
    double distance = direct_distance_by_lane<T>(stale, &r.rows, row, &r.centres, label);
    if (!real) return;
    if (stale) own = {distance, label, own.centre == label ? own.lower : 0};
    bool uncovered = partial && stale && own.lower <= in_code_units(&r, distance, 1);
    if (uncovered) r.uncovered[atomicAdd(&r.tally->uncovered, 1)] = local_id;
    if (uncovered || !partial) own.lower = INFINITY;

    nf_bound bound = bound_of(&r.shortlist.candidates.packed, NF_EUCLIDEAN);
    r.bounds[row] = own;
    r.limits[local_id] =
        nf_score_within(&bound, rows->squares[row], rows->residuals[row], radius_of(&r, row, own.distance));
    r.shortlist.counts[local_id] = 0;
}

NF_DEVICE void note_crowded(const reassignment *r, int32_t row) {
    uint32_t place = atomicAdd(&r->tally->crowded, 1);
    r->crowded[place] = row;
    r->picks[place] = r->rows.rows.picks ? r->rows.rows.picks[row] : row;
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
    row_bounds own = real ? r.bounds[row] : row_bounds{};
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
    spent = warp_add(spent);
    if (lane() == 0) atomicAdd(&r.tally->spent, (unsigned long long)spent);
    if (!real) return;
    if (hits > RIVALS) note_crowded(&r, row);
    r.bounds[row] = {best.distance, hits > RIVALS ? -1 : best.centre, lower};
    r.labels[row] = best.centre;
}

static __global__ void __launch_bounds__(THREADS)
    scatter_labels(int32_t *to, const int32_t *rows, const int32_t *labels, int64_t count) {
    if (global_thread() < count) to[rows[global_thread()]] = labels[global_thread()];
}

/* ---- Scratch ---- */

/* What the int8 codes leave of the fp16 codes. It is passed by value, so that a callee's share comes back. */
typedef struct room {
    int64_t start, end; /* addresses */
} room;

/* After the int8 codes of the first `coded` rows, and within the fp16 codes of the first `lent`. */
static room room_in(const nf_points *rows, int64_t coded, int64_t lent) {
    nf_packed fine = packed_of(rows);
    return {nf_round_up((int64_t)(fine.codes + coded * coarse_pitch(rows->rows.width)), PACKED_ALIGNMENT),
            (int64_t)(fine.codes + lent * fine.pitch)};
}

/* NF_NEW, from the room if it has enough. */
#define TAKE(device, room, pointer, count)                                                                   \
    do {                                                                                                     \
        (pointer) = (decltype(pointer))take(device, room, (count) * (int64_t)sizeof *(pointer));             \
        if (!(pointer)) return NF_NO_MEMORY;                                                                 \
    } while (0)

static void *take(nf_device *device, room *from, int64_t bytes) {
    int64_t start = from->start;
    if (bytes > from->end - start) return nf_allocate(device, bytes);
    from->start = nf_round_up(start + bytes, PACKED_ALIGNMENT);
    return (void *)start;
}

/* For each row under way, and for each row of a pass. The slack covers a few alignments. */
enum { RIVAL_BYTES = RIVALS * sizeof(uint64_t) + 12, CROWDED_BYTES = 8, SLACK = 8 * PACKED_ALIGNMENT };

/* Only narrow rows, or nearly as many centres as rows, leave room for fewer. */
static int64_t fewest_at_a_time(int64_t rows) {
    return nf_round_up(rows / 32 + 1, ITEM_QUERIES);
}

static int64_t rows_at_a_time(room scratch, int64_t bytes_each, int64_t rows) {
    return nf_max((scratch.end - scratch.start - SLACK) / bytes_each, fewest_at_a_time(rows));
}

/* A crowded row's packed copy, inverse norm and label. */
static int64_t repacked_bytes(int64_t width) {
    return code_pitch(width) * (int64_t)(sizeof(__half)) + (int64_t)sizeof(nf_tail) + 20;
}

static int64_t pass_bytes(const nf_rows *centres, int64_t rows) {
    return coarse_bytes(centres->count, centres->width) + rows * CROWDED_BYTES + SLACK;
}

/* Whether the arena could hold the least scratch by itself. */
static bool has_room(const nf_device *device, const nf_rows *centres, int64_t rows) {
    int64_t each = nf_max(RIVAL_BYTES, repacked_bytes(centres->width) + (int64_t)sizeof(nf_near_tie));
    int64_t biases_and_items = centres->count * (int64_t)sizeof(int32_t) + rows + (1 << 15);
    return nf_spare(device) > pass_bytes(centres, rows) + fewest_at_a_time(rows) * each + biases_and_items;
}

/* ---- One pass ---- */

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

static nf_status reassign_rows(nf_device *device, reassignment r, room scratch, int64_t first) {
    int64_t tiles = nf_div_up(r.count, ITEM_QUERIES), centres = r.centres.rows.count, mark = nf_mark(device);
    bool plain = is_plain(&r.rows.rows) && is_plain(&r.centres.rows);
    uint32_t uncovered = 0;
    TAKE(device, &scratch, r.limits, r.count);
    TAKE(device, &scratch, r.uncovered, r.count);
    TAKE(device, &scratch, r.shortlist.counts, r.count);
    TAKE(device, &scratch, r.shortlist.found, r.count * RIVALS);
    r.shortlist.limits = r.limits;
    r.shortlist.queries.first_row = (int32_t)first;
    if (first && r.searched < centres) NF_DO(device, fill, &r.tally->uncovered, 0, sizeof uncovered);
    NF_LAUNCH_FOR(plain, device, measure_own_centres, tiles, THREADS, 0, r);
    if (r.searched < centres) NF_COPY(device, &uncovered, &r.tally->uncovered, 1);

    nf_shortlist others = r.shortlist;
    others.queries.local_ids = r.uncovered;
    NF_TRY(collect(device, r.shortlist, r.count, 0, r.searched));
    NF_TRY(collect(device, others, uncovered, r.searched, centres));
    NF_LAUNCH_FOR(plain, device, settle_rivals, tiles, THREADS, 0, r);
    nf_release(device, mark);
    return nf_poll(device->call);
}

/* Packs `count` crowded rows from the `first` on, and labels them from those fp16 codes. */
static nf_status label_crowded(nf_device *device, const reassignment *r, room scratch, int64_t first,
                               int64_t count) {
    int64_t mark = nf_mark(device);
    nf_points points = {r->rows.rows, r->rows.scaling, NULL, NULL};
    nf_assign_job job = {&points, &r->centres, 1, NULL, NULL, NULL, NULL, NULL};
    char *packed;
    points.rows.picks = r->picks + first;
    points.rows.count = count;
    TAKE(device, &scratch, packed, nf_cuda_packed_bytes(count, points.rows.width));
    TAKE(device, &scratch, job.labels, count);
    if (r->rows.inverse_norms) TAKE(device, &scratch, points.inverse_norms, count);
    points.packed = packed;
    NF_TRY(nf_cuda_pack(device, &points));
    NF_TRY(nf_assign_afresh(device, &job));
    NF_LAUNCH(device, scatter_labels, nf_div_up(count, THREADS), THREADS, 0, r->labels, r->crowded + first,
              job.labels, count);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status make_codes(nf_device *device, reassignment *r, room *scratch, const history *past,
                            int64_t rows) {
    int64_t centres = r->centres.rows.count, width = r->rows.rows.width;
    float step = coarse_step(past->largest);
    nf_shortlist *shortlist = &r->shortlist;
    char *memory;
    TAKE(device, scratch, memory, coarse_bytes(centres, width));
    shortlist->mode = NF_COLLECT;
    shortlist->metric = NF_EUCLIDEAN;
    shortlist->queries = {coarse_in_place(&r->rows, &r->tally->extremes, step), rows, NULL, NULL, 0, false};
    shortlist->candidates = {coarse_at(memory, centres, width, step), centres, NULL, NULL, 0, false};
    shortlist->stride = 1;
    shortlist->capacity = RIVALS;
    if (!past->coded) {
        NF_TRY(nf_coarsen(device, &r->rows, NULL, rows, &shortlist->queries.packed));
        NF_DO(device, fill, r->bounds, 0xff, rows * (int64_t)sizeof *r->bounds);
    }
    NF_TRY(nf_order_by_slot(device, &r->centres, r->order, &shortlist->candidates));
    return nf_set_biases(device, shortlist);
}

/* Labels the first `rows`, in the packed memory of the first `lent`. Tells whether rivals cost less than int8
 * saved. */
static nf_status reassign(nf_device *device, reassignment r, const history *past, int64_t rows, int64_t lent,
                          bool *paid) {
    int64_t centres = r.centres.rows.count, width = r.rows.rows.width, mark = nf_mark(device);
    room scratch = room_in(&r.rows, rows, lent);
    TAKE(device, &scratch, r.tally, 1);
    TAKE(device, &scratch, r.crowded, rows);
    TAKE(device, &scratch, r.picks, rows);
    NF_DO(device, fill, r.tally, 0, sizeof *r.tally);
    NF_TRY(make_codes(device, &r, &scratch, past, rows));
    int64_t timely = ITEM_QUERIES * items_per_launch(device, r.searched, coarse_pitch(width));
    int64_t step = nf_min(rows_at_a_time(scratch, RIVAL_BYTES, rows), timely);
    if (step < rows) step = in_whole_waves(device, step);
    for (int64_t first = 0; first < rows; first += step) {
        r.count = nf_min(step, rows - first);
        if (first / timely > (first - step) / timely) NF_TRY(nf_cuda_wait(device));
        NF_TRY(reassign_rows(device, r, scratch, first));
    }

    tallies tally;
    NF_COPY(device, &tally, r.tally, 1);
    step = rows_at_a_time(scratch, repacked_bytes(width), rows);
    for (int64_t first = 0; first < tally.crowded; first += step)
        NF_TRY(label_crowded(device, &r, scratch, first, nf_min(step, tally.crowded - first)));
    nf_release(device, mark);
    double spent = (double)tally.spent + (double)tally.crowded * (double)(centres + PACKING_PAIRS);
    *paid = device->call->internal.coarse ||
            spent < saving_of_reassigning(&r.rows.rows, centres, r.searched, past->moved) * (double)rows;
    return NF_OK;
}

/* ---- One call ---- */

static bool should_reassign(const nf_device *device, const reassignment *r, history *past) {
    const nf_rows *rows = &r->rows.rows, *centres = &r->centres.rows;
    const nf_internal_options *internal = &device->call->internal;
    if (!past->labelled || !has_room(device, centres, rows->count) || internal->direct) return false;
    if (internal->coarse) return internal->coarse > 0;
    if (past->resting == 0)
        return saving_of_reassigning(rows, centres->count, r->searched, past->moved) >
               LEAST_SAVING * (double)centres->count;
    past->resting--;
    return false;
}

/* How many rows' packed memory a pilot of so many needs. */
static int64_t lent_to_pilot(const reassignment *r, int64_t pilot) {
    int64_t width = r->rows.rows.width,
            bytes = pass_bytes(&r->centres.rows, pilot) + pilot * RIVAL_BYTES + SLACK;
    return nf_min(pilot + nf_div_up(bytes, code_pitch(width) * (int64_t)sizeof(__half)), r->rows.rows.count);
}

/* A few rows try int8 before all do. Where it does not pay, it is put aside, each time for twice as long. */
static nf_status label_rows(nf_device *device, const nf_assign_job *job, reassignment r, history *past) {
    int64_t rows = r.rows.rows.count, pilot = nf_min(pilot_rows(device), rows), lent = past->coded ? rows : 0;
    r.searched = nf_min(nf_round_up(past->moved, CENTRE_TILE), r.centres.rows.count);
    bool tries = should_reassign(device, &r, past), takes = tries, paid = false;
    if (tries && !past->coded) {
        lent = lent_to_pilot(&r, pilot);
        NF_TRY(reassign(device, r, past, pilot, lent, &takes));
    }
    if (takes) {
        lent = rows;
        NF_TRY(reassign(device, r, past, rows, lent, &paid));
    }
    if (!paid) NF_TRY(nf_pack_first(device, job->rows, lent));
    if (!takes) NF_TRY(nf_assign_afresh(device, job));

    if (paid) past->strikes = 0;
    if (tries && !paid) past->resting = (1 << nf_min(past->strikes++, 20)) - 1;
    *past = {true, paid, past->strikes, past->resting, 0, 0, 0};
    return NF_OK;
}

nf_status nf_cuda_assign(nf_device *device, const nf_assign_job *job) {
    int64_t centres = job->centres->rows.count, mark = nf_mark(device);
    if (!job->elkan_bounds || job->rows->rows.count == 0) return nf_assign_afresh(device, job);
    history past, *kept = (history *)job->elkan_bounds;
    reassignment r = {};
    r.rows = *job->rows;
    r.centres = *job->centres;
    r.bounds = (row_bounds *)packed_of(job->rows).tails;
    r.labels = job->labels;
    NF_NEW(device, r.moved, centres);
    NF_NEW(device, r.order, centres);
    NF_LAUNCH(device, order_centres, nf_div_up(centres * WARP, THREADS), THREADS, 0, r, kept, job->halted,
              packed_of(job->rows).extremes);
    NF_COPY(device, &past, kept, 1);
    if (past.moved + past.still) {
        NF_TRY(label_rows(device, job, r, &past));
        NF_COPY(device, kept, &past, 1);
    }
    nf_release(device, mark);
    return NF_OK;
}
