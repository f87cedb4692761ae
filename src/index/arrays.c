/* Lasting arrays, their mirrors on GPUs, and freeing both. */
#include "index/arrays.h"

#include <stdlib.h>

#include "index/steps/search.h"
#include "io/container.h"
#include "runtime/system.h"

/* A mirror is copied afresh once more than one item in this many was edited. */
enum { ITEMS_PER_STALE = 16, LEAST_STALE = 256 };

/* Up to this size, a plain copy beats setting up an upload. */
enum { SMALL_BYTES = 256 << 10 };

typedef struct mirror {
    struct mirror *next;
    char *memory;
    int32_t device;
    int64_t filled; /* these first items are the array's, but for the stale ones */
    int64_t stale_count, stale_room;
    int32_t stale[];
} mirror;

struct nf_array {
    nf_array *next;
    nf_storage *store;
    nf_extent extent;
    char *host; /* NULL where the only mirror is the array */
    mirror *mirrors;
    /* So many first bytes are a mapped file's. Unless borrowed, the array has a mapping of its own. */
    int64_t mapped;
    bool borrowed, marked;
};

int64_t nf_array_bytes(const nf_array *array) {
    return array ? array->extent.capacity * array->extent.item_bytes : 0;
}

const void *nf_host_items(const nf_array *array) {
    return array ? array->host : NULL;
}

static void point(void *pointer, void *memory) {
    memcpy(pointer, (void *)&memory, sizeof memory);
}

static int64_t offset_in_page(const char *address) {
    return (int64_t)((uintptr_t)address % (uintptr_t)nf_system_page_bytes());
}

/* ---- Freeing ---- */

/* Takes a call of its own, since the caller's may be on another device, or over. */
static void release_on(int32_t number, void *memory) {
    nf_call call;
    nf_status status = nf_begin_to_free(&call, number);
    if (status == NF_OK) call.device->table->release(call.device, memory);
    status = nf_end(&call, status, NULL);
    (void)status; /* there is nobody to tell */
}

static void free_mirrors(nf_array *array) {
    while (array->mirrors) {
        mirror *own = array->mirrors;
        array->mirrors = own->next;
        release_on(own->device, own->memory);
        free(own);
    }
}

static void free_array(nf_array *array) {
    free_mirrors(array);
    int64_t lead = offset_in_page(array->host);
    if (array->borrowed)
        nf_discard_array(array->host, nf_array_bytes(array));
    else if (array->mapped)
        nf_system_unmap(array->host - lead, lead + nf_array_bytes(array));
    else if (array->host)
        release_on(NF_HOST, array->host);
    free(array);
}

void nf_mark_array(nf_array *array) {
    if (array) array->marked = true;
}

void nf_sweep_storage(nf_storage *store) {
    for (nf_array **link = &store->arrays; *link;) {
        nf_array *array = *link;
        if (array->marked) {
            array->marked = false;
            link = &array->next;
        } else {
            *link = array->next;
            free_array(array);
        }
    }
}

void nf_open_storage(nf_storage *store) {
    store->arrays = NULL;
    pthread_mutex_init(&store->mutex, NULL);
}

void nf_close_storage(nf_storage *store) {
    nf_sweep_storage(store);
    pthread_mutex_destroy(&store->mutex);
}

/* ---- Making ---- */

static mirror *mirror_on(const nf_array *array, int32_t device) {
    mirror *own = array->mirrors;
    while (own && own->device != device)
        own = own->next;
    return own;
}

static nf_status add_mirror(nf_device *device, nf_array *array) {
    int64_t room = nf_max(array->extent.capacity / ITEMS_PER_STALE, LEAST_STALE),
            bytes = nf_array_bytes(array);
    NF_TRY(nf_count_lasting(device, device->lasting + bytes, "the index"));
    mirror *made = malloc(sizeof *made + (size_t)room * sizeof *made->stale);
    if (!made) return NF_FAIL_ALLOCATION(device->call);
    *made = (mirror){array->mirrors, nf_allocate_lasting(device, bytes), device->number, .stale_room = room};
    if (made->memory) {
        array->mirrors = made;
        return NF_OK;
    }
    free(made);
    return NF_NO_MEMORY;
}

