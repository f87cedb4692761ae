/* What every public function does on the way in and out: opening devices, and checking and moving
 * matrices. */
#ifndef NF_OPS_ENTRY_H
#define NF_OPS_ENTRY_H

#include "ops/device.h"

typedef enum nf_call_mode {
    NF_PLAIN,
    NF_BRIEF,     /* see nf_call.brief */
    NF_WITH_RANKS /* it keeps the context's communicator, if that has other processes */
} nf_call_mode;

/* Opens the first device that `context` asks for; comm/group.h uses the others. "auto" goes to the GPU that
 * holds `data`, which may be NULL. nf_end must follow, whatever the result. */
NF_CHECKED nf_status nf_begin_as(nf_call *call, const nf_context *context, const nf_matrix *data,
                                 nf_call_mode mode);

NF_CHECKED static inline nf_status nf_begin(nf_call *call, const nf_context *context, const nf_matrix *data) {
    return nf_begin_as(call, context, data, NF_PLAIN);
}

/* Begins a call that only frees the memory of device `number`, whatever the environment now asks for. A GPU
 * does not open in a forked child or late in the process's exit, and its memory is then left alone. */
NF_CHECKED nf_status nf_begin_to_free(nf_call *call, int32_t number);

/* Opens the devices of one rank of a group, on the thread that is to drive them. */
NF_CHECKED nf_status nf_open_rank(nf_call *call);

/* Waits for the device, frees everything, hands over the message, and returns the call's status. */
NF_CHECKED nf_status nf_end(nf_call *call, nf_status status, nf_error *error);

/* Device `number` as nf_context.device names it. */
typedef struct nf_device_name {
    char text[16];
} nf_device_name;

nf_device_name nf_name_of(int32_t number);

/* A device that can copy to and from the memory of device `number`. */
NF_CHECKED nf_status nf_device_reaching(nf_call *call, int32_t number, nf_device **device);

/* Lays the caller's options, which may be NULL or from an older header, over the defaults in `options`. */
NF_CHECKED nf_status nf_read_options(nf_call *call, const char *name, const void *given, void *options);

/* Fills as much of the caller's report, which may be NULL, as its header knows. */
void nf_write_report(void *given, const void *report);

/* Input rows where the caller keeps them. */
typedef struct nf_source {
    const char *name; /* of the argument, for messages */
    nf_rows rows;
    nf_device *home; /* can read `rows`, picks included: the call's device or its host */
} nf_source;

/* Checks an input's shape and type, though not yet its values. Rows on a GPU are copied to the host for a
 * call that computes on the CPU. */
NF_CHECKED nf_status nf_open_source(nf_call *call, const char *name, const nf_matrix *matrix,
                                    nf_source *source);

/* The same, for rows that are computed on, whose type must pass nf_check_row_type. */
NF_CHECKED nf_status nf_open_vectors(nf_call *call, const char *name, const nf_matrix *matrix,
                                     nf_source *source);

/* Refuses the types of ids: the vector kernels have no loads for them, and would read their bits as floats.
 */
NF_CHECKED nf_status nf_check_row_type(nf_call *call, const char *name, const nf_matrix *matrix);

/* Opens an input that may be empty, int32, or longer than NF_MAX_ROWS. */
NF_CHECKED nf_status nf_open_any_source(nf_call *call, const char *name, const nf_matrix *matrix,
                                        nf_source *source);

/* Checks a dense matrix of any type and shape, and gives its rows where they lie. */
NF_CHECKED nf_status nf_view(nf_call *call, const char *name, const nf_matrix *matrix, nf_rows *view);

/* The bytes from one row to the next. */
static inline int64_t nf_pitch_of(const nf_matrix *matrix) {
    return (matrix->stride ? matrix->stride : matrix->columns) * nf_type_size(matrix->type);
}

const char *nf_type_name(nf_type type);

/* As Python and saved files spell them, and then NULL. */
extern const char *const nf_metric_names[];

/* The first refuses all but the native metrics. The second is for code that searches a space
 * (neighbors/space.h). */
NF_CHECKED nf_status nf_check_metric(nf_call *call, nf_metric metric, bool dot_allowed);
NF_CHECKED nf_status nf_check_any_metric(nf_call *call, nf_metric metric, bool dot_allowed);

NF_CHECKED nf_status nf_check_result(nf_call *call, const char *name, const nf_matrix *result, nf_type type,
                                     int64_t rows, int64_t columns);

/* The same, for a result that may be empty, or longer than NF_MAX_ROWS. */
NF_CHECKED nf_status nf_check_any_result(nf_call *call, const char *name, const nf_matrix *result,
                                         nf_type type, int64_t rows, int64_t columns);

/* Room on `device` for rows [first, first + count) of a result: the result itself, where that can be
 * written densely in place, or else from the arena. nf_deliver then copies them if it has to. */
NF_CHECKED nf_status nf_result_room(nf_device *device, const nf_matrix *result, int64_t first, int64_t count,
                                    void **room);
NF_CHECKED nf_status nf_deliver(nf_call *call, const nf_matrix *result, int64_t first, int64_t count,
                                const void *values);

#endif
