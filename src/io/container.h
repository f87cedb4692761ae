/* The layout of a saved file, which docs/file-format.md specifies. It is the same in every version so far. */
#ifndef NF_IO_CONTAINER_H
#define NF_IO_CONTAINER_H

#include "ops/entry.h"

#define NF_FILE_MAGIC "\x89NFIELD\n"
#define NF_MAX_ARRAY_BYTES (INT64_C(1) << 48) /* so that no sum of sizes overflows */

enum {
    NF_FILE_VERSION = 2,
    NF_FILE_ALIGNMENT = 64,
    NF_MAX_ARRAYS = 4096,
    NF_CHECKSUM_BLOCK = 1 << 20,
};

typedef struct nf_file_entry {
    char name[28];
    uint32_t type;
    int64_t rows, columns;
    int64_t offset;
    uint64_t checksum; /* of the values and their padding: the wrapping sum of each block's nf_checksum */
} nf_file_entry;

typedef struct nf_file_header {
    char magic[8];
    uint32_t version, count;
    int64_t file_bytes;
    uint64_t checksum; /* of the rest of the header: `kind` and the entries */
    char kind[32];
    nf_file_entry entries[];
} nf_file_header;

_Static_assert(sizeof(nf_file_header) == 64 && sizeof(nf_file_entry) == 64, "the file's layout is fixed");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are mapped, and are little-endian");

static inline int64_t nf_header_bytes(int64_t count) {
    return (int64_t)sizeof(nf_file_header) + count * (int64_t)sizeof(nf_file_entry);
}

/* XXH64, for a positive multiple of 32 bytes. */
uint64_t nf_checksum(const void *data, int64_t bytes, uint64_t seed);

uint64_t nf_header_checksum(const nf_file_header *header);

/* The bytes of an entry's values with their padding, or -1 if no array has that type and shape. */
int64_t nf_stored_bytes(const nf_file_entry *entry);

/* Whether a name fits a field of `size` bytes with its terminator, and is made of [a-z0-9_.]. */
bool nf_is_stored_name(const char *name, size_t size);

/* nf_file_save, nf_file_open and nf_file_mmap, as parts of a call that nf_begin_on_host began. */
typedef enum nf_access { NF_IN_MEMORY, NF_MAPPED } nf_access;
NF_CHECKED nf_status nf_write_file(nf_call *call, const char *path, const char *kind,
                                   const nf_named_matrix *arrays, int64_t count);
NF_CHECKED nf_status nf_open_file(nf_call *call, const char *path, nf_access access, nf_file **file);

/* Gives back the memory of an open file's array that will not be read again. */
void nf_discard_array(void *values, int64_t bytes);

/* The first array of that name, or NULL. The arrays may be a caller's, with NULL for their items or names. */
const nf_matrix *nf_array_named(const nf_arrays *arrays, const char *name);

/* A missing array has no data, and the shape (0, 0). */
nf_matrix nf_find_array(const nf_file *file, const char *name);

/* nf_begin for work that never needs a GPU to compute on. */
NF_CHECKED nf_status nf_begin_on_host(nf_call *call, const nf_context *context);

/* ---- models.c, for calls that nf_begin_on_host began ---- */

/* nf_open_file, for a file that must be of this kind. The caller closes `*file`, even after a failure. */
NF_CHECKED nf_status nf_open_model(nf_call *call, const char *path, const char *kind, nf_access access,
                                   nf_file **file);

/* What would be a bad argument is damage in a file: this turns NF_INVALID into NF_IO_ERROR. */
NF_CHECKED nf_status nf_blame_file(nf_call *call, const char *path, nf_status status);

NF_CHECKED nf_status nf_require_array(nf_call *call, const nf_file *file, const char *name, nf_matrix *array);

/* Refuses a matrix that is absent or empty, or holds NaN or infinity. */
NF_CHECKED nf_status nf_check_finite(nf_call *call, const char *name, const nf_matrix *matrix);

/* A copy in the host's arena, as float32 or float64. */
NF_CHECKED nf_status nf_convert_array(nf_call *call, const char *name, const nf_matrix *given, nf_type type,
                                      nf_matrix *converted);

/* The names of `count` columns, or NULL where they have none. A copy is the pointers and then their text, in
 * nf_names_bytes of `room`. */
NF_CHECKED nf_status nf_check_names(nf_call *call, const char *const *names, int64_t count);
int64_t nf_names_bytes(const char *const *names, int64_t count);
const char **nf_copy_names(const char **room, const char *const *names, int64_t count);

/* The text of such a copy as an array, and back. The second returns false unless it holds `count` names. */
nf_matrix nf_joined_names(const char *const *copy, int64_t count);
bool nf_split_names(const nf_matrix *text, int64_t count, const char **names);

#endif
