/* Arrays that outlive a call, have room to grow, and follow their users to any device.
 *
 * An array is on one GPU alone, or it is on the host and GPUs mirror it. A mirror catches up when it is next
 * used, by the items that were appended or edited since. */
#ifndef NF_INDEX_ARRAYS_H
#define NF_INDEX_ARRAYS_H

#include "ops/points.h"

typedef struct nf_array nf_array;

/* Owns arrays. Its mutex covers where they are, so threads may use them at once. */
typedef struct nf_storage {
    pthread_mutex_t mutex;
    nf_array *arrays;
} nf_storage;

void nf_open_storage(nf_storage *store);
void nf_close_storage(nf_storage *store);

/* Frees the arrays that were not marked since the last sweep. No call may be using those. */
void nf_mark_array(nf_array *array);
void nf_sweep_storage(nf_storage *store);

/* How many items an array has, and has room for. */
typedef struct nf_extent {
    int64_t item_bytes, count, capacity;
} nf_extent;

/* So many items, with room for a sixteenth more. */
static inline nf_extent nf_roomy(int64_t item_bytes, int64_t count) {
    return (nf_extent){item_bytes, count, count + count / 16 + 16};
}

/* `*pointer` gets the memory, on `home`, which the caller fills before any other use. */
NF_CHECKED nf_status nf_new_array(nf_device *home, nf_storage *store, nf_extent extent, nf_array **array,
                                  void *pointer);

/* An array over a file's memory, which it never writes. */
NF_CHECKED nf_status nf_borrow_array(nf_call *call, nf_storage *store, const nf_matrix *values, bool mapped,
                                     nf_array **array);

/* Frees at once an array that only this call has used, and sets it to NULL. */
NF_CHECKED nf_status nf_drop_array(nf_call *call, nf_array **array);

/* ---- Reading. A NULL array has no bytes, and is at NULL. ---- */

/* `*pointer` gets the array's memory on `device`. What is newly put on a GPU counts against its limit. */
NF_CHECKED nf_status nf_array_on(nf_device *device, nf_array *array, void *pointer);

/* Of an array that is known to be on the host. */
const void *nf_host_items(const nf_array *array);

int64_t nf_array_bytes(const nf_array *array);
bool nf_is_on(nf_array *array, int32_t device);

/* Sets a matrix's data and device to where the array is: the host, if it is there. */
void nf_locate(nf_array *array, nf_matrix *matrix);

/* Leaves the array on the host alone. No call may be using it. */
NF_CHECKED nf_status nf_evict(nf_call *call, nf_array *array);

/* ---- Writing, by one thread at a time ---- */

/* Writes rows, one to an item, from item `first` on, which no reader may have reached. `*array`, which may be
 * NULL, is replaced by a larger one if need be. */
NF_CHECKED nf_status nf_append(nf_call *call, nf_storage *store, nf_array **array, int64_t first,
                               const nf_source *items);

/* Makes sure that nf_edit can reach `needed` items, on the host. If that takes a new array, or `apart` asks
 * for one, it gets the first `used`. */
NF_CHECKED nf_status nf_prepare_edits(nf_call *call, nf_array **array, int64_t used, int64_t needed,
                                      bool apart);

/* An item to write, which may be the next after the last. Its size is a multiple of four bytes. No other
 * thread may be using the array. */
void *nf_edit(nf_array *array, int64_t item);

/* Copies rows, which may be picked, to dense ones on `home`: the call's device or its host. */
NF_CHECKED nf_status nf_move_rows(nf_call *call, nf_device *home, void *to, const nf_source *from);

#endif
