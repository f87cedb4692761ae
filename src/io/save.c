/* nf_file_save: arrays pass a block at a time into a temporary file, which is then synced and renamed. */
#include "io/container.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/system.h"

typedef struct writer {
    nf_call *call;
    const char *path;
    nf_file_header *header;
    char *block;              /* NF_CHECKSUM_BLOCK bytes */
    int descriptor;           /* of the temporary file, or -1 */
    bool nameless;            /* it was made without a name */
    char target[PATH_MAX];    /* `path`, after any symbolic links */
    char folder[PATH_MAX];    /* the target's, with its final slash */
    char temporary[PATH_MAX]; /* empty unless this call has a file there */
} writer;

static nf_status cannot_write(const writer *self) {
    return NF_FAIL(self->call, NF_IO_ERROR, "cannot write %.400s: %s", self->path, strerror(errno));
}

/* ---- The header ---- */

static nf_status describe_array(nf_call *call, const nf_named_matrix *array, nf_file_entry *entry) {
    const nf_matrix *matrix = &array->matrix;
    NF_REQUIRE(call, nf_is_stored_name(array->name, sizeof entry->name),
               "an array is named \"%.64s\", but a name must be 1 to %zu characters from a-z, 0-9, _ and .",
               array->name ? array->name : "", sizeof entry->name - 1);
    *entry = (nf_file_entry){.type = matrix->type, .rows = matrix->rows, .columns = matrix->columns};
    memcpy(entry->name, array->name, strlen(array->name));
    int64_t bytes = nf_stored_bytes(entry);
    NF_REQUIRE(call, bytes >= 0, "%s has type %d and shape (%lld, %lld), which no array has", array->name,
               (int)matrix->type, (long long)matrix->rows, (long long)matrix->columns);
    return bytes ? nf_check_result(call, array->name, matrix, matrix->type, matrix->rows, matrix->columns)
                 : NF_OK;
}

static nf_status plan_header(writer *self, const char *kind, const nf_named_matrix *arrays, int64_t count) {
    nf_call *call = self->call;
    NF_REQUIRE(call, nf_is_stored_name(kind, sizeof self->header->kind),
               "kind is \"%.64s\", but must be 1 to %zu characters from a-z, 0-9, _ and .", kind ? kind : "",
               sizeof self->header->kind - 1);
    NF_REQUIRE(call, count >= 0 && count <= NF_MAX_ARRAYS, "count is %lld, but must be from 0 to %d",
               (long long)count, NF_MAX_ARRAYS);
    NF_REQUIRE(call, arrays || count == 0, "arrays is NULL");

    nf_file_header *header = self->header = nf_allocate(call->host, nf_header_bytes(count));
    if (!header) return NF_NO_MEMORY;
    *header = (nf_file_header){.version = NF_FILE_VERSION, .count = (uint32_t)count};
    memcpy(header->magic, NF_FILE_MAGIC, sizeof header->magic);
    memcpy(header->kind, kind, strlen(kind));
    header->file_bytes = nf_header_bytes(count);
    for (int64_t i = 0; i < count; i++) {
        nf_file_entry *entry = &header->entries[i];
        NF_TRY(describe_array(call, &arrays[i], entry));
        for (int64_t j = 0; j < i; j++)
            NF_REQUIRE(call, strcmp(entry->name, arrays[j].name) != 0, "two arrays are named %s",
                       entry->name);
        entry->offset = header->file_bytes;
        header->file_bytes += nf_stored_bytes(entry);
    }
    return NF_OK;
}

/* ---- Values ---- */

static nf_status write_at(const writer *self, int64_t offset, const void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t written = pwrite(self->descriptor, (const char *)data + done, bytes - done, offset + done);
        if (written < 0 && errno != EINTR) return cannot_write(self);
        done += nf_max(written, 0);
    }
    return NF_OK;
}

/* Copies bytes [first, end) of the matrix's rows laid end to end: at most two parts of rows, and whole
 * ones. */
static nf_status gather(nf_call *call, const nf_matrix *matrix, int64_t first, int64_t end, char *to) {
    nf_device *copier;
    NF_TRY(nf_device_reaching(call, matrix->device, &copier));
    int64_t row_bytes = matrix->columns * nf_type_size(matrix->type), pitch = nf_pitch_of(matrix);
    for (int64_t at = first; at < end;) {
        int64_t skipped = at % row_bytes, width = nf_min(row_bytes - skipped, end - at);
        const char *start = (const char *)matrix->data + at / row_bytes * pitch + skipped;
        nf_rows piece = {start, NF_UINT8, width == row_bytes ? (end - at) / width : 1, width, pitch, NULL};
        NF_DO(copier, copy, to + (at - first), width, &piece);
        at += piece.count * width;
    }
    return NF_OK;
}

