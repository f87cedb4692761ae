/* local_join gives each slot the best offer that passes its row's filter, in whatever order the sets come. */
#include "ops/samples.h"

#include "ops/join.h"

typedef struct joined {
    samples data;
    nf_join_shape shape;
    nf_met met; /* on the host */
    uint64_t seed;
    int32_t *ids, *row_of; /* a permutation, and its inverse */
    bool *paired;          /* [rows][rows] */
    nf_join_filter *filters;
    int64_t *offers;
} joined;

static bool have_met(const nf_met *met, int64_t a, int64_t b) {
    for (int64_t m = a * met->overlap; m < (a + 1) * met->overlap; m++)
        for (int64_t n = b * met->overlap; n < (b + 1) * met->overlap; n++)
            if (met->probes[m] >= 0 && met->probes[m] == met->probes[n]) return true;
    return false;
}

/* Each id has up to three cells. */
static nf_status draw_cells(trial *t, joined *j, int64_t rows) {
    enum { OVERLAP = 3, CELLS = 9 };
    int32_t *probes;
    ON_HOST(t, probes, rows * OVERLAP);
    for (int64_t id = 0; id < rows; id++)
        for (int64_t n = 0, count = 1 + draw_below(t, OVERLAP); n < OVERLAP; n++)
            probes[id * OVERLAP + n] =
                n < count ? (int32_t)nf_shuffled(nf_random(t->seed, id), n, CELLS) : -1;
    j->met = (nf_met){probes, OVERLAP, CELLS};
    return NF_OK;
}

/* Empty, sparse and full sets, with holes anywhere. */
static void draw_set(trial *t, joined *j, int32_t *set) {
    int64_t rows = j->data.spec.rows, density = draw_below(t, j->shape.size + 16);
    uint64_t order = (uint64_t)draw_below(t, INT32_MAX);
    for (int i = 0; i < j->shape.size; i++)
        set[i] =
            i < rows && draw_below(t, j->shape.size) < density ? (int32_t)nf_shuffled(order, i, rows) : -1;
    for (int a = 0; a < j->shape.size; a++)
        for (int b = 0; b < j->shape.size; b++)
            if (a != b && set[a] >= 0 && set[b] >= 0 && !have_met(&j->met, j->ids[set[a]], j->ids[set[b]]))
                j->paired[set[a] * rows + set[b]] = true;
}

/* A quarter of the bits are set, and the reach is infinite or the distance to some row. */
static void draw_filter(trial *t, const joined *j, int64_t row) {
    nf_join_filter *filter = &j->filters[row];
    for (int word = 0; word < NF_FILTER_WORDS; word++) {
        uint64_t bits = nf_random(t->seed, row * NF_FILTER_WORDS + word);
        filter->known[word] = (uint32_t)(bits & bits >> 32);
    }
    filter->reach =
        row % 3 ? (float)true_distance(&j->data, row, draw_below(t, j->data.spec.rows)).high : INFINITY;
}

/* A pair's score in float64, give or take what rounding both rows can do to it. */
static interval true_score(const joined *j, int64_t a, int64_t b) {
    int64_t width = j->data.spec.width;
    const double *x = j->data.rows->compared + a * width, *y = j->data.rows->compared + b * width;
    double score = 0, squares = 0;
    for (int64_t c = 0; c < width; c++) {
        score += j->data.spec.metric == NF_DOT ? -x[c] * y[c] : (x[c] - y[c]) * (x[c] - y[c]) / 2;
        squares += pow(x[c] - j->data.origin[c], 2) + pow(y[c] - j->data.origin[c], 2);
    }
    return (interval){score - squares * 0x1p-9, score + squares * 0x1p-9};
}

