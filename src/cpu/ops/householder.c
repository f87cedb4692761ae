/* Householder's reduction on the CPU, in the upper triangle. Each step's rank-two update waits for the next
 * step's product, so the matrix is read once a step. */
#include "cpu/isa/isa.h"

/* Brings row k up to date, and turns what lies right of its diagonal into a reflector. */
static void make_reflector(const nf_tridiagonal_job *job, const nf_householder *step, int64_t k) {
    double *row = job->matrix + k * job->side, squares = 0;
    for (int64_t j = k; j < job->side; j++) {
        row[j] -= step->v[k] * step->w[j] + step->w[k] * step->v[j];
        if (j > k) squares += row[j] * row[j];
    }
    job->diagonal[k] = row[k];
    job->above[k] = 0;
    if (k + 1 == job->side) return;
    nf_reflector reflector = nf_reflector_for(row[k + 1], squares);
    job->above[k] = reflector.above;
    row[k + 1] -= reflector.above;
    for (int64_t j = k + 1; j < job->side; j++)
        row[j] *= reflector.scale;
}

nf_status nf_cpu_tridiagonalise(nf_device *device, const nf_tridiagonal_job *job) {
    const nf_linalg_kernels *kernels = nf_cpu_isa(device)->linalg;
    int64_t mark = nf_mark(device), side = job->side;
    double *w, *product;
    NF_NEW_FILLED(device, w, side, 0);
    NF_NEW(device, product, side);
    nf_householder step = {.v = w, .w = w, .product = product};
    for (int64_t k = 0; k < side; k++) {
        make_reflector(job, &step, k);
        step.u = job->matrix + k * side;
        memset(product, 0, (size_t)side * sizeof *product);
        for (int64_t i = k + 1; i < side; i++)
            kernels->householder_row(&step, i, side, job->matrix + i * side);
        double along = 0;
        for (int64_t j = k + 1; j < side; j++)
            along += step.u[j] * product[j];
        for (int64_t j = k + 1; j < side; j++)
            w[j] = product[j] - along / 2 * step.u[j];
        step.v = step.u;
        NF_TRY(nf_poll(device->call));
    }
    nf_release(device, mark);
    return NF_OK;
}

/* A task's vectors share each reflector while it is in the cache. */
enum { TASK_VECTORS = 8 };

typedef struct reflection {
    const nf_reflect_job *job;
    const nf_linalg_kernels *kernels;
} reflection;

static void reflect_task(void *argument, int64_t task, int worker) {
    (void)worker;
    const reflection *r = argument;
    int64_t side = r->job->side, end = nf_min((task + 1) * TASK_VECTORS, r->job->count);
    for (int64_t first = side - 1; first > 0; first--)
        for (int64_t i = task * TASK_VECTORS; i < end; i++)
            r->kernels->reflect(r->job->reflectors + (first - 1) * side + first, side - first,
                                r->job->vectors + i * side + first);
}

nf_status nf_cpu_reflect(nf_device *device, const nf_reflect_job *job) {
    reflection r = {job, nf_cpu_isa(device)->linalg};
    return nf_parallel(device, nf_div_up(job->count, TASK_VECTORS), reflect_task, &r);
}
