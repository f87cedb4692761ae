/* Opening a file: it is read or mapped, and nothing in it is trusted until every size and checksum has been
 * checked. */
#include "io/container.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/system.h"

struct nf_file {
    nf_file_header *header; /* the start of the mapping, which is anonymous where the file was read */
    int64_t bytes;
    nf_named_matrix arrays[];
};

typedef struct reader {
    nf_call *call;
    const char *path;
    nf_access access;
    int descriptor;
    nf_file_header *header;
    int64_t bytes;
    int64_t room; /* the memory that was free before the file took any */
} reader;

/* Refuses the file unless `condition` holds. */
#define EXPECT(self, condition, ...)                                                                         \
    do {                                                                                                     \
        if (!(condition)) return NF_FAIL((self)->call, NF_IO_ERROR, __VA_ARGS__);                            \
    } while (0)

/* Brings these bytes of the file into memory, unless it is mapped. Any thread may call it. */
static nf_status read_at(const reader *self, int64_t offset, int64_t bytes) {
    for (int64_t end = offset + bytes; self->access == NF_IN_MEMORY && offset < end;) {
        ssize_t count = pread(self->descriptor, (char *)self->header + offset, end - offset, offset);
        EXPECT(self, count != 0, "%.300s was truncated while it was being read", self->path);
        EXPECT(self, count > 0 || errno == EINTR, "cannot read %.300s: %s", self->path, strerror(errno));
        offset += nf_max(count, 0);
    }
    return NF_OK;
}

static nf_status make_room(reader *self) {
    struct stat about;
    self->descriptor = open(self->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe would block */
    EXPECT(self, self->descriptor >= 0, "cannot read %.300s: %s", self->path, strerror(errno));
    EXPECT(self, fstat(self->descriptor, &about) == 0 && S_ISREG(about.st_mode),
           "%.300s is not a regular file", self->path);
    EXPECT(self, about.st_size > 0, "%.300s is truncated: it is empty", self->path);
    bool maps = self->access == NF_MAPPED;
    self->room = maps ? NF_UNLIMITED : nf_system_free_memory("").total;
    void *mapping =
        maps ? mmap(NULL, about.st_size, PROT_READ, MAP_SHARED, self->descriptor, 0)
             : mmap(NULL, about.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        nf_status status = errno == ENOMEM ? NF_NO_MEMORY : NF_IO_ERROR;
        return NF_FAIL(self->call, status, "cannot %s %.300s: %s", maps ? "map" : "read", self->path,
                       strerror(errno));
    }
    if (!maps) nf_system_advise_huge_pages(mapping, about.st_size);
    self->header = mapping;
    self->bytes = about.st_size;
    return NF_OK;
}

/* The system lends memory that it does not have, and kills the process that then uses it. */
static nf_status check_room(const reader *self) {
    if (self->bytes <= self->room) return NF_OK;
    return NF_FAIL(self->call, NF_NO_MEMORY,
                   "%.300s takes %.0f MB, but only %.0f MB of memory is free: load it with mmap", self->path,
                   (double)self->bytes / 1e6, (double)self->room / 1e6);
}

static nf_status check_header(const reader *self) {
    const nf_file_header *header = self->header;
    const char *path = self->path;
    EXPECT(self, memcmp(header->magic, NF_FILE_MAGIC, nf_min(self->bytes, sizeof header->magic)) == 0,
           "%.300s is not a nearfield file, or is damaged at its start", path);
    EXPECT(self, self->bytes >= nf_header_bytes(0), "%.300s is truncated inside its header", path);
    EXPECT(self, header->version <= NF_FILE_VERSION,
           "%.300s has format version %u, which is newer than nearfield " NF_VERSION " can read: upgrade it",
           path, header->version);
    EXPECT(self, self->bytes >= header->file_bytes, "%.300s is truncated: it has %lld of its %lld bytes",
           path, (long long)self->bytes, (long long)header->file_bytes);
    EXPECT(self, self->bytes == header->file_bytes, "%.300s is damaged: it has %lld bytes, not %lld", path,
           (long long)self->bytes, (long long)header->file_bytes);
    bool fits = header->count <= NF_MAX_ARRAYS && nf_header_bytes(header->count) <= self->bytes;
    EXPECT(self, header->version > 0 && fits && header->checksum == nf_header_checksum(header),
           "%.300s is damaged: its header fails its checksum", path);
    EXPECT(self, nf_is_stored_name(header->kind, sizeof header->kind),
           "%.300s is damaged: its kind is no name", path);
    return NF_OK;
}

/* The arrays must fill the rest of the file exactly, so every byte is under a checksum. */
static nf_status check_entries(const reader *self) {
    const nf_file_entry *entries = self->header->entries;
    const char *path = self->path;
    int64_t end = nf_header_bytes(self->header->count);
    for (uint32_t i = 0; i < self->header->count; i++) {
        const nf_file_entry *entry = &entries[i];
        EXPECT(self, nf_is_stored_name(entry->name, sizeof entry->name),
               "%.300s is damaged: array %u has no name", path, i);
        for (uint32_t j = 0; j < i; j++)
            EXPECT(self, strcmp(entry->name, entries[j].name) != 0, "%.300s is damaged: it holds %s twice",
                   path, entry->name);
        EXPECT(self, entry->type <= NF_INT32,
               "%.300s holds %s as type %u, which is newer than nearfield " NF_VERSION
               " can read: upgrade it",
               path, entry->name, entry->type);
        int64_t stored = nf_stored_bytes(entry);
        EXPECT(self, stored >= 0 && entry->offset == end && stored <= self->bytes - end,
               "%.300s is damaged: %s, of shape (%lld, %lld), does not fit its place", path, entry->name,
               (long long)entry->rows, (long long)entry->columns);
        end += stored;
    }
    EXPECT(self, end == self->bytes, "%.300s is damaged: its arrays do not fill it", path);
    return NF_OK;
}

typedef struct checksum_job {
    const reader *reader;
    int64_t offset, bytes;
    int64_t sum; /* atomic, and wraps */
} checksum_job;

static void sum_block(void *argument, int64_t block, int worker) {
    (void)worker;
    checksum_job *job = argument;
    int64_t first = block * NF_CHECKSUM_BLOCK, bytes = nf_min(NF_CHECKSUM_BLOCK, job->bytes - first);
    const char *values = (const char *)job->reader->header + job->offset + first;
    if (read_at(job->reader, job->offset + first, bytes) != NF_OK) return;
    nf_atomic_add(&job->sum, (int64_t)nf_checksum(values, bytes, block));
    nf_advance(job->reader->call, (double)bytes / (double)job->reader->bytes);
}

static nf_status check_values(const reader *self, const nf_file_entry *entry) {
    checksum_job job = {self, entry->offset, nf_stored_bytes(entry), 0};
    NF_TRY(nf_parallel(self->call->device, nf_div_up(job.bytes, NF_CHECKSUM_BLOCK), sum_block, &job));
    NF_TRY(nf_poll(self->call)); /* a block may have failed to be read */
    EXPECT(self, (uint64_t)job.sum == entry->checksum, "%.300s is damaged: %s fails its checksum", self->path,
           entry->name);
    return NF_OK;
}

static nf_status open_file(reader *self, nf_file **opened) {
    NF_REQUIRE(self->call, self->path, "path is NULL");
    NF_REQUIRE(self->call, opened, "file is NULL");
    NF_TRY(nf_stage(self->call, "opening"));
    NF_TRY(make_room(self));
    NF_TRY(read_at(self, 0, nf_min(self->bytes, nf_header_bytes(0))));
    int64_t table_end = nf_min(self->bytes, nf_header_bytes(nf_min(self->header->count, NF_MAX_ARRAYS)));
    NF_TRY(read_at(self, nf_header_bytes(0), table_end - nf_header_bytes(0)));
    NF_TRY(check_header(self));
    NF_TRY(check_entries(self));
    NF_TRY(check_room(self));
    nf_file_header *header = self->header;
    for (uint32_t i = 0; i < header->count; i++)
        NF_TRY(check_values(self, &header->entries[i]));
    NF_TRY(nf_stage(self->call, NULL));

    nf_file *file = malloc(sizeof *file + header->count * sizeof *file->arrays);
    if (!file) return NF_FAIL_ALLOCATION(self->call);
    *file = (nf_file){header, self->bytes};
    for (uint32_t i = 0; i < header->count; i++) {
        const nf_file_entry *entry = &header->entries[i];
        char *values = (char *)header + entry->offset;
        nf_matrix matrix = {values, (nf_type)entry->type, NF_HOST, entry->rows, entry->columns, 0};
        file->arrays[i] = (nf_named_matrix){entry->name, matrix};
    }
    *opened = file;
    return NF_OK;
}

nf_status nf_open_file(nf_call *call, const char *path, nf_access access, nf_file **file) {
    reader self = {call, path, access, .descriptor = -1};
    nf_status status = open_file(&self, file);
    if (self.descriptor >= 0) (void)close(self.descriptor);
    if (status != NF_OK && self.header) (void)munmap(self.header, self.bytes);
    return status;
}

static nf_status open_as(nf_access access, const nf_context *context, const char *path, nf_file **file,
                         nf_error *error) {
    nf_call call;
    if (file) *file = NULL;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK) status = nf_open_file(&call, path, access, file);
    return nf_end(&call, status, error);
}

