/* Choosing, opening and closing a call's devices, and loading the CUDA plug-in. */
#include "ops/entry.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/budget.h"
#include "runtime/system.h"

extern const nf_device_table nf_cpu_table;

enum { MAX_THREADS = 1024, MAX_RANKS = 65536 };

/* ---- The plug-in ---- */

static struct {
    pthread_once_t once;
    const nf_device_table *table;
    pid_t process; /* that loaded it */
    int64_t cards; /* atomic: as it last found them */
    char problem[400];
} plugin = {.once = PTHREAD_ONCE_INIT};

/* NF_NO_PLUG_IN is the build's reason for leaving it out, or empty. */
static void load_plugin(void) {
    Dl_info self;
    char path[PATH_MAX];
    const char *slash = dladdr(&plugin, &self) ? strrchr(self.dli_fname, '/') : NULL;
    (void)snprintf(path, sizeof path, "%.*slibnearfield_cuda.so",
                   slash ? (int)(slash + 1 - self.dli_fname) : 0, slash ? self.dli_fname : "");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const nf_device_table *table = library ? dlsym(library, "nf_cuda_table") : NULL;
    plugin.process = getpid();
    if (!table && strlen(NF_NO_PLUG_IN) > 0)
        (void)snprintf(plugin.problem, sizeof plugin.problem,
                       "nearfield was built without its CUDA plug-in: %s", NF_NO_PLUG_IN);
    else if (!table)
        (void)snprintf(plugin.problem, sizeof plugin.problem, "the CUDA plug-in did not load (%s)",
                       dlerror());
    else if (strcmp(table->version, NF_VERSION) != 0 || table->size != NF_SHARED_BYTES)
        (void)snprintf(plugin.problem, sizeof plugin.problem,
                       "the CUDA plug-in (version %s) is not from this build of the library (%s)",
                       table->version, NF_VERSION);
    else
        plugin.table = table;
}

static nf_status cuda_table(nf_call *call, const nf_device_table **table) {
    pthread_once(&plugin.once, load_plugin);
    if (!plugin.table) return NF_FAIL(call, NF_DEVICE_ERROR, "%s", plugin.problem);
    if (plugin.process != getpid())
        return NF_FAIL(call, NF_DEVICE_ERROR, "CUDA does not work in a child forked after its first use");
    *table = plugin.table;
    return NF_OK;
}

/* ---- Devices ---- */

static nf_status open_device(nf_call *call, int32_t number, nf_device **opened) {
    nf_device *device = &call->opened[call->opened_count];
    *device = (nf_device){.table = &nf_cpu_table, .call = call, .number = number};
    device->threads = (int)nf_clamp(call->context.threads, 1, MAX_THREADS);
    if (number != NF_HOST) NF_TRY(cuda_table(call, &device->table));
    const nf_device_table *table = device->table;
    nf_status status = table->open(device);
    if (number != NF_HOST) nf_atomic_store(&plugin.cards, device->cards);
    NF_TRY(status);
    nf_open_arena(device, (nf_allocator){table->allocate, table->release, table->wait});
    call->opened_count++;
    *opened = device;
    return NF_OK;
}

static void close_device(nf_device *device) {
    if (!device) return;
    nf_pool_stop(device->pool);
    nf_close_arena(device);
    device->table->close(device);
}

/* Without the plug-in, the driver must stand for the card. Hiding every card is a way to ask for the CPU. */
static bool has_gpu(void) {
    if (plugin.table) return nf_atomic_load(&plugin.cards) > 0;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return !(visible && (!*visible || *visible == '-')) && nf_system_has_gpu_driver("");
}

static nf_status open_gpu_or_cpu(nf_call *call, int32_t number, bool data_on_gpu) {
    nf_status status = open_device(call, number, &call->device);
    if (status != NF_DEVICE_ERROR || data_on_gpu) return status;
    call->status = NF_OK;
    nf_error reason = call->error;
    NF_TRY(nf_tell(call, has_gpu() ? NF_WARNING : NF_NOTE, "using the CPU: %s", reason.message));
    return open_device(call, NF_HOST, &call->device);
}

