/* What each metric is. Other files ask these functions and name no metric, unless they mean one in
 * particular, or dispatch to code for each by an exhaustive switch.
 *
 * A distance is made from one sum over two rows x and y, of n columns. The *native* metrics are those of the
 * tuned kernels, and all that scalings, points and codes know:
 *   euclidean    sqrt(sum (x - y)^2)
 *   cosine       sum (x/|x| - y/|y|)^2 / 2, or 1 if either row is zero
 *   dot          -sum x y
 *
 * The others reach the kernels only through a proxy (neighbors/space.h):
 *   manhattan    sum |x - y|
 *   correlation  cosine of x - mean x and y - mean y
 *   hellinger    sqrt(sum (sqrt(x / sum x) - sqrt(y / sum y))^2 / 2)
 *   hamming      count(x != y) / n
 *   jaccard      count(just one of x and y is 0) / count(either is not 0)
 *   precomputed  row x holds its distances
 *
 * A row is *blank* if it is zero, or under correlation constant. Under correlation, hellinger and jaccard, it
 * is at 0 from a blank row and at 1 from any other.
 */
#ifndef NF_DATA_METRIC_H
#define NF_DATA_METRIC_H

#include "nearfield.h"
#include "runtime/scalar.h"

/* Each metric, with its name in Python and in saved files. */
#define NF_NATIVE_METRICS(X) X(NF_EUCLIDEAN, "euclidean") X(NF_COSINE, "cosine") X(NF_DOT, "dot")
#define NF_OTHER_METRICS(X)                                                                                  \
    X(NF_MANHATTAN, "manhattan")                                                                             \
    X(NF_CORRELATION, "correlation")                                                                         \
    X(NF_HELLINGER, "hellinger")                                                                             \
    X(NF_HAMMING, "hamming")                                                                                 \
    X(NF_JACCARD, "jaccard")                                                                                 \
    X(NF_PRECOMPUTED, "precomputed")
#define NF_METRICS(X) NF_NATIVE_METRICS(X) NF_OTHER_METRICS(X)
#define NF_METRIC_CASE(metric, name) case metric:

/* The other cases of a switch in code that only native metrics reach. */
#define NF_ONLY_NATIVE NF_OTHER_METRICS(NF_METRIC_CASE) break

NF_SCALAR bool nf_is_metric(int64_t number) {
    if (number < 0 || number > INT8_MAX) return false;
    switch ((nf_metric)number) { NF_METRICS(NF_METRIC_CASE) return true; }
    return false;
}

NF_SCALAR bool nf_is_native(int64_t number) {
    if (!nf_is_metric(number)) return false;
    switch ((nf_metric)number) {
        NF_NATIVE_METRICS(NF_METRIC_CASE) return true;
        NF_ONLY_NATIVE;
    }
    return false;
}

/* ---- Native metrics ---- */

/* Each trait is a switch of its own, which compiles to one comparison. Given a struct of traits, nvcc keeps
 * the branches, which costs the reranking kernel eight registers. */

/* Whether rows are scaled to unit length first, by their inverse norms. */
NF_SCALAR bool nf_normalises(nf_metric metric) {
    switch (metric) {
    case NF_COSINE: return true;
    case NF_EUCLIDEAN:
    case NF_DOT: NF_ONLY_NATIVE;
    }
    return false;
}

/* Whether the sum is of products, and not of squared differences. */
NF_SCALAR bool nf_is_product(nf_metric metric) {
    switch (metric) {
    case NF_DOT: return true;
    case NF_EUCLIDEAN:
    case NF_COSINE: NF_ONLY_NATIVE;
    }
    return false;
}

/* Whether moving every row by one vector changes no distance. */
NF_SCALAR bool nf_is_shift_invariant(nf_metric metric) {
    return !nf_normalises(metric) && !nf_is_product(metric);
}

NF_SCALAR double nf_distance_of_sum(nf_metric metric, double sum) {
    switch (metric) {
        NF_ONLY_NATIVE;
    case NF_EUCLIDEAN: return sqrt(sum);
    case NF_COSINE: return sum / 2;
    case NF_DOT: return 0 - sum; /* never -0 */
    }
    return NAN;
}

/* The length of the difference of two rows at this distance, once normalised. A product is unchanged. */
NF_SCALAR double nf_length_of_distance(nf_metric metric, double distance) {
    switch (metric) {
        NF_ONLY_NATIVE;
    case NF_EUCLIDEAN:
    case NF_DOT: return distance;
    case NF_COSINE: return sqrt(2 * distance);
    }
    return NAN;
}

/* ---- All metrics ---- */

/* The native metric of a dense proxy. */
NF_SCALAR nf_metric nf_proxy_metric(nf_metric metric) {
    switch (metric) {
    case NF_COSINE:
    case NF_CORRELATION:
    case NF_JACCARD: return NF_COSINE;
    case NF_DOT: return NF_DOT;
    case NF_EUCLIDEAN:
    case NF_MANHATTAN:
    case NF_HELLINGER:
    case NF_HAMMING:
    case NF_PRECOMPUTED: break;
    }
    return NF_EUCLIDEAN;
}

/* What the sum adds up, once the rows are centred and scaled as the metric says. */
typedef enum nf_terms { NF_SQUARES, NF_PRODUCTS, NF_MAGNITUDES, NF_MISMATCHES } nf_terms;

NF_SCALAR nf_terms nf_terms_of(nf_metric metric) {
    switch (metric) {
    case NF_DOT: return NF_PRODUCTS;
    case NF_MANHATTAN: return NF_MAGNITUDES;
    case NF_HAMMING:
    case NF_JACCARD: return NF_MISMATCHES;
    case NF_EUCLIDEAN:
    case NF_COSINE:
    case NF_CORRELATION:
    case NF_HELLINGER:
    case NF_PRECOMPUTED: break;
    }
    return NF_SQUARES;
}

NF_SCALAR double nf_term(nf_terms terms, double x, double y) {
    switch (terms) {
    case NF_SQUARES: return nf_times(x - y, x - y);
    case NF_PRODUCTS: return nf_times(x, y);
    case NF_MAGNITUDES: return fabs(x - y);
    case NF_MISMATCHES: break;
    }
    return x != y;
}

/* `occupied` counts the columns in which either row is not zero. Only jaccard reads it. */
NF_SCALAR double nf_distance_of_terms(nf_metric metric, double sum, int64_t width, double occupied) {
    switch (metric) {
    case NF_EUCLIDEAN:
    case NF_COSINE:
    case NF_DOT: return nf_distance_of_sum(metric, sum);
    case NF_CORRELATION: return sum / 2;
    case NF_HELLINGER: return sqrt(sum / 2);
    case NF_HAMMING: return sum / (double)width;
    case NF_JACCARD: return occupied > 0 ? sum / occupied : 0;
    case NF_MANHATTAN:
    case NF_PRECOMPUTED: break;
    }
    return sum;
}

/* Its inverse, for any metric but jaccard. */
NF_SCALAR double nf_terms_of_distance(nf_metric metric, double distance, int64_t width) {
    switch (metric) {
    case NF_EUCLIDEAN: return distance * distance;
    case NF_COSINE:
    case NF_CORRELATION: return 2 * distance;
    case NF_DOT: return -distance;
    case NF_HELLINGER: return 2 * distance * distance;
    case NF_HAMMING: return distance * (double)width;
    case NF_MANHATTAN:
    case NF_JACCARD:
    case NF_PRECOMPUTED: break;
    }
    return distance;
}

#endif
