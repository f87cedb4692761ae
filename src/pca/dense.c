/* The PCA of dense rows, which pass through the device in chunks. One pass finds their range. The next sums
 * them and their Gram matrix about an origin in their bulk, from which the mean is too near to cost any
 * digits. */
#include "pca/pca.h"
#include "pca/steps/pca.h"

enum { LIMBS = 2 };

typedef struct fit {
    nf_call *call;
    nf_source source;
    nf_decomposition *found;
    bool wide;
    bool fused; /* the rows must be uploaded, so one pass makes both the sums and the covariance */
    double *origin, *scales; /* [width] on the host */
    nf_factor factor;        /* with copies of those on the device */
    nf_sums_job sums;
    int64_t side;
    double *gram; /* [side][side] */
} fit;

/* ---- The origin and the scales ---- */

/* A covariance gives each column a scale of its own. X X' adds them together, so there they share one. */
static nf_status choose_scales(fit *self, const nf_pca_rows *rows) {
    nf_call *call = self->call;
    int64_t width = rows->width;
    bool center = self->found->center, shifted = center || !self->wide;
    int bits = 62 - nf_bits_for(rows->count);
    nf_bounding_box box;
    double *on_device, reach = 0;
    NF_TRY(nf_gather_statistics(call, &self->source, NULL, &box));
    NF_NEW(call->host, self->origin, 3 * width + 1);
    NF_NEW(call->device, on_device, 3 * width + 1);
    double *scales = self->scales = self->origin + width, *units = scales + width;
    for (int64_t j = 0; j < width; j++) {
        double middle = self->found->precise ? box.middle[j] : (float)box.middle[j];
        self->origin[j] = box.middle[j] = shifted ? middle : 0;
        double own = center ? nf_box_reach(&box, j) : fmax(fabs(box.low[j]), fabs(box.high[j]));
        if (own > reach) reach = own; /* GCC 12 for Arm crashes on fmax here */
    }
    NF_TRY(nf_choose_unit(call, rows, reach, self->found));
    for (int64_t j = 0; j < width; j++) {
        double own = ldexp(1, -1 - ilogb(fmax(nf_box_reach(&box, j), 0x1p-40 * self->found->unit)));
        scales[j] = self->wide ? 1 / self->found->unit : own;
        units[j] = ldexp(own, bits);
    }
    units[width] = ldexp(1, bits);
    NF_COPY(call->device, on_device, self->origin, 3 * width + 1);
    self->factor = (nf_factor){.origin = on_device, .scales = on_device + width};
    self->sums = (nf_sums_job){.origin = on_device,
                               .units = on_device + 2 * width,
                               .limbs = self->found->precise ? LIMBS : 1,
                               .limb_unit = units[width],
                               .centres = 1};
    return NF_OK;
}

/* ---- The sums ---- */

static nf_status add_to_gram(const fit *self, nf_factor factor) {
    nf_matmul_job job =
        nf_precise_job(factor, self->wide ? NF_OVER_COLUMNS : NF_OVER_ROWS, factor, self->gram);
    job.precise = self->found->precise;
    job.lower = job.accumulate = true;
    return self->call->device->table->matmul(self->call->device, &job);
}

static nf_status sum_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    (void)first;
    const fit *self = argument;
    nf_device *device = self->call->device;
    nf_sums_job job = self->sums;
    int32_t *labels;
    NF_NEW_FILLED(device, labels, chunk->count, 0);
    NF_NEW_FILLED(device, job.summed, chunk->count, 0xff);
    job.labels = labels;
    job.rows = &(nf_points){.rows = *chunk};
    NF_DO(device, centre_sums, &job);
    nf_advance(self->call,
               (self->fused ? 0.8 : 0.1) * (double)chunk->count / (double)self->source.rows.count);
    return self->fused ? add_to_gram(self, (nf_factor){*chunk, self->factor.origin, self->factor.scales})
                       : NF_OK;
}

