/* Getting rows to the device: picking, fetching, streaming and packing. */
#include "ops/points.h"

#include "ops/steps/basic.h"

/* Large enough to hide a chunk's launches behind its copy, small enough that the first copy is a short
 * wait. */
static const int64_t CHUNK_BYTES = INT64_C(64) << 20;

nf_status nf_pick(nf_call *call, const nf_source *source, const int32_t *picks, int64_t count,
                  nf_source *picked) {
    return nf_pick_held(call, source, call->device, picks, count, picked);
}

nf_status nf_bring(nf_call *call, const nf_device *holder, nf_device *home, const void *values, int64_t bytes,
                   void *brought) {
    void *copy = (void *)values;
    if (values && holder->number != home->number) {
        copy = nf_allocate(home, bytes);
        if (!copy) return NF_NO_MEMORY;
        NF_TRY(nf_copy_bytes(call->device, copy, values, bytes));
    }
    memcpy(brought, &copy, sizeof copy);
    return NF_OK;
}

nf_status nf_pick_held(nf_call *call, const nf_source *source, const nf_device *holder, const int32_t *picks,
                       int64_t count, nf_source *picked) {
    nf_device *home = source->home;
    NF_BRING(call, holder, home, picks, count, &picks);
    if (source->rows.picks) {
        int32_t *composed;
        NF_NEW(home, composed, count);
        NF_EACH(home, gather_ids, count, .to = composed, .from = source->rows.picks, .picks = picks);
        picks = composed;
    }
    *picked = *source;
    picked->rows.picks = picks;
    picked->rows.count = count;
    return NF_OK;
}

nf_status nf_sample(nf_call *call, const nf_source *source, int64_t count, uint64_t seed, nf_source *sample) {
    int32_t *picks;
    NF_NEW(call->device, picks, count);
    NF_EACH(call->device, draw_distinct, count, .picks = picks, .draws = count,
            .population = source->rows.count, .seed = seed);
    return nf_pick(call, source, picks, count, sample);
}

int64_t nf_fetched_bytes(const nf_call *call, const nf_source *source) {
    return source->home->number == call->device->number ? 0 : nf_row_bytes(&source->rows);
}

int64_t nf_packed_bytes(const nf_call *call, const nf_source *source) {
    int64_t block = call->device->table->packed_bytes(NF_BLOCK_ROWS, source->rows.width);
    return nf_div_up(block, NF_BLOCK_ROWS) + (int64_t)sizeof(double);
}

nf_status nf_gather_rows(nf_device *device, void *to, const nf_rows *from) {
    int64_t bytes = nf_row_bytes(from), all = bytes | from->pitch | (intptr_t)from->data | (intptr_t)to;
    int64_t size = all % 8 == 0 ? 8 : all % 4 == 0 ? 4 : 1;
    NF_EACH(device, gather_pieces, from->count * (bytes / size), .to = to, .from = *from, .size = size,
            .per_row = bytes / size);
    return NF_OK;
}

nf_status nf_upload_rows(nf_device *device, void *to, const nf_rows *from) {
    NF_DO(device, vacate, 0);
    NF_DO(device, upload, 0, to, from);
    return device->table->arrive(device, 0);
}

nf_status nf_fetch(nf_call *call, nf_source *source) {
    nf_device *device = call->device;
    if (source->home->number == device->number) return NF_OK;
    const nf_rows *rows = &source->rows;
    char *copy;
    NF_NEW(device, copy, rows->count * nf_row_bytes(rows));
    NF_TRY(nf_upload_rows(device, copy, rows));
    source->rows = nf_dense_rows(copy, rows->type, rows->count, rows->width);
    source->home = device;
    return NF_OK;
}

nf_status nf_fetch_to(nf_call *call, nf_device *home, nf_source *source) {
    if (home == call->device) return nf_fetch(call, source);
    if (source->home->number == NF_HOST) return NF_OK;
    const nf_rows *rows = &source->rows;
    char *copy;
    NF_NEW(home, copy, rows->count * nf_row_bytes(rows));
    NF_DO(source->home, copy, copy, nf_row_bytes(rows), rows);
    source->rows = nf_dense_rows(copy, rows->type, rows->count, rows->width);
    source->home = home;
    return NF_OK;
}

