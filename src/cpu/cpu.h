/* The operations that make up the CPU's device table. */
#ifndef NF_CPU_CPU_H
#define NF_CPU_CPU_H

#include "ops/device.h"

enum { NF_CACHE_LINE = 64 };

nf_status nf_cpu_each(nf_device *device, int step, int64_t count, const void *arguments);
nf_status nf_cpu_sort(nf_device *device, uint64_t *keys, int64_t count, int first_bit, int end_bit);
nf_status nf_cpu_scan(nf_device *device, int64_t *values, int64_t count);
void nf_sort_neighbors(nf_neighbor *neighbors, int64_t count); /* on the calling thread */

nf_status nf_cpu_statistics(nf_device *device, const nf_statistics_job *job);
int64_t nf_cpu_packed_bytes(int64_t count, int64_t width);
nf_status nf_cpu_pack(nf_device *device, const nf_points *points);
int64_t nf_cpu_elkan_bytes(const nf_device *device, int64_t rows, int64_t centres, int64_t problems,
                           int64_t width);
nf_status nf_cpu_assign(nf_device *device, const nf_assign_job *job);
nf_status nf_cpu_nearest(nf_device *device, const nf_nearest_job *job);
nf_status nf_cpu_direct_search(nf_device *device, const nf_direct_job *job);
nf_status nf_cpu_distances(nf_device *device, const nf_distances_job *job);
nf_status nf_cpu_differences(nf_device *device, const struct nf_differences_job *job);
nf_status nf_cpu_centre_sums(nf_device *device, const nf_sums_job *job);

nf_status nf_cpu_spmm(nf_device *device, const struct nf_spmm_job *job);
nf_status nf_cpu_sddmm(nf_device *device, const struct nf_sddmm_job *job);
nf_status nf_cpu_gram(nf_device *device, const struct nf_gram_job *job);
nf_status nf_cpu_matmul(nf_device *device, const struct nf_matmul_job *job);
nf_status nf_cpu_tridiagonalise(nf_device *device, const struct nf_tridiagonal_job *job);
nf_status nf_cpu_reflect(nf_device *device, const struct nf_reflect_job *job);
int64_t nf_cpu_tile_stretches(nf_device *device);
nf_status nf_cpu_spmm_tiles(nf_device *device, const struct nf_tiles_job *job);
nf_status nf_cpu_layout_epoch(nf_device *device, const struct nf_layout_job *job);
nf_status nf_cpu_descent_round(nf_device *device, const struct nf_descent_job *job);
nf_status nf_cpu_spread(nf_device *device, const struct nf_spread_job *job);
nf_status nf_cpu_local_join(nf_device *device, const struct nf_join_job *job);
nf_status nf_cpu_rerank(nf_device *device, const struct nf_rerank_job *job);
nf_status nf_cpu_prune(nf_device *device, const struct nf_prune_job *job);
nf_status nf_cpu_best_moves(nf_device *device, const struct nf_moves_job *job);
nf_status nf_cpu_contract(nf_device *device, const struct nf_contract_job *job);
nf_status nf_cpu_encode(nf_device *device, const struct nf_encode_job *job);
nf_status nf_cpu_beam_search(nf_device *device, const struct nf_beam_search_job *job);
nf_status nf_cpu_code_scan(nf_device *device, const struct nf_code_scan_job *job);

#endif