nf_device_name nf_name_of(int32_t number) {
    nf_device_name name = {"cpu"};
    if (number != NF_HOST) (void)snprintf(name.text, sizeof name.text, "cuda:%d", number);
    return name;
}

/* Reads the `length` characters of one device's name. */
static bool read_name(const char *name, size_t length, int32_t nearest_gpu, int32_t *number) {
    *number = length == 3 ? NF_HOST : nearest_gpu;
    if (length <= 4) return length >= 3 && strncmp(name, length == 3 ? "cpu" : "cuda", length) == 0;
    if (length < 6 || length > 9 || strncmp(name, "cuda:", 5) != 0) return false;
    *number = (int32_t)strtol(name + 5, NULL, 10);
    return strspn(name + 5, "0123456789") == length - 5;
}

static nf_status read_list(nf_call *call, const char *list, int32_t nearest_gpu) {
    for (const char *name = list;; name += 1 + strspn(name + 1, " ")) {
        size_t length = strcspn(name, ",");
        NF_REQUIRE(call, call->listed_count < NF_MAX_DEVICES, "device lists more than %d devices",
                   NF_MAX_DEVICES);
        int32_t *number = &call->listed[call->listed_count++];
        NF_REQUIRE(call, read_name(name, length, nearest_gpu, number),
                   "device is \"%.64s\", but must be \"auto\", \"cpu\", \"cuda\" or like \"cuda:1\"", list);
        NF_REQUIRE(call, (*number == NF_HOST) == (call->listed[0] == NF_HOST),
                   "device is \"%.64s\", but a list must not mix the CPU with GPUs", list);
        name += length;
        if (!*name) return NF_OK;
    }
}

static nf_status open_named(nf_call *call, const char *name, const nf_matrix *data) {
    bool data_on_gpu = data && data->device >= 0, all = name && strcmp(name, "all") == 0;
    int32_t nearest_gpu = data_on_gpu ? data->device : (int32_t)call->communicator.local_rank;
    call->any_card = !data_on_gpu && !(name && strchr(name, ':'));
    if (name && !all && strcmp(name, "auto") != 0) {
        NF_TRY(read_list(call, name, nearest_gpu));
        NF_TRY(open_device(call, call->listed[0], &call->device));
        call->listed[0] = call->device->number;
        return NF_OK;
    }
    NF_TRY(open_gpu_or_cpu(call, nearest_gpu, data_on_gpu));
    call->listed[call->listed_count++] = call->device->number;
    for (int32_t card = 0; all && card < nf_min(call->device->cards, NF_MAX_DEVICES); card++)
        if (card != call->device->number) call->listed[call->listed_count++] = card;
    return NF_OK;
}

nf_status nf_device_reaching(nf_call *call, int32_t number, nf_device **device) {
    bool reaches = number == NF_HOST || call->device->number != NF_HOST;
    if (!reaches && !call->copier) NF_TRY(open_device(call, number, &call->copier));
    *device = reaches ? call->device : call->copier;
    return NF_OK;
}

/* ---- Calls ---- */

static nf_status read_communicator(nf_call *call, const nf_communicator *given) {
    nf_communicator *own = &call->communicator;
    *own = (nf_communicator)NF_COMMUNICATOR_INIT;
    NF_TRY(nf_read_options(call, "communicator", given, own));
    NF_REQUIRE(call, own->rank >= 0 && own->rank < own->ranks && own->ranks <= MAX_RANKS,
               "communicator has rank %lld of %lld, but ranks count from 0, and there may be up to %d",
               (long long)own->rank, (long long)own->ranks, MAX_RANKS);
    NF_REQUIRE(call, own->local_rank >= 0 && own->local_rank < MAX_RANKS,
               "communicator.local_rank is %lld, but must be from 0 to %d", (long long)own->local_rank,
               MAX_RANKS - 1);
    NF_REQUIRE(call, own->exchange, "communicator.exchange is NULL");
    if (own->ranks > 1) call->context.communicator = own;
    return NF_OK;
}