/* Chunks take half of what is spare; the rest is left for the operations' own scratch. */
static int64_t rows_per_chunk(const nf_call *call, const nf_source *source, int64_t visit_bytes,
                              int64_t granule) {
    int64_t fetched = nf_fetched_bytes(call, source);
    int64_t rows = nf_spare(call->device) / 2 / nf_max(NF_UPLOAD_SLOTS * fetched + visit_bytes, 1);
    if (fetched) rows = nf_min(rows, CHUNK_BYTES / fetched);
    return nf_min(nf_max(rows / granule, 1) * granule, source->rows.count);
}

typedef struct stream {
    nf_device *device;
    const nf_rows *rows;
    int64_t step;
    char *buffers[NF_UPLOAD_SLOTS]; /* NULL where the device reads the rows in place */
} stream;

static nf_rows chunk_at(const stream *self, int64_t first) {
    return nf_slice(self->rows, first, nf_min(self->step, self->rows->count - first));
}

static int slot_at(const stream *self, int64_t first) {
    return (int)(first / self->step % NF_UPLOAD_SLOTS);
}

static nf_status upload_chunk(const stream *self, int64_t first) {
    if (first >= self->rows->count || !self->buffers[0]) return NF_OK;
    int slot = slot_at(self, first);
    nf_rows chunk = chunk_at(self, first);
    NF_DO(self->device, vacate, slot);
    return self->device->table->upload(self->device, slot, self->buffers[slot], &chunk);
}

nf_status nf_stream(nf_call *call, const nf_source *source, int64_t visit_bytes, nf_chunk_visitor visit,
                    void *argument) {
    return nf_stream_in_multiples(call, source, NF_BLOCK_ROWS, visit_bytes, visit, argument);
}

nf_status nf_stream_in_multiples(nf_call *call, const nf_source *source, int64_t granule, int64_t visit_bytes,
                                 nf_chunk_visitor visit, void *argument) {
    nf_device *device = call->device;
    int64_t count = source->rows.count, step = rows_per_chunk(call, source, visit_bytes, granule),
            mark = nf_mark(device);
    stream self = {device, &source->rows, step, {NULL}};
    for (int slot = 0; nf_fetched_bytes(call, source) && slot < NF_UPLOAD_SLOTS && slot * step < count;
         slot++)
        NF_NEW(device, self.buffers[slot], step * nf_row_bytes(self.rows));
    NF_TRY(upload_chunk(&self, 0));
    for (int64_t first = 0, chunk_mark = nf_mark(device); first < count; first += step) {
        int slot = slot_at(&self, first);
        nf_rows chunk = chunk_at(&self, first);
        NF_TRY(upload_chunk(&self, first + step));
        if (self.buffers[slot]) {
            NF_DO(device, arrive, slot);
            chunk = nf_dense_rows(self.buffers[slot], chunk.type, chunk.count, chunk.width);
        }
        NF_TRY(visit(argument, &chunk, first));
        nf_release(device, chunk_mark);
        NF_TRY(nf_poll(call));
    }
    nf_release(device, mark);
    return NF_OK;
}

static nf_status make_points(nf_device *device, const nf_rows *rows, const nf_scaling *scaling, bool packed,
                             nf_points *points) {
    *points = (nf_points){.rows = *rows, .scaling = *scaling};
    if (nf_normalises(scaling->metric)) NF_NEW(device, points->inverse_norms, rows->count);
    if (packed) {
        points->packed = nf_allocate(device, device->table->packed_bytes(rows->count, rows->width));
        if (!points->packed) return NF_NO_MEMORY;
    }
    return points->packed || points->inverse_norms ? device->table->pack(device, points) : NF_OK;
}

nf_status nf_pack(nf_call *call, const nf_rows *rows, const nf_scaling *scaling, nf_points *points) {
    return make_points(call->device, rows, scaling, true, points);
}

nf_status nf_measure(nf_call *call, const nf_rows *rows, const nf_scaling *scaling, nf_points *points) {
    return make_points(call->device, rows, scaling, false, points);
}
