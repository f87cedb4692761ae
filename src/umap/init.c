/* The layout's first positions: spectral, by PCA, at random or given, with each axis scaled to [0, 10]; or
 * automatic, which is mostly the principal axes at about the size that the map will have. */
#include "umap/init.h"

#include "graph/components.h"
#include "umap/steps/init.h"

/* In units of `spread`. A map that has to grow much bursts into pieces, and one that starts too large stays
 * in pieces, as attraction fades with distance. So the axes are scaled to this scatter, but to no longer a
 * side. Twice as large a start scores better on global measures, but breaks Fashion-MNIST into 20 pieces. */
static const double SCATTER = 0.7, SIDE = 40;

/* The scatter over the radius is about 0.01 on surfaces, 0.08 on Fashion-MNIST, 0.3 on sentence embeddings
 * and 1 where the graph has nothing to do with the axes. */
static const double THIN = 0.05, UNRELATED = 0.7;

/* Two axes explain 0.94 of the variance of a mammoth's skeleton, which they lay out whole, and 0.7 to 0.8 of
 * a Swiss roll's, whose turns they lay over each other. */
static const double FLAT = 0.9;

/* Shares of the epochs. Repulsion tears a thin shape that is already in place, so there it comes later.
 * Elsewhere the long ramp would cost neighbours. */
static const double RAMP = 0.15, LONG_RAMP = 0.35;

typedef struct initialiser {
    nf_call *call;
    const nf_dedup *dedup;
    const nf_fuzzy_graph *fuzzy;
    uint64_t seed;
    int64_t count, axes;
    float *coordinates; /* [count][axes] */
    bool principal;     /* the coordinates are along the principal axes, which explain this much: */
    double explained;
    double scale; /* for all axes alike, in units of `spread`; 0 stretches each over [0, 10] */
    double ramp;
} initialiser;

static nf_status init_pca(initialiser *s) {
    if (s->principal) return NF_OK;
    s->principal = true;
    return nf_pca_init(s->call, s->dedup, s->seed, s->axes, s->coordinates, &s->explained);
}

static nf_status fall_back_to_pca(const initialiser *s, const char *reason, nf_umap_init *init) {
    *init = NF_UMAP_PCA;
    return nf_tell(s->call, NF_NOTE, "%s, so the layout starts from PCA", reason);
}

/* Puts a component's own eigenvectors where PCA has put the component. */
static nf_status align(const initialiser *s, const int32_t *component_of, int32_t component,
                       const float *inner) {
    nf_device *device = s->call->device;
    int64_t mark = nf_mark(device), width = 1 + 2 * s->axes;
    float *pairs;
    double *sums;
    NF_NEW(device, pairs, s->count * width);
    NF_NEW(device, sums, width * width);
    NF_EACH(device, pair_axes, s->count, .pairs = pairs, .outer = s->coordinates, .inner = inner,
            .axes = s->axes, .component_of = component_of, .component = component);
    NF_DO(device, gram, &(nf_gram_job){s->count, pairs, pairs, width, width, sums});
    NF_EACH(device, align_component, s->count * s->axes, .outer = s->coordinates, .inner = inner,
            .sums = sums, .axes = s->axes, .component_of = component_of, .component = component);
    nf_release(device, mark);
    return NF_OK;
}

/* Eigenvectors say nothing of how components lie to each other, so PCA places every centroid. It also lays
 * out the inside of the small ones, which bounds the time however many there are. */
static nf_status init_by_components(initialiser *s, const nf_components *components, nf_umap_init *init) {
    nf_device *device = s->call->device;
    const char *failure = "the graph falls into many small components";
    bool spectral = false;
    float *inner;
    NF_TRY(init_pca(s));
    NF_NEW(device, inner, s->count * s->axes);
    for (int i = 0; i < components->large_count; i++) {
        int32_t large = components->large[i];
        NF_TRY(nf_spectral_init(device, s->fuzzy, components->of, large, s->seed, s->axes, inner, &failure));
        if (!failure) NF_TRY(align(s, components->of, large, inner));
        spectral |= !failure;
    }
    if (!spectral) return fall_back_to_pca(s, failure, init);
    return nf_tell(s->call, NF_NOTE, "the graph has %lld separate components, which are placed by PCA",
                   (long long)components->count);
}