static void check_offers(const void *argument, int64_t row) {
    const joined *j = argument;
    int64_t rows = j->data.spec.rows;
    const int64_t *slots = j->offers + row * j->shape.slots;
    double reach = j->filters[row].reach,
           limit = j->data.spec.metric == NF_EUCLIDEAN ? reach * reach / 2 : reach;
    int taken = 0, explained = 0;
    for (int slot = 0; slot < j->shape.slots; slot++)
        taken += slots[slot] != NF_NO_OFFER;
    for (int64_t other = 0; other < rows; other++) {
        uint32_t hash = nf_join_hash(j->seed, j->ids[other]);
        if (!j->paired[row * rows + other] || nf_is_known(&j->filters[row], nf_known_bit(hash))) continue;
        int32_t held = nf_offered_id(slots[nf_offer_slot(hash, j->shape.slots)]);
        interval score = true_score(j, row, other);
        explained += held == j->ids[other] && score.low <= limit;
        if (held >= rows || score.high >= limit) continue;
        EXPECT(held >= 0 && true_score(j, row, j->row_of[held]).low <= score.high,
               "row %lld lost row %lld, at %.9g, to id %d", (long long)row, (long long)other, score.high,
               held);
    }
    EXPECT(explained == taken, "row %lld has %d offers, of which only %d were due", (long long)row, taken,
           explained);
}

/* The same sets backwards, each with its members backwards, must give the same bits. */
static nf_status check_join(trial *t, const void *argument) {
    const spec *s = argument;
    joined j = {.shape = nf_join_shape_on(t->device->number), .seed = t->seed};
    int64_t rows = s->rows, sets = rows / 4 + 3, members = sets * j.shape.size, slots = rows * j.shape.slots;
    int32_t *drawn[2];
    int64_t *offers[2];
    NF_TRY(make_samples(t, s, true, &j.data));
    ON_HOST(t, j.ids, rows);
    ON_HOST(t, j.row_of, rows);
    ON_HOST(t, j.paired, rows * rows);
    ON_HOST(t, j.filters, rows);
    ON_HOST(t, drawn[0], members);
    ON_HOST(t, drawn[1], members);
    for (int32_t row = 0; row < rows; row++) {
        j.ids[row] = s->ids ? (int32_t)nf_shuffled(t->seed, row, rows) : row;
        j.row_of[j.ids[row]] = row;
        draw_filter(t, &j, row);
    }
    if (t->device->number == NF_HOST && rows % 200 == 0) NF_TRY(draw_cells(t, &j, rows));
    for (int64_t i = 0; i < sets; i++)
        draw_set(t, &j, drawn[0] + i * j.shape.size);
    for (int64_t i = 0; i < members; i++)
        drawn[1][i] = drawn[0][members - 1 - i];

    nf_join_job job = {&j.data.rows->points, j.shape, .count = sets, .seed = j.seed, .met = j.met};
    if (s->ids) TO_DEVICE(t, job.ids, j.ids, rows);
    TO_DEVICE(t, job.filters, j.filters, rows);
    for (int pass = 0; pass < 2; pass++) {
        TO_DEVICE(t, job.sets, drawn[pass], members);
        NF_NEW_FILLED(t->device, job.offers, slots, NF_NO_OFFER_BYTE);
        OPERATE(t, s->spare, local_join, &job);
        TO_HOST(t, offers[pass], job.offers, slots);
    }
    EXPECT(!memcmp(offers[0], offers[1], (size_t)slots * sizeof *job.offers), "the order of offers matters");
    j.offers = offers[0];
    return for_rows(t, rows, check_offers, &j);
}

void conform_join(void) {
    static const spec cases[] = {
        {.rows = 2, .width = 5},
        {.rows = 64, .width = 16, .ids = true},
        {.rows = 301, .width = 1},
        {.rows = 400, .width = 33, .metric = NF_COSINE, .layout = PICKED, .ids = true},
        {.rows = 400, .width = 48, .metric = NF_DOT, .type = NF_INT8},
        {.rows = 400, .width = 6, .kind = LATTICE},
        {.rows = 200, .width = 784, .kind = BLOBS, .spare = ENOUGH_SPARE},
        {.rows = 600, .width = 128, .type = NF_FLOAT16, .ids = true},
    };
    for (int64_t i = 0; i < COUNT(cases); i++)
        run_spec("local-join", check_join, cases[i]);
}
