/* Block Lanczos with full reorthogonalisation and thick restarts. The basis V grows a block at a time, the
 * host keeps H = V' A V, and a restart keeps the leading Ritz vectors. */
#include "pca/eigen.h"
#include "pca/steps/pca.h"

enum { BLOCK = 16, LEAST_NEW_BLOCKS = 6, MAX_RESTARTS = 500 };

/* Up to this side, the direct solver is the quicker for a matrix that is at hand. */
enum { DIRECT_SIDE = 1536 };

/* Rounding leaves this share of the greatest value in every residual. */
static const double NOISE = 1e-15;

typedef struct lanczos {
    nf_device *device;
    const nf_operator *matrix;
    int64_t side, block, kept, capacity, size;
    uint64_t draws;
    double *basis;      /* [side][capacity], of which `size` columns are in use */
    double *next;       /* [side][block]: the columns to come */
    double *image;      /* [side][block] */
    char *scratch;      /* the operator's */
    double *small;      /* [capacity][capacity] */
    double *projected;  /* on the host: H, [capacity][capacity] */
    double *leftover;   /* on the host: the Gram matrix of what the last image has outside the basis */
    nf_eigenpairs ritz; /* of H */
    double *rotation;   /* on the host: ritz.vectors */
} lanczos;

static int64_t capacity_for(int64_t count, int64_t block) {
    return count + block + nf_max(nf_div_up(count, block), block == BLOCK ? LEAST_NEW_BLOCKS : 2) * block;
}

/* This also leaves room for the five blocks of `count` columns that repeated values may call for. */
bool nf_lanczos_pays(int64_t side, int64_t count) {
    return 3 * capacity_for(count, BLOCK) <= side;
}

static nf_factor columns_of(const lanczos *self, int64_t first, int64_t end) {
    nf_factor columns = nf_doubles(self->basis + first, self->side, self->capacity);
    columns.rows.width = end - first;
    return columns;
}

static nf_status append(lanczos *self, const double *columns, int64_t count) {
    nf_rows rows = nf_dense_rows(columns, NF_FLOAT64, self->side, count);
    self->size += count;
    return self->device->table->copy(self->device, self->basis + self->size - count,
                                     self->capacity * (int64_t)sizeof(double), &rows);
}

/* Takes `next` into the basis. Its image has a part along the columns from `first`, and no earlier ones. */
static nf_status extend(lanczos *self, int64_t first) {
    nf_device *device = self->device;
    int64_t block = self->block, old_size = self->size;
    NF_TRY(self->matrix->apply(self->matrix->argument, self->next, block, self->image, self->scratch));
    NF_TRY(append(self, self->next, block));
    int64_t near = self->size - first;
    nf_factor image = nf_doubles(self->image, self->side, block),
              nearby = columns_of(self, first, self->size);
    NF_TRY(nf_multiply(device, image, NF_OVER_ROWS, nearby, self->small));
    nf_factor overlaps = nf_doubles(self->small, block, near);
    NF_DO(device, copy, self->projected + old_size * self->capacity + first,
          self->capacity * (int64_t)sizeof(double), &overlaps.rows);
    nf_matmul_job job = nf_precise_job(nearby, NF_OVER_COLUMNS, overlaps, self->image);
    job.accumulate = job.subtract = true;
    NF_DO(device, matmul, &job);
    if (self->size + block > self->capacity) {
        NF_TRY(nf_multiply(device, image, NF_OVER_ROWS, image, self->small));
        NF_COPY(device, self->leftover, self->small, block * block);
    }
    double *spare = self->next;
    self->next = self->image;
    self->image = spare;
    return nf_orthonormalise(device, columns_of(self, 0, self->size), self->next, self->image, block,
                             ++self->draws);
}

/* Only the lower triangle of H has been filled in. */
static nf_status find_ritz_pairs(lanczos *self) {
    nf_device *device = self->device;
    int64_t size = self->ritz.side = self->size;
    nf_rows rows = {self->projected, NF_FLOAT64, size, size, self->capacity * (int64_t)sizeof(double), NULL};
    NF_DO(device, copy, self->small, size * (int64_t)sizeof(double), &rows);
    NF_EACH(device, finish_gram, size * size, .gram = self->small, .side = size);
    NF_TRY(nf_solve_directly(device, self->small, &self->ritz));
    NF_COPY(device, self->rotation, self->ritz.vectors, self->kept * size);
    return NF_OK;
}

/* A Ritz vector's residual is the last image's leftover, times the end of its rotation. */
static bool has_converged(const lanczos *self, int64_t count) {
    double top = self->ritz.values[0], noise = NOISE * sqrt(fabs(top) * fmax(top, self->matrix->cancelled));
    for (int64_t j = 0; j < count; j++) {
        const double *end = self->rotation + (j + 1) * self->size - self->block;
        double square = 0, allowed = self->matrix->tolerance * fabs(self->ritz.values[j]) + noise;
        for (int64_t p = 0; p < self->block; p++)
            for (int64_t q = 0; q < self->block; q++)
                square += end[p] * self->leftover[p * self->block + q] * end[q];
        if (square > allowed * allowed) return false;
    }
    return true;
}