static nf_status enter_array(nf_call *call, nf_storage *store, nf_extent extent, nf_array **array) {
    nf_array *made = malloc(sizeof *made);
    if (!made) return NF_FAIL_ALLOCATION(call);
    *made = (nf_array){store->arrays, store, .extent = extent};
    *array = store->arrays = made;
    return NF_OK;
}

nf_status nf_new_array(nf_device *home, nf_storage *store, nf_extent extent, nf_array **array,
                       void *pointer) {
    nf_array *made;
    NF_TRY(enter_array(home->call, store, extent, &made));
    if (home->number == NF_HOST) {
        made->host = nf_allocate_lasting(home, nf_array_bytes(made));
        if (!made->host) return NF_NO_MEMORY;
    } else {
        NF_TRY(add_mirror(home, made));
        made->mirrors->filled = extent.count;
    }
    point(pointer, made->host ? made->host : made->mirrors->memory);
    *array = made;
    return NF_OK;
}

nf_status nf_borrow_array(nf_call *call, nf_storage *store, const nf_matrix *values, bool mapped,
                          nf_array **array) {
    nf_extent extent = {values->columns * nf_type_size(values->type), values->rows, values->rows};
    NF_TRY(enter_array(call, store, extent, array));
    (*array)->host = values->data;
    (*array)->borrowed = true;
    (*array)->mapped = mapped ? nf_array_bytes(*array) : 0;
    return NF_OK;
}

nf_status nf_drop_array(nf_call *call, nf_array **array) {
    nf_device *device = call->device;
    nf_array *own = *array, **link = &own->store->arrays;
    mirror *here = mirror_on(own, device->number);
    if (here) NF_TRY(device->table->wait(device));
    if (own->host) nf_release_lasting(call->host, own->host, nf_array_bytes(own));
    if (here) nf_release_lasting(device, here->memory, nf_array_bytes(own));
    int64_t lasting = device->lasting - (here ? nf_array_bytes(own) : 0);
    while (*link != own)
        link = &(*link)->next;
    *link = own->next;
    *array = NULL;
    free(here);
    free(own);
    return nf_count_lasting(device, nf_max(lasting, 0), "the index");
}

/* ---- Moving rows ---- */

typedef struct download {
    nf_device *device;
    char *to;
} download;

static nf_status gather_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const download *self = argument;
    int64_t bytes = nf_row_bytes(chunk);
    char *dense;
    NF_NEW(self->device, dense, chunk->count * bytes);
    NF_TRY(nf_gather_rows(self->device, dense, chunk));
    return nf_copy_bytes(self->device, self->to + first * bytes, dense, chunk->count * bytes);
}

nf_status nf_move_rows(nf_call *call, nf_device *home, void *to, const nf_source *from) {
    nf_device *device = call->device;
    const nf_rows *rows = &from->rows;
    int64_t bytes = nf_row_bytes(rows);
    bool down = home->number == NF_HOST && from->home->number != NF_HOST;
    if (!rows->count) return NF_OK;
    if (home->number != NF_HOST && from->home->number == NF_HOST &&
        (rows->picks || rows->count * bytes > SMALL_BYTES))
        return nf_upload_rows(device, to, rows);
    if (rows->picks && down) return nf_stream(call, from, bytes, gather_chunk, &(download){device, to});
    if (rows->picks) return nf_gather_rows(home, to, rows);
    nf_device *copier = down ? device : home;
    return copier->table->copy(copier, to, bytes, rows);
}

/* ---- Copies. The caller holds the store's mutex. ---- */

static nf_rows items_of(const nf_array *array, const char *memory, int64_t first, int64_t end) {
    int64_t bytes = array->extent.item_bytes;
    return nf_dense_rows(memory + first * bytes, NF_UINT8, end - first, bytes);
}

static nf_status bring_home(nf_call *call, nf_array *array) {
    if (array->host) return NF_OK;
    nf_device *copier;
    NF_TRY(nf_device_reaching(call, array->mirrors->device, &copier));
    char *host = nf_allocate_lasting(call->host, nf_array_bytes(array));
    if (!host) return NF_NO_MEMORY;
    nf_status status =
        nf_copy_bytes(copier, host, array->mirrors->memory, array->extent.count * array->extent.item_bytes);
    if (status == NF_OK)
        array->host = host;
    else
        nf_release_lasting(call->host, host, nf_array_bytes(array));
    return status;
}

