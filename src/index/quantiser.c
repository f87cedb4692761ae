/* The origin, scale and centres of the codes, and coding an index's nodes. */
#include "index/index.h"

#include "kmeans/kmeans.h"
#include "ops/steps/basic.h"

enum { NODES_PER_CENTRE = 64, SAMPLE_PER_CENTRE = 32, ORIGIN_SAMPLE = 512 };

/* Rows are coded this many values at a time, at most. */
enum { CODED_VALUES = 1 << 20, CODED_VALUES_ON_GPU = 1 << 25 };

/* The origin is the mean of the rows within this many times the median distance from a rough middle. */
static const double BULK_REACH = 4;

/* The root mean square of a centre's values, which leaves them room for 4.5 times that. */
static const double CENTRE_DEVIATION = 14;

/* `count` nodes, from each shard in proportion, dense and on the host. */
static nf_status draw_sample(nf_call *call, const nf_contents *index, int64_t count, nf_source *sample) {
    int64_t nodes = nf_index_nodes(index), passed = 0, drawn = 0;
    char *rows;
    *sample = (nf_source){"data", nf_dense_rows(NULL, index->type, count, index->width), call->host};
    NF_NEW(call->host, rows, count * sample->rows.pitch);
    sample->rows.data = rows;
    for (int64_t s = 0; s < index->shard_count; s++) {
        const nf_shard *shard = &index->shards[s];
        nf_source all, picked;
        passed += shard->nodes;
        int64_t draws = passed * count / nodes - drawn;
        if (!draws) continue;
        NF_TRY(nf_rows_of(call, index, shard, 0, shard->nodes, &all));
        NF_TRY(nf_sample(call, &all, draws, nf_random(index->seed, (uint64_t)s), &picked));
        NF_TRY(nf_move_rows(call, call->host, rows + drawn * sample->rows.pitch, &picked));
        drawn += draws;
    }
    return NF_OK;
}

/* ---- The origin and the scale ---- */

static double distance_between(const double *row, const double *middle, int64_t width) {
    double squares = 0;
    for (int64_t j = 0; j < width; j++)
        squares += (row[j] - middle[j]) * (row[j] - middle[j]);
    return sqrt(squares);
}

/* Under dot the origin stays zero. The scale brings the median distance from it near to 1. */
static nf_status fit_origin(nf_call *call, nf_contents *index, double *origin) {
    nf_device *host = call->host;
    int64_t width = index->width, count = nf_min(nf_index_nodes(index), ORIGIN_SAMPLE), kept = 0;
    nf_source sample;
    double *values, *middle, *distances;
    uint64_t *keys;
    NF_TRY(draw_sample(call, index, count, &sample));
    NF_NEW(host, values, count * width);
    NF_NEW_FILLED(host, middle, 3 * width, 0);
    NF_NEW(host, distances, count);
    NF_NEW(host, keys, count);
    NF_EACH(host, convert, count * width, .to = values, .type = NF_FLOAT64, .from = sample.rows);
    for (double *row = values; nf_normalises(index->metric) && row < values + count * width; row += width) {
        double length = distance_between(row, origin, width);
        for (int64_t j = 0; length > 0 && j < width; j++)
            row[j] /= length;
    }
    if (!nf_is_product(index->metric))
        NF_EACH(host, column_bulk, width, middle, middle + width, middle + 2 * width,
                nf_dense_rows(values, NF_FLOAT64, count, width));
    for (int64_t i = 0; i < count; i++)
        keys[i] = (uint64_t)nf_double_key(distances[i] = distance_between(values + i * width, middle, width));
    NF_DO(host, sort, keys, count, 0, 64);
    double usual = nf_key_double((int64_t)keys[count / 2]);
    if (usual > 0x1p-500 && usual < 0x1p500) index->quantiser.scale = ldexp(1, -ilogb(usual));
    if (nf_is_product(index->metric)) return NF_OK;

    for (int64_t i = 0; i < count; i++) {
        kept += distances[i] <= BULK_REACH * usual;
        for (int64_t j = 0; distances[i] <= BULK_REACH * usual && j < width; j++)
            origin[j] += values[i * width + j] - middle[j];
    }
    for (int64_t j = 0; j < width; j++)
        origin[j] = middle[j] + origin[j] / (double)kept;
    return NF_OK;
}

/* ---- Coding ---- */

nf_status nf_encoder_on(nf_device *device, const nf_contents *index, bool for_queries, nf_encode_job *job) {
    const nf_quantiser *quantiser = &index->quantiser;
    bool products = nf_is_product(index->metric);
    /* Under dot, a query's length changes no ranking, and is divided out. */
    *job = (nf_encode_job){.scale = products && for_queries ? 1 : quantiser->scale,
                           .seed = index->seed,
                           .book = quantiser->book,
                           .for_products = products};
    NF_TRY(nf_array_on(device, quantiser->origin, (void *)&job->origin));
    return nf_array_on(device, quantiser->centres, (void *)&job->book.centres);
}

