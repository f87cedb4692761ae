/* The two ways of `assign`: afresh from fp16 codes, and from what the last call found. */
#ifndef NF_CUDA_NEAREST_ASSIGN_CUH
#define NF_CUDA_NEAREST_ASSIGN_CUH

#include "cuda/nearest/shortlist.cuh"

typedef struct nf_choice {
    double distance;
    int32_t centre;
} nf_choice;

NF_DEVICE bool is_nearer(nf_choice a, nf_choice b) {
    return a.distance < b.distance || (a.distance == b.distance && a.centre < b.centre);
}

NF_CHECKED nf_status nf_assign_afresh(nf_device *device, const nf_assign_job *job);

#endif
