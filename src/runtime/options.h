/* Switches that force a paper's component or a back end, and the counters that the ablations read. Tests and
 * benchmarks pass them through nf_context.reserved. They are not public, and zero is the default. */
#ifndef NF_RUNTIME_OPTIONS_H
#define NF_RUNTIME_OPTIONS_H

#include <stdint.h>

typedef struct nf_internal_options {
    /* The back end */
    const char *isa;      /* CPU kernels by name; overrides the environment's NEARFIELD_ISA */
    int64_t portable;     /* the portable kernels, even on Hopper */
    int64_t tile_variant; /* this variant of the GPU's shortlist kernel, counted from 1 */
    int64_t shared_kb;    /* a GPU's multiprocessors have no more shared memory: 64 on a T4, 100 on an L4 */
    int64_t no_memory_pools; /* a GPU acts like one that lacks them */
    int64_t no_peer_access;  /* logical devices act like cards that cannot reach each other's memory */
    int64_t coarse;          /* a GPU shortlists in int8 wherever it can (1), or never (-1) */

    /* Flash-KMeans */
    int64_t direct; /* no shortlist: direct differences for every pair */
    int64_t resum;  /* every row is sorted and summed in every iteration */

    /* The neighbour graph */
    int64_t graph_rounds; /* cells whatever they cost, then at least so many rounds; -1 for none */

    /* PathWeaver */
    int64_t ghosts;   /* a shard gets this many, and they are searched; -1 enters at random rows instead */
    int64_t guidance; /* edges followed of each 32, with signs always built; -1 for none */
    int64_t random_guidance; /* those edges are chosen at random */
    int64_t no_ring;         /* each shard is searched afresh, from its own ghosts */

    /* The index */
    int64_t rows_on_host; /* reranking gathers its rows, as where the device has no room for them */
    int64_t scan_cells;   /* a batch scans cells whatever that costs (1), or never (-1) */
    int64_t scan_codes;   /* likewise, all the codes */

    /* Voltrix */
    int64_t tile_sharing; /* columns that this many rows of a window use go to tiles; -1 for no tiles */
    int64_t no_pipeline;  /* the tile kernel has one buffer, of one tile */
    int64_t one_sided;    /* its partition balances only the output (1) or only the input (2) */
    int64_t reorder;      /* a sparse matrix's rows are reordered always (1) or never (-1) */
    int64_t unsplit;      /* its long rows stay whole */

    /* Counters and other outputs, on the host. Each may be NULL. */
    int64_t *search_tally; /* [3] gains what nf_beam_search_job.tally does */
    int32_t *row_order;    /* [rows] receives a sparse matrix's order, if it is reordered */
    int64_t *peak_bytes;   /* receives the most working memory that the call held on its device */
    /* [ranks][4] receives each one's nanoseconds at work, peak bytes on its device and on the host, and bytes
     * received. */
    int64_t *group_tally;
} nf_internal_options;

#endif
