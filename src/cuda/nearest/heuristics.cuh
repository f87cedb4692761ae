/* The measured rules by which `assign` and `nearest` pick a kernel, sample their candidates and cut their
 * launches. None of them changes a result. */
#ifndef NF_CUDA_NEAREST_HEURISTICS_CUH
#define NF_CUDA_NEAREST_HEURISTICS_CUH

#include "cuda/nearest/shortlist.cuh"

/* ---- The tile rule ---- */

static inline bool can_run(const nf_gpu *gpu, nf_variant variant, int slices) {
    return variant == NF_PORTABLE || nf_hopper_can_run(gpu, variant, slices);
}

/* Each variant keeps more on chip than the next, so the first that shared memory can hold is the best. */
static inline nf_variant tile_rule(const nf_gpu *gpu, int slices) {
    int variant = NF_UNROLLED;
    while (!can_run(gpu, (nf_variant)variant, slices))
        variant++;
    return (nf_variant)variant;
}

/* ---- The passes of `nearest` ---- */

typedef struct search_shape {
    int64_t k, width;
    int64_t bucket_size; /* the mean */
    int64_t probes;      /* per query, at most */
} search_shape;

/* Handling one hit costs about as much as this many multiply-adds on the tensor cores. */
static const double HIT_PRODUCTS = 20000;

/* Sampling every s-th candidate costs 1/s of a pass and brings about s k hits. Odd strides miss fewer
 * patterns. */
static inline int choose_stride(const search_shape *shape) {
    double products = (double)shape->bucket_size * code_pitch(shape->width);
    double repeats = (double)shape->probes, k = (double)shape->k;
    double stride =
        fmin(sqrt(products / (HIT_PRODUCTS * k * repeats * repeats)), fmax(200 / (k * repeats), 3));
    return ((int)fmin(fmin(stride, 13), (double)shape->bucket_size / (8 * k))) | 1;
}

/* A close reach brings as many hits as a sample of this stride would, for all but a few queries. */
enum { CLOSE_HITS = 3 };

/* Twice the hits expected, of which many are met again in a query's other buckets. */
static inline int64_t first_capacity(const search_shape *shape, int stride) {
    double repeats = 1 + 0.4 * (double)nf_min(shape->probes - 1, 8);
    return nf_round_up((int64_t)(2.3 * (double)(shape->k + 4) * stride * repeats), WARP);
}

/* Where the room for a query's hits in its cells is greater than this, all the queries' would dwarf the rows
 * and the lists. They then take turns in as much memory as half of this for each. */
enum { MOST_HITS_AT_ONCE = 1024 };

/* Enough for 2.5 k maxima. */
static inline int64_t least_pieces(int64_t k) {
    return nf_min(nf_div_up(5 * k / 2, MAXIMA_CLASSES), UINT16_MAX);
}

/* Cuts the candidates so that few queries still fill the GPU, and so that the blocks running at once share
 * few enough queries for L2 to hold those that do not stay in shared memory. */
static inline int choose_pieces(const nf_device *device, const search_shape *shape, int64_t queries,
                                int stride, int64_t least) {
    const nf_gpu *gpu = nf_gpu_of(device);
    int64_t tiles = nf_div_up(queries, ITEM_QUERIES);
    int64_t tile_bytes = ITEM_QUERIES * code_pitch(shape->width) * (int64_t)sizeof(__half);
    int64_t pieces = nf_max(nf_div_up(4 * gpu->multiprocessors, tiles),
                            gpu->multiprocessors * tile_bytes * 6 / gpu->l2_bytes);
    return (int)nf_clamp(nf_min(pieces, shape->bucket_size / stride / 1024), least, UINT16_MAX);
}

/* A self-join needs buckets of several tiles to gain from scoring half the pairs. */
static inline bool triangular_pays(const search_shape *shape) {
    return shape->bucket_size >= 3 * ITEM_QUERIES;
}

/* A piece of its candidates then fills about this share of L2. */
enum { L2_SHARE = 8 };

static inline int choose_triangular_pieces(const nf_device *device, int64_t slots, int64_t buckets,
                                           int pitch) {
    int64_t bytes = slots * pitch * (int64_t)sizeof(__half);
    int64_t pieces = nf_div_up(bytes / buckets * L2_SHARE, nf_gpu_of(device)->l2_bytes);
    pieces = nf_max(pieces, nf_min(slots / buckets / 2048, 16)); /* enough items to even out their lengths */
    return (int)nf_clamp(pieces, 1, UINT16_MAX);
}