/* Rows that are being coded into an array, as records or as queries. */
typedef struct coding {
    nf_call *call;
    const nf_contents *index;
    nf_array **array;
    int64_t first;
    bool as_records;
} coding;

static int64_t coding_bytes(const nf_codebook *book) {
    return book->dims + 4 * book->centre_count + nf_record_bytes(book) + 32;
}

static nf_status code_part(const coding *self, const nf_rows *rows, int64_t first) {
    nf_device *device = self->call->device;
    int64_t count = rows->count;
    nf_encode_job job;
    NF_TRY(nf_encoder_on(device, self->index, false, &job));
    job.rows = *rows;
    job.queries.count = count;
    NF_NEW(device, job.queries.codes, count * job.book.dims);
    NF_NEW(device, job.queries.fits, count);
    NF_NEW(device, job.queries.products, count * job.book.centre_count);
    if (nf_normalises(self->index->metric)) NF_NEW(device, job.inverse_norms, count);
    if (self->as_records) NF_NEW(device, job.records, count * nf_record_bytes(&job.book));
    NF_DO(device, encode, &job);
    nf_source coded = {"the index",
                       self->as_records
                           ? nf_dense_rows(job.records, NF_UINT8, count, nf_record_bytes(&job.book))
                           : nf_dense_rows(job.queries.codes, NF_INT8, count, job.book.dims),
                       device};
    return nf_append(self->call, self->index->store, self->array, first, &coded);
}

static nf_status code_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const coding *self = argument;
    nf_device *device = self->call->device;
    int64_t step =
        (device->number == NF_HOST ? CODED_VALUES : CODED_VALUES_ON_GPU) / self->index->quantiser.book.dims;
    for (int64_t done = 0, mark = nf_mark(device); done < chunk->count; done += step) {
        nf_rows part = nf_slice(chunk, done, nf_min(step, chunk->count - done));
        NF_TRY(code_part(self, &part, self->first + first + done));
        nf_release(device, mark);
        NF_TRY(nf_poll(self->call));
    }
    return NF_OK;
}

/* An empty array for so many items, on the device if it takes at most `share` of what is spare there. */
static nf_status reserve(nf_call *call, nf_storage *store, int64_t item_bytes, int64_t count, double share,
                         nf_array **array) {
    nf_extent extent = nf_roomy(item_bytes, count);
    bool fits = (double)(extent.capacity * item_bytes) <= share * (double)nf_spare(call->device);
    void *unused;
    extent.count = 0;
    return nf_new_array(fits ? call->device : call->host, store, extent, array, (void *)&unused);
}

nf_status nf_encode_nodes(nf_call *call, const nf_contents *index, nf_shard *shard, int64_t first,
                          int64_t end) {
    nf_source rows;
    if (first == end) return NF_OK;
    NF_TRY(nf_rows_of(call, index, shard, first, end - first, &rows));
    return nf_stream(call, &rows, coding_bytes(&index->quantiser.book), code_chunk,
                     &(coding){call, index, &shard->records, first, true});
}

nf_status nf_copy_ghost_records(nf_call *call, const nf_contents *index, nf_shard *shard) {
    nf_device *home = nf_home_beside(call, shard->records, 0);
    int64_t bytes = nf_record_bytes(&index->quantiser.book);
    nf_rows picked = nf_dense_rows(NULL, NF_UINT8, shard->ghosts, bytes);
    uint8_t *records;
    NF_TRY(nf_array_on(home, shard->records, (void *)&picked.data));
    NF_TRY(nf_array_on(home, shard->ghost_nodes, (void *)&picked.picks));
    NF_TRY(nf_new_array(home, index->store, (nf_extent){bytes, picked.count, picked.count},
                        &shard->ghost_records, (void *)&records));
    NF_TRY(nf_gather_rows(home, records, &picked));
    return nf_choose_portals(call, index, shard);
}

/* A cell's portals are its first ghosts, or for lack of them any. */
nf_status nf_choose_portals(nf_call *call, const nf_contents *index, nf_shard *shard) {
    const nf_codebook *book = &index->quantiser.book;
    int64_t count = book->centre_count * NF_PORTALS, filled[NF_MAX_CENTRES] = {0};
    const uint8_t *records;
    int32_t *portals;
    shard->portals = NULL;
    if (shard->ghosts <= NF_GHOST_ENTRIES) return NF_OK;
    NF_TRY(nf_array_on(call->host, shard->ghost_records, (void *)&records));
    NF_TRY(nf_new_array(call->host, index->store, (nf_extent){sizeof *portals, count, count}, &shard->portals,
                        (void *)&portals));
    for (int64_t i = 0; i < count; i++)
        portals[i] = (int32_t)(i % shard->ghosts);
    for (int32_t ghost = 0; ghost < shard->ghosts; ghost++) {
        int64_t cell = nf_terms_at(book, records, ghost)->centre;
        if (filled[cell] < NF_PORTALS)
            portals[cell * NF_PORTALS + filled[cell]++] = ghost;
        else if (ghost < shard->islands)
            shard->portals = NULL;
    }
    return NF_OK;
}