static nf_status init_spectral(initialiser *s, nf_umap_init *init) {
    nf_components components;
    NF_TRY(nf_find_components(s->call, s->fuzzy, nf_random(s->seed, NF_SEED_COMPONENTS), &components));
    if (components.count > 1) return init_by_components(s, &components, init);
    const char *failure;
    NF_TRY(nf_spectral_init(s->call->device, s->fuzzy, components.of, 0, s->seed, s->axes, s->coordinates,
                            &failure));
    if (!failure) return NF_OK;
    NF_TRY(fall_back_to_pca(s, failure, init));
    return init_pca(s);
}

/* The principal axes keep the distances between far parts, which eigenvectors of the graph know nothing of.
 * But only the eigenvectors unroll a thin shape that curls through more dimensions than the map has. */
static nf_status init_auto(initialiser *s, nf_umap_init *init) {
    nf_device *device = s->call->device;
    int64_t mark = nf_mark(device);
    float *smoothed;
    nf_axes_fit fit;
    NF_TRY(init_pca(s));
    NF_NEW(device, smoothed, s->count * s->axes);
    NF_TRY(nf_smooth_axes(device, s->fuzzy, s->axes, s->coordinates, smoothed, &fit));
    bool thin = fit.scatter < THIN * fit.radius, unrelated = fit.scatter >= UNRELATED * fit.radius;
    *init = (thin && s->explained < FLAT) || unrelated ? NF_UMAP_SPECTRAL : NF_UMAP_PCA;
    if (*init == NF_UMAP_PCA) {
        s->ramp = thin ? LONG_RAMP : RAMP;
        NF_COPY(device, s->coordinates, smoothed, s->count * s->axes);
        s->scale = fit.scatter > 0 ? SCATTER / fit.scatter : INFINITY;
    }
    nf_release(device, mark);
    return *init == NF_UMAP_SPECTRAL ? init_spectral(s, init) : NF_OK;
}

static nf_status compute_axes(initialiser *s, int64_t components, nf_umap_init *init, nf_rows *axes) {
    nf_device *device = s->call->device;
    s->axes = *init == NF_UMAP_RANDOM ? components : nf_min(components, NF_MAX_AXES);
    NF_NEW(device, s->coordinates, s->count * s->axes);
    *axes = nf_dense_rows(s->coordinates, NF_FLOAT32, s->count, s->axes);
    if (*init == NF_UMAP_AUTO) return init_auto(s, init);
    if (*init == NF_UMAP_SPECTRAL) return init_spectral(s, init);
    if (*init == NF_UMAP_PCA) return init_pca(s);
    NF_EACH(device, random_block, s->count * s->axes, .block = s->coordinates,
            .seed = nf_random(s->seed, NF_SEED_INIT));
    return NF_OK;
}

/* A node starts where its first row does. */
static nf_status fetch_given_axes(const initialiser *s, const nf_source *given, nf_rows *axes) {
    nf_source source = *given;
    int32_t *firsts;
    NF_TRY(nf_first_rows(s->call, s->dedup, &firsts));
    if (firsts) NF_TRY(nf_pick(s->call, given, firsts, s->count, &source));
    NF_TRY(nf_fetch(s->call, &source));
    *axes = source.rows;
    return NF_OK;
}

nf_status nf_init_layout(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                         const nf_source *given, const nf_umap_options *options, int64_t components,
                         nf_init_report *report, float *positions) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device);
    initialiser s = {
        .call = call, .dedup = dedup, .fuzzy = fuzzy, .seed = options->seed, .count = fuzzy->nodes};
    nf_umap_init init = options->init;
    nf_statistics_job statistics = {0};
    NF_TRY(given ? fetch_given_axes(&s, given, &statistics.rows)
                 : compute_axes(&s, components, &init, &statistics.rows));
    *report = (nf_init_report){init, s.ramp};

    /* These bytes make keys beyond 1e306, and a row number beyond any. */
    NF_NEW_FILLED(device, statistics.low, statistics.rows.width + 1, 0x7f);
    NF_NEW_FILLED(device, statistics.high, statistics.rows.width, 0x80);
    statistics.bad_row = statistics.low + statistics.rows.width;
    NF_DO(device, statistics, &statistics);
    NF_EACH(device, scale_init, s.count * components, .positions = positions, .components = components,
            .axes = statistics.rows, .low = statistics.low, .high = statistics.high, .orient = !given,
            .scale = s.scale * options->spread, .longest = SIDE * options->spread,
            .seed = nf_random(s.seed, NF_SEED_NOISE));
    nf_release(device, mark);
    return NF_OK;
}
