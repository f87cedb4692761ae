/* The library on machines that are not at hand: with several cards, cards without memory pools, and cards
 * that it cannot use. mock_cards.cu states the rules that it is held to. */
#include "cuda/mock_cards.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/faults.h"

static const mock_machine USUAL = {.driver = 1, .cards = MOST_CARDS, .capability = 86, .code = 80};

static bool plug_in_missing, driver_installed;

WRAP(void *, dlopen, const char *path, int flags) {
    (void)path, (void)flags;
    return plug_in_missing ? REAL(dlopen)("/no/plug-in", flags) : &plug_in_missing;
}

WRAP(const void *, dlsym, void *library, const char *name) {
    (void)library;
    return mock_symbol(name);
}

WRAP(bool, nf_system_has_gpu_driver, const char *root) {
    (void)root;
    return driver_installed;
}

/* ---- Several cards ---- */

/* The hash of a job's results, with what it needs made on `first`. */
static uint64_t run_on(const job *j, action *prepare, const char *first, const char *devices) {
    client c;
    open_client(&c, 0, 1);
    c.context.device = first;
    must(prepare, &c);
    c.context.device = devices;
    uint64_t hash = must(j->act, &c);
    clear_client(&c);
    EXPECT(blocks_held() == 0, "%s left %lld blocks", j->name, (long long)blocks_held());
    EXPECT(current_card() == NF_HOST, "%s left cuda:%d current", j->name, current_card());
    return hash;
}

static void run_jobs(mock_machine machine) {
    for (const job *j = JOBS; j < JOBS + JOB_COUNT; j++) {
        const char *devices = j->reach == ONE_DEVICE ? "cuda:1" : "cuda:1,cuda:2";
        if (j->reach == ONE_DEVICE && !machine.lacks_pools) continue;
        EXPECT(run_on(j, j->prepare, "cuda:1", devices) == run_on(j, j->prepare, "cuda:2", "cuda:2"),
               "%s gave other bits", j->name);
    }
    EXPECT(opened_cards() == 6, "cuda:0 was opened");
    /* Each of the two cards has a trial of two copies. */
    EXPECT((direct_copies() > 4) == (machine.links == LINKED && !machine.lacks_pools),
           "%lld copies were direct", (long long)direct_copies());
}

static void move_index(void) {
    action *build = job_named("index, build")->act;
    const char *names[] = {"index, beam search", "index, scan", "index, add many", "index, save"};
    for (int64_t i = 0; i < COUNT(names); i++) {
        const job *j = job_named(names[i]);
        uint64_t right = run_on(j, build, "cuda:1", "cuda:1");
        EXPECT(run_on(j, build, "cuda:1", "cuda:2") == right, "%s gave other bits on another card", j->name);
        EXPECT(run_on(j, build, "cuda:0", "cuda:1,cuda:2") == right, "%s gave other bits on two", j->name);
    }
}

/* Neighbours of rows that lie on one device, into results that lie on another. Both are strided unless
 * `dense`. */
static uint64_t link_rows(const char *devices, int rows_card, int results_card, bool dense) {
    static float rows[ROWS][WIDTH + 1];
    static results found;
    int64_t gap = !dense, stride = WIDTH + gap, k = K - 1;
    for (int64_t i = 0; i < ROWS * (int64_t)WIDTH; i++)
        ((float *)rows)[i / WIDTH * stride + i % WIDTH] = (float)nf_uniform(3, (uint64_t)i);
    memset(&found, 0, sizeof found);
    results *out = results_card == NF_HOST ? &found : callers_array(results_card, &found, sizeof found);
    nf_matrix data = {rows_card == NF_HOST ? rows : callers_array(rows_card, rows, sizeof rows),
                      NF_FLOAT32,
                      rows_card,
                      ROWS,
                      WIDTH,
                      stride},
              distances = {out->reals, NF_FLOAT32, results_card, ROWS, k, k + gap},
              ids = {out->ids, NF_INT64, results_card, ROWS, k, k + gap};
    client c;
    open_client(&c, 0, 1);
    c.context.device = devices;
    nf_status status = nf_knn(&c.context, &data, &data, NF_EUCLIDEAN, &distances, &ids, &c.error);
    EXPECT(status == NF_OK, "on %s: %s", devices, c.error.message);
    c.out = *out;
    return hash_of_results(&c);
}

static void use_callers_arrays(void) {
    for (int dense = 0; dense < 2; dense++) {
        uint64_t right = link_rows("cpu", NF_HOST, NF_HOST, dense);
        EXPECT(link_rows("cuda:1,cuda:2", 1, 1, dense) == right, "two cards gave other bits");
        EXPECT(link_rows("cpu", 1, 2, dense) == right, "the CPU, between two cards, gave other bits");
    }
}