nf_status nf_file_open(const nf_context *context, const char *path, nf_file **file, nf_error *error) {
    return open_as(NF_IN_MEMORY, context, path, file, error);
}

nf_status nf_file_mmap(const nf_context *context, const char *path, nf_file **file, nf_error *error) {
    return open_as(NF_MAPPED, context, path, file, error);
}

const char *nf_file_kind(const nf_file *file) {
    return file->header->kind;
}

const nf_named_matrix *nf_file_arrays(const nf_file *file, int64_t *count) {
    *count = file->header->count;
    return file->arrays;
}

const nf_matrix *nf_array_named(const nf_arrays *arrays, const char *name) {
    for (int64_t i = 0; arrays->items && i < arrays->count; i++)
        if (arrays->items[i].name && strcmp(arrays->items[i].name, name) == 0)
            return &arrays->items[i].matrix;
    return NULL;
}

nf_matrix nf_find_array(const nf_file *file, const char *name) {
    const nf_matrix *array = nf_array_named(&(nf_arrays){file->arrays, file->header->count}, name);
    return array ? *array : (nf_matrix){0};
}

void nf_discard_array(void *values, int64_t bytes) {
    int64_t page = nf_system_page_bytes(), skipped = (int64_t)(-(uintptr_t)values % (uintptr_t)page);
    if (bytes - skipped >= page)
        nf_system_discard_pages((char *)values + skipped, (bytes - skipped) / page * page);
}

void nf_file_close(nf_file *file) {
    if (!file) return;
    (void)munmap(file->header, file->bytes);
    free(file);
}