/* `offsets` gets the mean less the origin. */
static nf_status sum_rows(fit *self, double *offsets) {
    nf_call *call = self->call;
    int64_t width = self->source.rows.width, length = LIMBS * (width + 1), *sums;
    NF_NEW_FILLED(call->device, self->sums.sums, length, 0);
    NF_NEW(call->host, sums, length);
    NF_TRY(nf_stream_in_multiples(call, &self->source, self->fused ? NF_MATMUL_SPAN : 1, 2 * sizeof(int32_t),
                                  sum_chunk, self));
    NF_COPY(call->device, sums, self->sums.sums, length);
    const double *units = self->scales + width;
    for (int64_t j = 0; j < width; j++) {
        double sum = (double)sums[j] + (double)sums[width + 1 + j] / self->sums.limb_unit;
        offsets[j] = sum / units[j] / (double)self->source.rows.count;
        self->found->mean[j] = self->origin[j] + offsets[j];
    }
    return NF_OK;
}

/* ---- Centring the Gram matrix ---- */

/* On the host: the three vectors of finish_gram, end to end, and then room for the diagonal. */
typedef struct correction {
    double *ratios, *a, *b, *diagonal;
    double *gathered; /* the diagonal before the correction, on the device */
} correction;

static nf_status begin_correction(const fit *self, correction *c) {
    int64_t side = self->side;
    NF_NEW(self->call->host, c->ratios, 4 * side);
    *c = (correction){c->ratios, c->ratios + side, c->ratios + 2 * side, c->ratios + 3 * side, NULL};
    nf_rows diagonal = {self->gram, NF_FLOAT64, side, 1, (side + 1) * (int64_t)sizeof(double), NULL};
    NF_NEW(self->call->device, c->gathered, side);
    return nf_gather_rows(self->call->device, c->gathered, &diagonal);
}

static nf_status correct(const fit *self, const correction *c) {
    nf_device *device = self->call->device;
    int64_t side = self->side;
    double *vectors;
    NF_NEW(device, vectors, 3 * side);
    NF_COPY(device, vectors, c->ratios, 3 * side);
    NF_EACH(device, finish_gram, side * side, .gram = self->gram, .side = side, .ratios = vectors,
            .a = vectors + side, .b = vectors + 2 * side);
    return NF_OK;
}

/* About the origin, the matrix has n d d' too much, where d is the offset of the mean m. Without centring it
 * also lacks n m m'. Nothing is read back before the solver starts, so a GPU's launches queue up meanwhile.
 */
static nf_status decompose_tall(const fit *self, const double *offsets) {
    nf_decomposition *found = self->found;
    double rows = (double)self->source.rows.count;
    correction c;
    if (!self->fused)
        NF_TRY(add_to_gram(self, (nf_factor){self->source.rows, self->factor.origin, self->factor.scales}));
    NF_TRY(begin_correction(self, &c));
    for (int64_t j = 0; j < self->side; j++) {
        double offset = offsets[j] / found->unit, mean = found->center ? 0 : found->mean[j] / found->unit;
        c.ratios[j] = 1 / (self->scales[j] * found->unit);
        c.a[j] = rows / 2 * (mean + offset);
        c.b[j] = mean - offset;
    }
    NF_TRY(correct(self, &c));
    NF_TRY(nf_solve_gram(self->call->device, self->gram, &found->axes));
    NF_COPY(self->call->device, c.diagonal, c.gathered, self->side);
    for (int64_t j = 0; j < self->side; j++)
        found->scatter += c.diagonal[j] * c.ratios[j] * c.ratios[j] - rows * pow(offsets[j] / found->unit, 2);
    return NF_OK;
}

/* Taking the mean from each row and each column of X X' centres X, whatever the origin. */
static nf_status centre_twice(const fit *self) {
    nf_device *device = self->call->device;
    int64_t side = self->side;
    double *ones, *sums, total = 0;
    correction c;
    NF_TRY(begin_correction(self, &c));
    for (int64_t i = 0; i < side; i++)
        c.ratios[i] = c.b[i] = 1;
    NF_NEW(device, ones, side);
    NF_NEW(device, sums, side);
    NF_COPY(device, ones, c.b, side);
    NF_EACH(device, finish_gram, side * side, .gram = self->gram, .side = side);
    NF_TRY(nf_multiply(device, nf_doubles(self->gram, side, side), NF_OVER_ROWS, nf_doubles(ones, side, 1),
                       sums));
    NF_COPY(device, c.a, sums, side);
    NF_COPY(device, c.diagonal, c.gathered, side);
    for (int64_t i = 0; i < side; i++) {
        total += c.a[i] / (double)side;
        self->found->scatter += c.diagonal[i] - c.a[i] / (double)side;
    }
    for (int64_t i = 0; i < side; i++)
        c.a[i] = (total / 2 - c.a[i]) / (double)side;
    return self->found->center ? correct(self, &c) : NF_OK;
}