static nf_status restart(lanczos *self) {
    int64_t mark = nf_mark(self->device);
    double *vectors;
    NF_NEW(self->device, vectors, self->side * self->kept);
    NF_TRY(nf_multiply(self->device, columns_of(self, 0, self->size), NF_OVER_COLUMNS,
                       nf_doubles(self->ritz.vectors, self->kept, self->size), vectors));
    self->size = 0;
    NF_TRY(append(self, vectors, self->kept));
    memset(self->projected, 0, (size_t)(self->capacity * self->capacity) * sizeof *self->projected);
    for (int64_t j = 0; j < self->kept; j++)
        self->projected[j * self->capacity + j] = self->ritz.values[j];
    nf_release(self->device, mark);
    return NF_OK;
}

static nf_status set_up(lanczos *self) {
    nf_device *device = self->device, *host = device->call->host;
    int64_t capacity = self->capacity, values = self->side * self->block;
    NF_NEW(device, self->basis, self->side * capacity);
    NF_NEW(device, self->next, values);
    NF_NEW(device, self->image, values);
    NF_NEW(device, self->scratch, self->matrix->scratch_bytes * self->block);
    NF_NEW(device, self->small, capacity * capacity);
    NF_NEW(device, self->ritz.vectors, self->kept * capacity);
    NF_NEW(host, self->ritz.values, self->kept);
    NF_NEW(host, self->rotation, self->kept * capacity);
    NF_NEW(host, self->leftover, self->block * self->block);
    NF_NEW_FILLED(host, self->projected, capacity * capacity, 0);
    self->ritz.count = self->kept;
    NF_EACH(device, redraw_columns, values, .block = self->next, .width = self->block);
    return nf_orthonormalise(device, columns_of(self, 0, 0), self->next, self->image, self->block, 0);
}

static nf_status solve_in_blocks(nf_device *device, const nf_operator *matrix, int64_t block,
                                 const nf_eigenpairs *pairs) {
    nf_call *call = device->call;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), count = pairs->count;
    lanczos self = {device, matrix,        pairs->side,
                    block,  count + block, .capacity = capacity_for(count, block)};
    NF_TRY(set_up(&self));
    for (int restarts = 0;; restarts++) {
        for (int64_t start = self.size; self.size + block <= self.capacity;)
            NF_TRY(extend(&self, self.size == start ? 0 : self.size - block));
        NF_TRY(find_ritz_pairs(&self));
        if (has_converged(&self, count)) break;
        if (restarts == MAX_RESTARTS) {
            NF_TRY(nf_tell(call, NF_WARNING,
                           "the last components have not converged: their variances are too close"));
            break;
        }
        NF_TRY(restart(&self));
    }
    memcpy(pairs->values, self.ritz.values, (size_t)count * sizeof *pairs->values);
    NF_TRY(nf_multiply(device, nf_doubles(self.ritz.vectors, count, self.size), NF_OVER_COLUMNS,
                       columns_of(&self, 0, self.size), pairs->vectors));
    nf_release(call->host, host_mark);
    nf_release(device, mark);
    return NF_OK;
}

/* A block finds at most its own size of copies of one value, so lesser values may stand in for further
 * copies. */
static bool may_lack_copies(const nf_eigenpairs *pairs, double tolerance) {
    const double *values = pairs->values, least = values[pairs->count - 1];
    for (int64_t j = BLOCK - 1; j < pairs->count; j++) {
        double error = 100 * (tolerance * values[j] + NOISE * values[0]);
        if (values[j - BLOCK + 1] - values[j] <= error && values[j] - least > error) return true;
    }
    return false;
}

nf_status nf_lanczos(nf_device *device, const nf_operator *matrix, const nf_eigenpairs *pairs) {
    NF_TRY(solve_in_blocks(device, matrix, BLOCK, pairs));
    return may_lack_copies(pairs, matrix->tolerance) ? solve_in_blocks(device, matrix, pairs->count, pairs)
                                                     : NF_OK;
}

/* ---- A matrix that is at hand ---- */

typedef struct stored_matrix {
    nf_device *device;
    nf_factor rows;
} stored_matrix;

static nf_status apply_stored(void *argument, const double *block, int64_t width, double *image,
                              char *scratch) { // NOLINT(readability-non-const-parameter)
    (void)scratch;
    const stored_matrix *self = argument;
    return nf_multiply(self->device, self->rows, NF_OVER_ROWS,
                       nf_doubles(block, self->rows.rows.count, width), image);
}

nf_status nf_solve_gram(nf_device *device, double *matrix, const nf_eigenpairs *pairs) {
    if (pairs->side <= DIRECT_SIDE || !nf_lanczos_pays(pairs->side / 2, pairs->count))
        return nf_solve_directly(device, matrix, pairs);
    stored_matrix self = {device, nf_doubles(matrix, pairs->side, pairs->side)};
    return nf_lanczos(device, &(nf_operator){apply_stored, &self, .tolerance = 1e-10}, pairs);
}
