/* The device table, which is all that algorithms know of the hardware.
 *
 * Operations on a device run in the order given, and may return before they have run. An operation takes its
 * scratch from the device's arena, fits it to what is spare, and gives it back. */
#ifndef NF_OPS_DEVICE_H
#define NF_OPS_DEVICE_H

#include "ops/jobs.h"
#include "runtime/arena.h"
#include "runtime/threads.h"

#ifdef __cplusplus
extern "C" {
#endif

struct nf_differences_job;
struct nf_spmm_job;
struct nf_tiles_job;
struct nf_sddmm_job;
struct nf_gram_job;
struct nf_matmul_job;
struct nf_tridiagonal_job;
struct nf_reflect_job;
struct nf_layout_job;
struct nf_encode_job;
struct nf_beam_search_job;
struct nf_code_scan_job;
struct nf_rerank_job;
struct nf_prune_job;
struct nf_descent_job;
struct nf_join_job;
struct nf_spread_job;
struct nf_moves_job;
struct nf_contract_job;

/* An upload runs beside the computation, into one of this many buffers that take turns. */
enum { NF_UPLOAD_SLOTS = 2 };

typedef struct nf_device_table {
    const char *version; /* NF_VERSION and NF_SHARED_BYTES, checked when the plug-in loads */
    size_t size;

    /* `open` sets the device's `state`, and a GPU's `limit` to the memory that is free. */
    nf_status (*open)(nf_device *device);
    void (*close)(nf_device *device);
    nf_status (*describe)(nf_device *device, nf_device_info *info);
    /* What a GPU could allocate now, of which a brief call's `limit` is only a safe part. NULL on the host.
     */
    nf_status (*free_bytes)(nf_device *device, int64_t *bytes);

    /* Memory is aligned to 64 bytes. `allocate` returns NULL when there is none. */
    void *(*allocate)(nf_device *device, int64_t bytes);
    void (*release)(nf_device *device, void *memory);
    nf_status (*fill)(nf_device *device, void *memory, int byte, int64_t bytes);

    /* Copies rows to, from or within the device; `from` has no picks. A host source may be reused at once,
     * and a host destination is complete on return. */
    nf_status (*copy)(nf_device *device, void *to, int64_t to_pitch, const nf_rows *from);
    /* Gathers host rows into dense device memory, beside the operations given since `vacate` of that slot.
     * It may return before it has read them or their picks, but `arrive`, which must follow, does not.
     * Operations given after that see the rows. A device that reads host memory itself has none of the
     * three. */
    nf_status (*vacate)(nf_device *device, int slot);
    nf_status (*upload)(nf_device *device, int slot, void *to, const nf_rows *from);
    nf_status (*arrive)(nf_device *device, int slot);
    nf_status (*wait)(nf_device *device);

    /* Runs a step (steps.h) for every i in [0, count), in any order. */
    nf_status (*each)(nf_device *device, int step, int64_t count, const void *arguments);
    /* Stable, ascending by bits [first_bit, end_bit); the other bits carry a payload. */
    nf_status (*sort)(nf_device *device, uint64_t *keys, int64_t count, int first_bit, int end_bit);
    /* Exclusive prefix sums in place. The total goes to values[count]. */
    nf_status (*scan)(nf_device *device, int64_t *values, int64_t count);

    nf_status (*statistics)(nf_device *device, const nf_statistics_job *job);
    int64_t (*packed_bytes)(int64_t count, int64_t width);
    /* Fills `inverse_norms` and `packed`, each unless it is NULL. */
    nf_status (*pack)(nf_device *device, const nf_points *points);
    nf_status (*assign)(nf_device *device, const nf_assign_job *job);
    nf_status (*nearest)(nf_device *device, const nf_nearest_job *job);
    /* NULL where packing pays even for one query. Takes (threads + queries) * (width + queries * k) words. */
    nf_status (*direct_search)(nf_device *device, const nf_direct_job *job);
    nf_status (*distances)(nf_device *device, const nf_distances_job *job);
    nf_status (*differences)(nf_device *device, const struct nf_differences_job *job);
    nf_status (*centre_sums)(nf_device *device, const nf_sums_job *job);

    nf_status (*spmm)(nf_device *device, const struct nf_spmm_job *job);
    nf_status (*gram)(nf_device *device, const struct nf_gram_job *job);
    nf_status (*matmul)(nf_device *device, const struct nf_matmul_job *job);
    nf_status (*tridiagonalise)(nf_device *device, const struct nf_tridiagonal_job *job);
    nf_status (*reflect)(nf_device *device, const struct nf_reflect_job *job);
    nf_status (*layout_epoch)(nf_device *device, const struct nf_layout_job *job);

    /* The size of an nf_assign_job's Elkan bounds, or 0 if they would not pay. NULL where the back end keeps
     * none. */
    int64_t (*elkan_bytes)(const nf_device *device, int64_t rows, int64_t centres, int64_t problems,
                           int64_t width);

    nf_status (*descent_round)(nf_device *device, const struct nf_descent_job *job);
    nf_status (*spread)(nf_device *device, const struct nf_spread_job *job);
    nf_status (*local_join)(nf_device *device, const struct nf_join_job *job);
    nf_status (*encode)(nf_device *device, const struct nf_encode_job *job);
    nf_status (*beam_search)(nf_device *device, const struct nf_beam_search_job *job);
    nf_status (*code_scan)(nf_device *device, const struct nf_code_scan_job *job);
    nf_status (*rerank)(nf_device *device, const struct nf_rerank_job *job);
    nf_status (*prune)(nf_device *device, const struct nf_prune_job *job);

    nf_status (*best_moves)(nf_device *device, const struct nf_moves_job *job);
    nf_status (*contract)(nf_device *device, const struct nf_contract_job *job);

    /* How many stretches `spmm_tiles` wants, or 0 if the device cannot run it. */
    int64_t (*tile_stretches)(nf_device *device);
    nf_status (*spmm_tiles)(nf_device *device, const struct nf_tiles_job *job);
    nf_status (*sddmm)(nf_device *device, const struct nf_sddmm_job *job);
    /* Waits for every stream of the card, whoever gave it work. */
    nf_status (*drain)(nf_device *device);
    /* Enables peer access: lets the device `number` copy from this one's arena, or returns false if it
     * cannot. NULL where all can. */
    bool (*admit)(nf_device *device, int32_t number);
} nf_device_table;

#define NF_SHARED_BYTES (sizeof(nf_device_table) + sizeof(nf_call))

/* Calls an operation of the table. */
#define NF_DO(device, operation, ...) NF_TRY((device)->table->operation(device, __VA_ARGS__))

/* NF_NEW, with every byte set to `byte`. */
#define NF_NEW_FILLED(device, pointer, count, byte)                                                          \
    do {                                                                                                     \
        NF_NEW(device, pointer, count);                                                                      \
        NF_DO(device, fill, pointer, byte, (count) * (int64_t)sizeof *(pointer));                            \
    } while (0)

/* Copies `count` values to, from or within the device. */
#define NF_COPY(device, to, from, count)                                                                     \
    NF_TRY(nf_copy_bytes(device, to, from, (count) * (int64_t)sizeof *(to)))

static inline nf_status nf_copy_bytes(nf_device *device, void *to, const void *from, int64_t bytes) {
    nf_rows row = nf_dense_rows(from, NF_UINT8, 1, bytes);
    return bytes ? device->table->copy(device, to, bytes, &row) : NF_OK;
}

#ifdef __cplusplus
}
#endif
#endif