static nf_status read_context(nf_call *call, const nf_context *context, nf_call_mode mode) {
    *call = (nf_call){
        .context = NF_CONTEXT_INIT, .brief = mode == NF_BRIEF, .ranks = 1, .caller = pthread_self()};
    NF_TRY(nf_read_options(call, "context", context, &call->context));
    const nf_communicator *communicator = call->context.communicator;
    call->context.communicator = NULL;
    if (communicator && mode == NF_WITH_RANKS) NF_TRY(read_communicator(call, communicator));
    if (call->context.reserved) call->internal = *(const nf_internal_options *)call->context.reserved;
    int64_t limit = call->context.memory_limit, threads = call->context.threads;
    NF_REQUIRE(call, limit >= 0, "memory_limit is %lld, but must not be negative", (long long)limit);
    NF_REQUIRE(call, threads >= 0, "threads is %lld, but must not be negative", (long long)threads);
    if (!threads) call->context.threads = nf_default_threads(call);
    nf_budget_open(call, 1);
    return open_device(call, NF_HOST, &call->host);
}

static nf_status limit_memory(nf_call *call) {
    int64_t limit = call->context.memory_limit;
    if (limit) call->device->limit = nf_min(call->device->limit, limit);
    return NF_OK;
}

nf_status nf_begin_as(nf_call *call, const nf_context *context, const nf_matrix *data, nf_call_mode mode) {
    NF_TRY(read_context(call, context, mode));
    NF_TRY(open_named(call, call->context.device, data));
    NF_REQUIRE(call, call->listed_count == 1 || !call->context.communicator,
               "device is \"%.64s\", but each rank takes one device: start a rank for each",
               call->context.device);
    return limit_memory(call);
}

nf_status nf_begin_to_free(nf_call *call, int32_t number) {
    nf_device_name name = nf_name_of(number);
    nf_internal_options internal = {.isa = "scalar"};
    nf_context context = {sizeof context, .device = name.text, .reserved = &internal};
    nf_status status = nf_begin_as(call, &context, NULL, NF_BRIEF);
    call->context.device = NULL;
    call->context.reserved = NULL;
    return status;
}

nf_status nf_open_rank(nf_call *call) {
    nf_budget_open(call, call->lead->listed_count);
    NF_TRY(open_device(call, NF_HOST, &call->host));
    NF_TRY(open_device(call, call->listed[0], &call->device));
    return limit_memory(call);
}

nf_status nf_end(nf_call *call, nf_status status, nf_error *error) {
    if (status == NF_OK) status = nf_stage(call, NULL);
    /* Even after a failure, nothing may still be reading the caller's memory or the host's arena. */
    bool waits = call->device && !(call->queued && status == NF_OK);
    nf_status waited = waits ? call->device->table->wait(call->device) : NF_OK;
    if (status == NF_OK) status = waited;
    if (call->device && call->internal.peak_bytes) *call->internal.peak_bytes = call->device->peak;
    close_device(call->device);
    close_device(call->copier);
    close_device(call->host);
    if (error) *error = status == NF_OK ? (nf_error){""} : call->error;
    return status;
}

const char *nf_version(void) {
    return NF_VERSION;
}

static nf_status describe(nf_call *call, nf_device_info *given) {
    NF_REQUIRE(call, given, "info is NULL");
    nf_device *device = call->device;
    nf_device_info info = NF_DEVICE_INFO_INIT;
    NF_DO(device, describe, &info);
    (void)snprintf(info.device, sizeof info.device, "%s", nf_name_of(device->number).text);
    if (given->size > offsetof(nf_device_info, free_memory)) /* asking takes time */
        info.free_memory = device->number == NF_HOST ? nf_system_free_memory("").resident : device->limit;
    nf_write_report(given, &info);
    return NF_OK;
}

nf_status nf_describe_device(const char *device, nf_device_info *info, nf_error *error) {
    nf_call call;
    nf_context context = NF_CONTEXT_INIT;
    context.device = device;
    nf_status status = nf_begin(&call, &context, NULL);
    if (status == NF_OK) status = describe(&call, info);
    return nf_end(&call, status, error);
}
