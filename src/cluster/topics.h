/* What the stages of nf_topics share. One rank does them all, and their arrays are on the host. */
#ifndef NF_CLUSTER_TOPICS_H
#define NF_CLUSTER_TOPICS_H

#include "cluster/leiden.h"

/* The rows, and their graph. */
typedef struct nf_topic_input {
    nf_call *call;
    nf_dedup dedup;
    const int32_t *node_of; /* the host's copy of the dedup's */
    nf_level level;
    uint64_t seed;
} nf_topic_input;

/* ---- tendency.c ---- */

/* Whether `nodes`, some of the input's, are plainly neither one Gaussian nor one uniform box. */
NF_CHECKED nf_status nf_is_clustered(const nf_topic_input *input, const nf_source *nodes, bool *clustered);

/* ---- grouping.c ---- */

/* The means of `count` sets of rows. `sets` ([count][size]) may have gaps of -1. */
NF_CHECKED nf_status nf_mean_rows(nf_call *call, const nf_source *source, const int32_t *sets, int64_t size,
                                  int64_t count, nf_type type, nf_source *means);

/* Communities of the nodes, in groups that grow by merging. */
typedef struct nf_grouping {
    const nf_topic_input *input;
    int64_t communities;
    const int32_t *community_of; /* [nodes] */
    int32_t *topic_of;           /* [communities] */
    nf_level level;              /* the topics' graph */
    struct nf_topic *topics;
    int32_t *merges; /* scratch */
} nf_grouping;

static inline int64_t nf_topic_count(const nf_grouping *grouping) {
    return grouping->level.graph.nodes;
}

/* Makes each of Leiden's communities a topic, and joins the islands to others. `parents` ([nodes], or NULL)
 * are labels that no edge crosses, and each keeps a topic. */
NF_CHECKED nf_status nf_group_nodes(const nf_topic_input *input, const nf_leiden_plan *plan,
                                    const int32_t *parents, int64_t parent_count, nf_grouping *grouping);

/* The size of a random node's topic, in nodes. */
double nf_typical_size(const nf_grouping *grouping);

int32_t nf_parent_of(const nf_grouping *grouping, int64_t topic);

/* Merges the communities that Leiden finds among the topics, and then the islands. */
NF_CHECKED nf_status nf_merge_by_edges(nf_grouping *grouping, const nf_leiden_plan *plan);

/* Distances this many times apart belong to different levels of the data. */
#define NF_DISTANCE_GAP 1.5

/* Merges the nearest pairs of two or more topics, by their centres, short of a gap in the distances.
 * `lengths` gets the least and the greatest distance of those pairs. */
NF_CHECKED nf_status nf_merge_by_centres(nf_grouping *grouping, double lengths[2]);

/* ---- survey.c ---- */

enum { NF_MAX_CUTS = 96 };

/* Of the stage's progress. The layers have the rest. */
#define NF_SURVEY_SHARE 0.25

typedef struct nf_cut {
    int64_t count;
    double effective;  /* as many topics of equal size would hold as many of all pairs of nodes */
    int32_t *topic_of; /* [communities] */
    double resolution; /* 0 where topics were merged by their centres */
    double gap;        /* there, how many times as far apart the next are as the last to be merged were */
} nf_cut;

/* Nested cuts, from the finest to the coarsest. */
typedef struct nf_survey {
    const int32_t *community_of; /* [nodes] */
    int64_t count;
    int64_t stable; /* the cut that outlasts a large fall in the resolution, or `count`; later ones are by
                       centres */
    nf_cut cuts[NF_MAX_CUTS];
} nf_survey;

NF_CHECKED nf_status nf_take_survey(const nf_topic_input *input, nf_survey *survey);

/* ---- layers.c ---- */

/* Enough for the most rows. */
enum { NF_MAX_LAYERS = 24 };

typedef struct nf_layers {
    int64_t count, default_layer;
    int64_t topics[NF_MAX_LAYERS];   /* how many, in the coarsest layer first */
    int32_t *parents[NF_MAX_LAYERS]; /* [topics] 0 in the first layer */
    int32_t *labels;                 /* [nodes] in the last layer */
} nf_layers;

/* Removes the edges between topics from the input's graph. */
NF_CHECKED nf_status nf_find_layers(const nf_topic_input *input, nf_layers *layers);

#endif
