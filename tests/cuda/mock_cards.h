/* A machine with several cards, for the plug-in's own src/cuda/runtime to run on. The CPU computes for it. */
#ifndef NF_TESTS_CUDA_MOCK_CARDS_H
#define NF_TESTS_CUDA_MOCK_CARDS_H

#include "ops/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST_CARDS = 3 };

/* LOSSY cards claim to reach each other, but their direct copies do nothing. */
typedef enum mock_links { APART, LINKED, LOSSY } mock_links;

typedef struct mock_machine {
    int driver; /* 1 for this build's, -1 for an older one, and 0 for none */
    int cards;
    int capability; /* as 86 */
    int code;       /* the architecture of the kernels that load, or 0 if none do */
    bool lacks_pools, loads_hopper;
    mock_links links;
} mock_machine;

/* The plug-in forgets all that it has learnt. */
void start_machine(mock_machine machine);

/* Since then. The first has a bit for each card with a context. */
unsigned opened_cards(void);
int64_t direct_copies(void);
int64_t blocks_held(void);

/* What the plug-in finds with dlsym. */
const void *mock_symbol(const char *name);

/* A caller's array, in a pool of its own if the card has pools. It lasts as long as the machine. */
void *callers_array(int card, const void *contents, int64_t bytes);

/* Of the calling thread: NF_HOST for none. */
int current_card(void);
bool chooses_hopper(const nf_device *device);

#ifdef __cplusplus
}
#endif
#endif