/* The stale items and their numbers go over together. */
static nf_status send_stale(nf_device *device, const nf_array *array, const mirror *to) {
    nf_device *host = device->call->host;
    int64_t bytes = array->extent.item_bytes, words = bytes / 4, count = to->stale_count;
    int64_t mark = nf_mark(device), host_mark = nf_mark(host);
    uint32_t *packed, *sent;
    NF_NEW(host, packed, count * (words + 1));
    NF_NEW(device, sent, count * (words + 1));
    for (int64_t i = 0; i < count; i++)
        memcpy(packed + i * words, array->host + to->stale[i] * bytes, (size_t)bytes);
    memcpy(packed + count * words, to->stale, (size_t)count * sizeof *to->stale);
    NF_COPY(device, sent, packed, count * (words + 1));
    NF_EACH(device, scatter_words, count * words, to->memory, bytes, sent, (int32_t *)sent + count * words,
            words);
    nf_release(host, host_mark);
    nf_release(device, mark);
    return NF_OK;
}

/* It waits, since a call on another stream may use the mirror next. */
static nf_status catch_up(nf_device *device, const nf_array *array, mirror *own) {
    if (own->filled == array->extent.count && !own->stale_count) return NF_OK;
    nf_source tail = {"the index", items_of(array, array->host, own->filled, array->extent.count),
                      device->call->host};
    NF_TRY(nf_move_rows(device->call, device, own->memory + own->filled * array->extent.item_bytes, &tail));
    if (own->stale_count) NF_TRY(send_stale(device, array, own));
    NF_TRY(device->table->wait(device));
    own->filled = array->extent.count;
    own->stale_count = 0;
    return NF_OK;
}

static nf_status find_on(nf_device *device, nf_array *array, void *pointer) {
    mirror *own = mirror_on(array, device->number);
    if (!own) NF_TRY(bring_home(device->call, array));
    if (device->number == NF_HOST) {
        point(pointer, array->host);
        return NF_OK;
    }
    if (!own) {
        NF_TRY(add_mirror(device, array));
        own = array->mirrors;
    }
    point(pointer, own->memory);
    return catch_up(device, array, own);
}

/* ---- Reading ---- */

nf_status nf_array_on(nf_device *device, nf_array *array, void *pointer) {
    point(pointer, NULL);
    if (!array) return NF_OK;
    pthread_mutex_lock(&array->store->mutex);
    nf_status status = find_on(device, array, pointer);
    pthread_mutex_unlock(&array->store->mutex);
    return status;
}

bool nf_is_on(nf_array *array, int32_t device) {
    if (!array) return false;
    pthread_mutex_lock(&array->store->mutex);
    bool is_on = device == NF_HOST ? array->host != NULL : mirror_on(array, device) != NULL;
    pthread_mutex_unlock(&array->store->mutex);
    return is_on;
}

void nf_locate(nf_array *array, nf_matrix *matrix) {
    pthread_mutex_lock(&array->store->mutex);
    matrix->data = array->host ? array->host : array->mirrors->memory;
    matrix->device = array->host ? NF_HOST : array->mirrors->device;
    pthread_mutex_unlock(&array->store->mutex);
}

nf_status nf_evict(nf_call *call, nf_array *array) {
    if (!array) return NF_OK;
    NF_TRY(bring_home(call, array));
    free_mirrors(array);
    return NF_OK;
}

/* ---- Writing ---- */

/* A new array starts on the call's GPU if the old one was there alone, and it takes at most half of what is
 * spare. */
static nf_status replace(nf_call *call, nf_storage *store, nf_extent extent, bool on_host, nf_array **array) {
    nf_device *device = call->device;
    nf_array *old = extent.count ? *array : NULL;
    if (old && (nf_is_on(old, NF_HOST) || !nf_is_on(old, device->number))) on_host = true;
    nf_device *home =
        on_host || extent.capacity * extent.item_bytes > nf_spare(device) / 2 ? call->host : device;
    nf_source from = {"the index", .home = old && !nf_is_on(old, NF_HOST) && !on_host ? device : call->host};
    char *memory, *items;
    NF_TRY(nf_array_on(from.home, old, (void *)&items));
    NF_TRY(nf_new_array(home, store, extent, array, (void *)&memory));
    if (old) from.rows = items_of(old, items, 0, extent.count);
    return nf_move_rows(call, home, memory, &from);
}