nf_status nf_encode_index(nf_call *call, nf_contents *index, int64_t bits) {
    index->quantiser.book.bits = bits;
    for (nf_shard *shard = index->shards; shard < index->shards + index->shard_count; shard++) {
        NF_TRY(reserve(call, index->store, nf_record_bytes(&index->quantiser.book), shard->nodes, 0.75,
                       &shard->records));
        NF_TRY(nf_encode_nodes(call, index, shard, 0, shard->nodes));
        NF_TRY(nf_copy_ghost_records(call, index, shard));
    }
    return NF_OK;
}

/* ---- The centres ---- */

static nf_status new_centres(nf_call *call, nf_contents *index, int64_t count, uint8_t **centres) {
    nf_quantiser *quantiser = &index->quantiser;
    quantiser->book.centre_count = count;
    NF_TRY(nf_new_array(call->host, index->store, (nf_extent){quantiser->book.dims, count, count},
                        &quantiser->centres, (void *)centres));
    memset(*centres, NF_CENTRE_ZERO, (size_t)(count * quantiser->book.dims));
    return NF_OK;
}

/* Codes a sample of the nodes as queries, which is to say their directions from the origin. */
static nf_status code_sample(nf_call *call, const nf_contents *index, int64_t count, nf_array **codes) {
    int64_t nodes = nf_index_nodes(index), passed = 0;
    coding job = {call, index, codes, 0, false};
    NF_TRY(reserve(call, index->store, index->quantiser.book.dims, count, 0.125, codes));
    for (int64_t s = 0; s < index->shard_count; s++) {
        const nf_shard *shard = &index->shards[s];
        nf_source all, picked;
        passed += shard->nodes;
        int64_t draws = passed * count / nodes - job.first;
        if (!draws) continue;
        NF_TRY(nf_rows_of(call, index, shard, 0, shard->nodes, &all));
        NF_TRY(nf_sample(call, &all, draws, nf_random(~index->seed, (uint64_t)s), &picked));
        NF_TRY(nf_stream(call, &picked, coding_bytes(&index->quantiser.book), code_chunk, &job));
        job.first += draws;
    }
    return NF_OK;
}

/* By spherical k-means. */
static nf_status fit_centres(nf_call *call, nf_contents *index, int64_t count) {
    int64_t dims = index->quantiser.book.dims, sampled = count * SAMPLE_PER_CENTRE;
    nf_bounding_box box;
    nf_dataset set = {{"data", nf_dense_rows(NULL, NF_INT8, sampled, dims), NULL}, &box, .problems = 1};
    nf_centres fitted;
    nf_array *codes;
    float *values;
    uint8_t *centres;
    NF_TRY(code_sample(call, index, sampled, &codes));
    set.source.home = nf_home_beside(call, codes, 0);
    NF_TRY(nf_array_on(set.source.home, codes, (void *)&set.source.rows.data));
    NF_TRY(nf_gather_statistics(call, &set.source, NULL, &box));
    NF_TRY(nf_choose_scaling(call, &box, NF_COSINE, &set.scaling));
    NF_TRY(nf_new_centres(call, &set, count, NF_FLOAT32, &fitted));
    NF_TRY(nf_fit_balanced(call, &set, SAMPLE_PER_CENTRE, index->seed, &fitted));
    NF_BRING(call, call->device, call->host, fitted.points.rows.data, count * dims, &values);
    NF_TRY(nf_drop_array(call, &codes));
    NF_TRY(new_centres(call, index, count, &centres));
    for (int64_t c = 0; c < count; c++, values += dims) {
        double squares = 0;
        for (int64_t j = 0; j < dims; j++)
            squares += (double)values[j] * values[j];
        double gain = squares > 0 ? CENTRE_DEVIATION * sqrt((double)dims / squares) : 0;
        for (int64_t j = 0; j < dims; j++)
            centres[c * dims + j] =
                (uint8_t)nf_clamp(NF_CENTRE_ZERO + llrint(values[j] * gain), 1, 2 * NF_CENTRE_ZERO - 1);
    }
    return NF_OK;
}

nf_status nf_fit_quantiser(nf_call *call, nf_contents *index) {
    nf_quantiser *quantiser = &index->quantiser;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), nodes = nf_index_nodes(index);
    int64_t count = nf_min(nodes / NODES_PER_CENTRE, NF_MAX_CENTRES);
    double *origin;
    uint8_t *none;
    *quantiser = (nf_quantiser){{nf_round_up(index->width, NF_ROTATION_BLOCK), .bits = 8}, .scale = 1};
    NF_TRY(nf_new_array(call->host, index->store, (nf_extent){index->width * (int64_t)sizeof *origin, 1, 1},
                        &quantiser->origin, (void *)&origin));
    memset(origin, 0, (size_t)index->width * sizeof *origin);
    if (nodes) NF_TRY(fit_origin(call, index, origin));
    NF_TRY(new_centres(call, index, 1, &none));
    if (count > 1) NF_TRY(fit_centres(call, index, count));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