/* Cuts the candidates only as far as it takes for few queries to fill the GPU. */
static inline int pieces_to_fill(const nf_device *device, int64_t queries, int64_t candidates) {
    int64_t pieces = 4 * nf_gpu_of(device)->multiprocessors / nf_div_up(queries, ITEM_QUERIES);
    return (int)nf_clamp(nf_min(pieces, candidates / 256), 1, UINT16_MAX);
}

/* About as many queries, and no more, whose items then make whole waves. There must be a tile of them. */
static inline int64_t in_whole_waves(const nf_device *device, int64_t queries) {
    int64_t wave = nf_gpu_of(device)->multiprocessors, tiles = queries / ITEM_QUERIES;
    return ITEM_QUERIES * (tiles >= wave ? tiles / wave * wave : 4 * wave / nf_div_up(4 * wave, tiles));
}

/* ---- int8 in `nearest` ---- */

/* Narrower rows spend more time on their scores than on their products. */
enum { NARROWEST_COARSE = 192 };

/* A pilot of this many queries shows whether int8 lets too many candidates through, as it does where one in
 * so many of them overflows. Each has more room than it would in fp16. */
enum { PILOT_QUERIES = 1024, PILOT_RUNS = 4, QUERIES_PER_OVERFLOW = 16, COARSE_ROOM = 3 };

/* The products must be most of the time, and repay both the codes and the pilot. */
static inline bool coarse_may_pay(const search_shape *shape, int64_t queries, bool close) {
    double products = (double)shape->bucket_size * (double)shape->width;
    return shape->width >= NARROWEST_COARSE && queries >= 16 * PILOT_QUERIES &&
           products >= HIT_PRODUCTS * (close ? 50 : 250) * (double)shape->k;
}

/* ---- `assign` from the last call's labels ---- */

/* Costs are in fp16 products of a row and a centre. This is a rival's direct distance. */
enum { RIVAL_PAIRS = 400 };

/* A smaller share of a row's cost is not worth trying for. */
static const double LEAST_SAVING = 0.15;

/* A row with too many rivals is packed again, and then searches every centre in fp16. */
enum { PACKING_PAIRS = 800 };

/* A call must be long beside the two times that it then waits for the GPU. */
static inline bool history_may_pay(int64_t rows, int64_t centres, int64_t width) {
    return centres > 1024 && width >= NARROWEST_COARSE && (double)rows * (double)(centres * width) >= 0x1p37;
}

/* For a row, before its rivals. It is read again if its centre has moved, and always keeps its bounds. */
static inline double saving_of_reassigning(const nf_rows *rows, int64_t centres, int64_t searched,
                                           int64_t moved) {
    double own_centre = 150.0 * (double)nf_type_size(rows->type) * (double)moved / (double)centres;
    return (double)centres - 0.54 * (double)searched - own_centre - 50000 / (double)rows->width;
}

/* One wave of tiles. */
static inline int64_t pilot_rows(const nf_device *device) {
    return nf_gpu_of(device)->multiprocessors * ITEM_QUERIES;
}

/* ---- Launches short enough to be cancelled between ---- */

/* About 0.1 s on an H100. */
static const double PRODUCTS_PER_MULTIPROCESSOR = 0x1p38;

/* For items of this many candidates. */
static inline int64_t items_per_launch(const nf_device *device, int64_t candidates, int pitch) {
    double products =
        (double)ITEM_QUERIES * (double)nf_round_up(candidates + 1, 256) * (double)nf_max(pitch, 128);
    return nf_gpu_of(device)->multiprocessors * (int64_t)ceil(PRODUCTS_PER_MULTIPROCESSOR / products);
}

/* About 0.1 s of local joins on an H100. */
static inline int64_t sets_per_launch(int pitch) {
    return (INT64_C(1) << 31) / nf_max(pitch, 128);
}

/* About 0.1 s of brute force on an H100. */
static const double BRUTE_FORCE_VALUES = 0x1p37;

static inline int64_t queries_per_brute_force(const nf_device *device, const search_shape *shape) {
    double values =
        (double)(shape->bucket_size + 1) * (double)shape->probes * (double)nf_max(shape->width, 128);
    return nf_max((int64_t)(BRUTE_FORCE_VALUES / values), 8 * nf_gpu_of(device)->multiprocessors);
}

#endif