/* ---- More columns than rows ---- */

typedef nf_status (*slab_visitor)(const fit *self, nf_factor slab, int64_t first, void *argument);

/* Passes the rows through the device in slabs of whole spans of columns. */
static nf_status each_slab(const fit *self, slab_visitor visit, void *argument) {
    nf_device *device = self->call->device;
    const nf_rows *rows = &self->source.rows;
    int64_t mark = nf_mark(device), size = nf_type_size(rows->type), step = rows->width;
    if (nf_fetched_bytes(self->call, &self->source))
        step = nf_max(nf_spare(device) / 2 / (rows->count * size * NF_MATMUL_SPAN), 1) * NF_MATMUL_SPAN;
    for (int64_t first = 0; first < rows->width; first += step) {
        nf_source slab = self->source;
        slab.rows.data = (const char *)rows->data + first * size;
        slab.rows.width = nf_min(step, rows->width - first);
        NF_TRY(nf_fetch(self->call, &slab));
        NF_TRY(visit(self, (nf_factor){slab.rows, self->factor.origin + first, self->factor.scales + first},
                     first, argument));
        nf_release(device, mark);
        NF_TRY(nf_poll(self->call));
    }
    return NF_OK;
}

static nf_status slab_gram(const fit *self, nf_factor slab, int64_t first, void *argument) {
    (void)first, (void)argument;
    nf_advance(self->call, 0.7 * (double)slab.rows.width / (double)self->source.rows.width);
    return add_to_gram(self, slab);
}

static nf_status slab_axes(const fit *self, nf_factor slab, int64_t first, void *argument) {
    nf_matmul_job job = *(const nf_matmul_job *)argument;
    job.left = slab;
    job.out = (double *)job.out + first * job.out_pitch;
    return self->call->device->table->matmul(self->call->device, &job);
}

/* Once X X' is centred, its eigenvectors sum to zero, so the origin makes no difference here. */
static nf_status multiply_transposed(void *argument, const double *vectors, int64_t count, double *product) {
    const fit *self = argument;
    nf_matmul_job job =
        nf_precise_job(self->factor, NF_OVER_ROWS, nf_doubles(vectors, self->side, count), product);
    job.precise = self->found->precise;
    return each_slab(self, slab_axes, &job);
}

static nf_status decompose_wide(fit *self) {
    nf_device *device = self->call->device;
    const nf_eigenpairs *axes = &self->found->axes;
    nf_eigenpairs scores = {axes->count, self->side, .values = axes->values};
    NF_TRY(each_slab(self, slab_gram, NULL));
    NF_TRY(centre_twice(self));
    NF_NEW(device, scores.vectors, scores.count * scores.side);
    NF_TRY(nf_solve_gram(device, self->gram, &scores));
    return nf_axes_from_scores(device, &scores, multiply_transposed, self, axes);
}

nf_status nf_decompose_dense(nf_call *call, const nf_pca_rows *rows, nf_decomposition *found) {
    fit self = {call, rows->dense, found, rows->width > rows->count,
                .side = nf_min(rows->count, rows->width)};
    self.fused = !self.wide && nf_fetched_bytes(call, &self.source);
    found->precise |= nf_is_small(rows) || (self.wide && !found->center);
    double *offsets;
    NF_NEW(call->host, offsets, rows->width);
    NF_NEW_FILLED(call->device, self.gram, self.side * self.side, 0);
    NF_TRY(choose_scales(&self, rows));
    NF_TRY(sum_rows(&self, offsets));
    return self.wide ? decompose_wide(&self) : decompose_tall(&self, offsets);
}