static nf_status write_array(const writer *self, const nf_matrix *matrix, nf_file_entry *entry) {
    int64_t stored = nf_stored_bytes(entry),
            values = matrix->rows * matrix->columns * nf_type_size(matrix->type);
    for (int64_t first = 0; first < stored; first += NF_CHECKSUM_BLOCK) {
        int64_t bytes = nf_min(NF_CHECKSUM_BLOCK, stored - first), filled = nf_min(bytes, values - first);
        NF_TRY(gather(self->call, matrix, first, first + filled, self->block));
        memset(self->block + filled, 0, bytes - filled);
        entry->checksum += nf_checksum(self->block, bytes, first / NF_CHECKSUM_BLOCK);
        NF_TRY(write_at(self, entry->offset + first, self->block, bytes));
        nf_advance(self->call, (double)bytes / (double)self->header->file_bytes);
        NF_TRY(nf_poll(self->call));
    }
    return NF_OK;
}

/* ---- The temporary file ---- */

/* Gives it a name that is not taken, and makes it if it is not there yet. */
static nf_status name_temporary(writer *self, mode_t mode) {
    char name[sizeof self->temporary];
    bool named = false;
    for (unsigned attempt = 0; !named; attempt++) {
        if (snprintf(name, sizeof name, "%s.nearfield-%d-%u.tmp", self->folder, (int)getpid(), attempt) >=
            PATH_MAX) {
            errno = ENAMETOOLONG;
        } else if (self->nameless) {
            named = nf_system_name_file(self->descriptor, name);
        } else {
            self->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
            named = self->descriptor >= 0;
        }
        if (!named && errno != EEXIST) return cannot_write(self);
    }
    memcpy(self->temporary, name, sizeof name);
    return NF_OK;
}

static nf_status find_target(writer *self, bool exists) {
    errno = ENAMETOOLONG;
    if (exists ? !realpath(self->path, self->target)
               : snprintf(self->target, sizeof self->target, "%s", self->path) >= PATH_MAX)
        return cannot_write(self);
    const char *slash = strrchr(self->target, '/');
    (void)snprintf(self->folder, sizeof self->folder, "%.*s", slash ? (int)(slash + 1 - self->target) : 2,
                   slash ? self->target : "./");
    return NF_OK;
}

/* It lies beside the target, since a rename cannot cross file systems. It takes over an older file's group
 * and permissions where the system allows, and until then is its owner's alone. */
static nf_status create_temporary(writer *self) {
    struct stat older;
    bool replaces = stat(self->path, &older) == 0;
    if (replaces && !S_ISREG(older.st_mode))
        return NF_FAIL(self->call, NF_IO_ERROR, "cannot write %.400s: it is not a regular file", self->path);
    NF_TRY(find_target(self, replaces));
    mode_t mode = replaces ? 0600 : 0666;
    /* Or a job that is killed again and again would fill the disk with halves of checkpoints. */
    self->descriptor = nf_system_create_nameless(self->folder, mode);
    self->nameless = self->descriptor >= 0;
    if (!self->nameless) NF_TRY(name_temporary(self, mode));
    if (!replaces) return NF_OK;
    int ignored = fchown(self->descriptor, (uid_t)-1, older.st_gid);
    (void)ignored;
    (void)fchmod(self->descriptor, older.st_mode & 0777);
    return NF_OK;
}

/* The rename is the last step that can fail or be cancelled. Syncing the folder only makes it durable
 * sooner. */
static nf_status publish(writer *self) {
    if (!nf_system_sync(self->descriptor)) return cannot_write(self);
    NF_TRY(nf_stage(self->call, NULL));
    if (self->nameless) NF_TRY(name_temporary(self, 0));
    if (rename(self->temporary, self->target) != 0) return cannot_write(self);
    self->temporary[0] = '\0';
    int folder = open(self->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        (void)nf_system_sync(folder);
        (void)close(folder);
    }
    return NF_OK;
}

static nf_status save(writer *self, const char *kind, const nf_named_matrix *arrays, int64_t count) {
    NF_REQUIRE(self->call, self->path, "path is NULL");
    NF_TRY(plan_header(self, kind, arrays, count));
    NF_NEW(self->call->host, self->block, NF_CHECKSUM_BLOCK);
    NF_TRY(nf_stage(self->call, "saving"));
    NF_TRY(create_temporary(self));
    for (int64_t i = 0; i < count; i++)
        NF_TRY(write_array(self, &arrays[i].matrix, &self->header->entries[i]));
    self->header->checksum = nf_header_checksum(self->header);
    NF_TRY(write_at(self, 0, self->header, nf_header_bytes(count)));
    return publish(self);
}

nf_status nf_write_file(nf_call *call, const char *path, const char *kind, const nf_named_matrix *arrays,
                        int64_t count) {
    writer self = {.call = call, .path = path, .descriptor = -1};
    nf_status status = save(&self, kind, arrays, count);
    if (self.descriptor >= 0) (void)close(self.descriptor);
    if (self.temporary[0]) (void)unlink(self.temporary);
    return status;
}

nf_status nf_file_save(const nf_context *context, const char *path, const char *kind,
                       const nf_named_matrix *arrays, int64_t count, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin_on_host(&call, context);
    if (status == NF_OK) status = nf_write_file(&call, path, kind, arrays, count);
    return nf_end(&call, status, error);
}