/* Like `replace`, but what is in a mapped file stays there, since it may be more than the memory holds. */
static nf_status extend(nf_call *call, nf_storage *store, nf_extent extent, nf_array **array) {
    const nf_array *old = *array;
    int64_t used = extent.count * extent.item_bytes, kept = old ? nf_min(old->mapped, used) : 0;
    if (kept) kept -= offset_in_page(old->host + kept);
    if (kept <= 0) return replace(call, store, extent, false, array);
    nf_array *made;
    NF_TRY(enter_array(call, store, extent, &made));
    int64_t lead = offset_in_page(old->host);
    char *pages = nf_system_map_with_tail(old->host - lead, lead + kept, lead + nf_array_bytes(made));
    if (!pages) return replace(call, store, extent, false, array);
    made->host = pages + lead;
    made->mapped = kept;
    memcpy(made->host + kept, old->host + kept, (size_t)(used - kept));
    *array = made;
    return NF_OK;
}

static nf_extent grown(int64_t item_bytes, int64_t used, int64_t needed) {
    return (nf_extent){item_bytes, used, nf_max(nf_roomy(item_bytes, needed).capacity, used + used / 4)};
}

/* Searches go on during the copy, which is beyond what they read. If one brings the array to the host
 * meanwhile, the items are not yet `written`. */
static nf_status write_items(nf_call *call, nf_array *array, int64_t first, const nf_source *items,
                             bool *written) {
    pthread_mutex_lock(&array->store->mutex);
    nf_status status = mirror_on(array, call->device->number) ? NF_OK : bring_home(call, array);
    char *host = array->host, *memory = host ? host : array->mirrors->memory;
    array->extent.count = nf_min(array->extent.count, first);
    for (mirror *own = array->mirrors; own; own = own->next)
        own->filled = nf_min(own->filled, first);
    pthread_mutex_unlock(&array->store->mutex);
    NF_TRY(status);

    nf_device *home = host ? call->host : call->device;
    NF_TRY(nf_move_rows(call, home, memory + first * array->extent.item_bytes, items));
    NF_TRY(home->table->wait(home));

    pthread_mutex_lock(&array->store->mutex);
    *written = array->host == host;
    if (*written) array->extent.count = first + items->rows.count;
    if (!array->host) array->mirrors->filled = array->extent.count;
    pthread_mutex_unlock(&array->store->mutex);
    return NF_OK;
}

nf_status nf_append(nf_call *call, nf_storage *store, nf_array **array, int64_t first,
                    const nf_source *items) {
    int64_t needed = first + items->rows.count;
    if (!*array || (*array)->borrowed || needed > (*array)->extent.capacity)
        NF_TRY(extend(call, store, grown(nf_row_bytes(&items->rows), first, needed), array));
    for (bool written = false; !written;)
        NF_TRY(write_items(call, *array, first, items, &written));
    return NF_OK;
}

nf_status nf_prepare_edits(nf_call *call, nf_array **array, int64_t used, int64_t needed, bool apart) {
    const nf_array *old = *array;
    nf_extent extent = {old->extent.item_bytes, used, old->extent.capacity};
    void *unused;
    if (needed > extent.capacity) extent = grown(extent.item_bytes, used, needed);
    if (apart || old->borrowed || old->mapped || needed > old->extent.capacity)
        return replace(call, old->store, extent, true, array);
    return nf_array_on(call->host, *array, (void *)&unused);
}

void *nf_edit(nf_array *array, int64_t item) {
    array->extent.count = nf_max(array->extent.count, item + 1);
    for (mirror *own = array->mirrors; own; own = own->next) {
        if (item >= own->filled || (own->stale_count && own->stale[own->stale_count - 1] == item)) continue;
        if (own->stale_count < own->stale_room)
            own->stale[own->stale_count++] = (int32_t)item;
        else
            own->filled = own->stale_count = 0;
    }
    return array->host + item * array->extent.item_bytes;
}