static void try_cards(const char *name, mock_links links, bool lacks_pools) {
    mock_machine machine = USUAL;
    machine.links = links;
    machine.lacks_pools = lacks_pools;
    if (!begin_case(name)) return;
    start_machine(machine);
    run_jobs(machine);
    use_callers_arrays();
    move_index();
}

/* ---- Choosing a device ---- */

static int keep_warning(void *user, nf_event_kind kind, const char *text, double fraction) {
    (void)fraction;
    if (kind == NF_WARNING) (void)snprintf(user, sizeof(nf_error), "%s", text);
    return 0;
}

/* "auto" takes the CPU and "cuda" fails, both for `reason`. The first warns if `warns`. */
static bool passes_over(const char *reason, bool warns) {
    nf_error warning = {""}, error;
    nf_context context = {sizeof context, .device = "auto", .callback = keep_warning,
                          .user = warning.message};
    nf_call call;
    nf_status status = nf_begin(&call, &context, NULL);
    bool right = status == NF_OK && call.device->number == NF_HOST;
    right &= nf_end(&call, status, &error) == NF_OK && current_card() == NF_HOST;
    right &= warns ? strstr(warning.message, "using the CPU") && strstr(warning.message, reason)
                   : !*warning.message;
    nf_device_info info = NF_DEVICE_INFO_INIT;
    right &= nf_describe_device("cuda", &info, &error) == NF_DEVICE_ERROR && strstr(error.message, reason);
    EXPECT(right, "expected \"%s\", but got the warning \"%s\" and the error \"%s\"", reason, warning.message,
           error.message);
    return right;
}

static void pass_over_in_child(const char *reason, bool warns) {
    int status = 1;
    pid_t child = fork();
    if (child == 0) _exit(!passes_over(reason, warns));
    EXPECT(waitpid(child, &status, 0) == child && status == 0, "the child failed");
}

/* Before this process loads the plug-in. */
static void lack_plug_in(void) {
    plug_in_missing = true;
    (void)unsetenv("CUDA_VISIBLE_DEVICES");
    pass_over_in_child("plug-in", false);
    driver_installed = true;
    pass_over_in_child("plug-in", true);
    (void)setenv("CUDA_VISIBLE_DEVICES", "", 1);
    pass_over_in_child("plug-in", false);
    (void)unsetenv("CUDA_VISIBLE_DEVICES");
    plug_in_missing = driver_installed = false;
}

static void lack_cards(void) {
    static const struct {
        mock_machine machine;
        const char *reason;
        bool warns;
        unsigned opened;
    } cases[] = {{{.driver = 0}, "no NVIDIA driver", false, 0},
                 {{.driver = 1}, "no GPU can be used", false, 0},
                 {{.driver = -1, .cards = 1}, "the NVIDIA driver is for CUDA 11.4", true, 0},
                 {{.driver = 1, .cards = 1, .capability = 70}, "capability 7.0, but 7.5", true, 0},
                 {{.driver = 1, .cards = 1, .capability = 120}, "NF_CUDA_ARCHITECTURES=120", true, 1}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        start_machine(cases[i].machine);
        passes_over(cases[i].reason, cases[i].warns);
        EXPECT(opened_cards() == cases[i].opened, "for \"%s\", a card was opened needlessly",
               cases[i].reason);
        pass_over_in_child("forked", cases[i].warns);
    }
}

static void choose_kernels(void) {
    static const struct {
        int capability, code;
        bool loads_hopper, hopper;
    } cases[] = {{75, 75, false, false}, {90, 90, true, true},    {90, 90, false, false},
                 {90, 75, true, false},  {100, 80, false, false}, {120, 90, false, false}};
    for (int64_t i = 0; i < COUNT(cases); i++) {
        start_machine(
            (mock_machine){1, 1, cases[i].capability, cases[i].code, .loads_hopper = cases[i].loads_hopper});
        nf_call call;
        nf_status status = nf_begin(&call, NULL, NULL);
        EXPECT(status == NF_OK && call.device->number == 0 && chooses_hopper(call.device) == cases[i].hopper,
               "a card of %d with kernels for %d", cases[i].capability, cases[i].code);
        EXPECT(nf_end(&call, status, NULL) == NF_OK, "the call failed");
    }
}

int main(int argc, char **argv) {
    if (begin_case("without the plug-in")) lack_plug_in();
    start_machine(USUAL);
    start_tests(argc, argv);
    open_fixture();
    if (begin_case("without a usable card")) lack_cards();
    if (begin_case("Hopper's kernels")) choose_kernels();
    try_cards("cards apart", APART, false);
    try_cards("cards that reach each other", LINKED, false);
    try_cards("cards that lose direct copies", LOSSY, false);
    try_cards("cards without pools", LINKED, true);
    close_fixture();
    return finish_tests();
}
