/* Pruning by rank: a warp takes a node, hashes its list in shared memory, and looks its neighbours' lists
 * up. */
#include "cuda/cuda.cuh"
#include "ops/prune.h"

/* Most look-ups miss, and a warp waits for its longest, so the table is kept this sparse. */
enum { BLOCK_WARPS = 4, SLOTS_PER_ENTRY = 8 };

/* A warp's shared memory. */
typedef struct hashed_list {
    int32_t *ids;   /* [k] */
    int32_t *keys;  /* [k] detours * NF_MAX_PRUNED_K + place */
    int32_t *slots; /* [1 << bits] places, or -1 */
    int bits;
} hashed_list;

static __host__ __device__ int list_words(int k, int bits) {
    return 2 * k + (1 << bits);
}

NF_DEVICE int first_slot(const hashed_list *list, int32_t id) {
    return (int)((uint32_t)id * 0x9e3779b1u >> (32 - list->bits));
}

NF_DEVICE int next_slot(const hashed_list *list, int slot) {
    return (slot + 1) & ((1 << list->bits) - 1);
}

/* -1 if it is not there. */
NF_DEVICE int place_of(const hashed_list *list, int32_t id) {
    for (int slot = first_slot(list, id);; slot = next_slot(list, slot)) {
        int place = list->slots[slot];
        if (place < 0 || list->ids[place] == id) return place;
    }
}

NF_DEVICE void load_list(const hashed_list *list, const int32_t *ids, int k, int lane) {
    for (int slot = lane; slot < 1 << list->bits; slot += WARP)
        list->slots[slot] = -1;
    __syncwarp();
    for (int j = lane; j < k; j += WARP) {
        int32_t id = list->ids[j] = ids[j];
        list->keys[j] = (id < 0 ? NF_MAX_PRUNED_K * NF_MAX_PRUNED_K : 0) + j;
        if (id < 0) continue;
        int slot = first_slot(list, id);
        while (atomicCAS(list->slots + slot, -1, j) != -1)
            slot = next_slot(list, slot);
    }
    __syncwarp();
}

static __global__ void __launch_bounds__(BLOCK_WARPS *WARP) prune_nodes(nf_prune_job job, int bits) {
    extern __shared__ int32_t hashed_lists[];
    int lane = threadIdx.x % WARP, k = (int)job.k;
    int64_t node = global_thread() / WARP;
    if (node >= job.nodes) return;
    int32_t *own = hashed_lists + threadIdx.x / WARP * list_words(k, bits);
    hashed_list list = {own, own + k, own + 2 * k, bits};
    load_list(&list, job.lists + node * k, k, lane);

    for (int j = 0; j + 1 < k && list.ids[j] >= 0; j++) {
        if (job.spared && __ldg(job.spared + list.ids[j])) continue;
        const int32_t *onward = job.lists + (int64_t)list.ids[j] * k;
        for (int m = lane; m < k; m += WARP) {
            int place = place_of(&list, __ldg(onward + m));
            if (place > j) atomicAdd(list.keys + place, NF_MAX_PRUNED_K);
        }
        __syncwarp();
    }

    for (int j = lane; j < k; j += WARP) {
        int key = list.keys[j], rank = 0;
        for (int m = 0; m < k; m++)
            rank += list.keys[m] < key;
        if (rank < job.degree) job.edges[node * job.degree + rank] = list.ids[j];
    }
}

nf_status nf_cuda_prune(nf_device *device, const nf_prune_job *job) {
    int bits = nf_bits_for(SLOTS_PER_ENTRY * job->k);
    size_t shared_bytes = BLOCK_WARPS * list_words((int)job->k, bits) * sizeof(int32_t); /* at most 40 KB */
    NF_LAUNCH(device, prune_nodes, nf_div_up(job->nodes, BLOCK_WARPS), BLOCK_WARPS * WARP, shared_bytes, *job,
              bits);
    return NF_OK;
}
