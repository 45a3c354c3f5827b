/* The CUDA kernels in the op harness: in emulation, or on a GPU as gpu_test_ops. */
#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "nn/cuda/state.h"
#include "nn/harness/harness.h"
#include "nn/suite.h"
#include "support/check.h"

static subjects all;

/* A kernel of the harness, called as in the case named `like`, at sizes that matter on a GPU. */
typedef struct resized_case {
    const char *like;
    sw_kernel_case sizes;
} resized_case;

#define MATMUL "matmul, small and odd"
#define ATTENTION "attention, short"
#define CACHED "attention, one more token"

#define SIZES(name_, rows_, cols_, depth_)                                                         \
    .name = (name_), .rows = (rows_), .cols = (cols_), .depth = (depth_)

static resized_case resized[] = {
    {MATMUL,
     {SIZES("matmul, ragged columns", 9, 1027, 16), .varied = TRANSPOSE_B | FP32_OUT,
      .always = BIAS}},
    {MATMUL,
     {SIZES("matmul, ragged rows", 1027, 16, 9), .varied = ACCUMULATE | FP32_OUT,
      .always = TRANSPOSE_A}},
    {MATMUL,
     {SIZES("matmul, ragged depth", 9, 16, 1027), .varied = ACCUMULATE | BIAS | TRANSPOSE_B}},
    {MATMUL, {SIZES("matmul, one token", 1, 16, 16), .varied = TRANSPOSE_B, .always = BIAS}},
    {"matmul with GELU",
     {SIZES("matmul with GELU, one token", 1, 16, 16), .varied = BACKWARD, .always = BIAS,
      .rounds_twice = true}},
    {"matmul with a bias's gradient",
     {SIZES("matmul with a bias's gradient, one token", 16, 16, 1), .varied = TRANSPOSE_B}},
    {"column sum", {SIZES("column sum, many slabs", 17000, 9, 0), .varied = ACCUMULATE}},
    {"scatter", {SIZES("scatter, shared buckets", 300, 8, 5003), .always = FP32_OUT}},
    {"scatter", {SIZES("scatter, one busy id", 500, 264, 3), .varied = NO_IDS, .always = FP32_OUT}},
    {"norm",
     {SIZES("norm, wider than a block", 2, 8300, 0), .varied = RMS | RESIDUAL,
      .always = DROPOUT | BIAS, .rounds_twice = true}},
    {"norm backward",
     {SIZES("norm backward, wider than a block", 3, 8300, 0), .varied = IN_PLACE,
      .always = RESIDUAL | DROPOUT | VECTORS}},
    {"norm backward",
     {SIZES("norm backward, wider than shared memory", 2, 12300, 0), .always = VECTORS}},
    {"cross-entropy",
     {SIZES("cross-entropy, GPT-2's", 2, 50257, 0), .varied = NARROW,
      .always = BACKWARD | IN_PLACE}},
    {ATTENTION,
     {SIZES("tensor cores, several blocks", 270, 8, 0), .varied = CAUSAL,
      .always = GROUPED | DROPOUT, .rounds_twice = true}},
    {ATTENTION,
     {SIZES("tensor cores, no dropout", 140, 8, 0), .varied = CAUSAL, .always = LARGE_VALUES,
      .rounds_twice = true}},
    {ATTENTION,
     {SIZES("tensor cores, wide heads", 131, 72, 0), .always = CAUSAL | GROUPED | DROPOUT,
      .rounds_twice = true}},
    {ATTENTION,
     {SIZES("tensor cores, widest heads", 37, 128, 0), .varied = CAUSAL, .rounds_twice = true}},
    {ATTENTION, {SIZES("tensor cores, NaN", 19, 8, 0), .varied = CAUSAL, .always = POISONED}},
    {ATTENTION,
     {SIZES("window on tensor cores", 300, 8, 0), .varied = CAUSAL, .always = GROUPED | DROPOUT,
      .window = 37, .rounds_twice = true}},
    {ATTENTION,
     {SIZES("window on tensor cores, wide heads", 150, 72, 0), .always = DROPOUT, .window = 17,
      .rounds_twice = true}},
    {CACHED,
     {SIZES("window on tensor cores, more tokens", 140, 16, 177), .window = 70,
      .rounds_twice = true}},
    {CACHED,
     {SIZES("tensor cores, many more tokens", 140, 16, 77), .always = GROUPED,
      .rounds_twice = true}},
};

static void check_resized(void **which)
{
    resized_case *self = *which;
    for (int i = 0; i < sw_kernel_case_count; i++)
        if (strcmp(sw_kernel_cases[i].name, self->like) == 0)
            self->sizes.launch = sw_kernel_cases[i].launch;
    assert_non_null(self->sizes.launch);
    assert_ok(sw_harness_check(&self->sizes, all.each, all.count));
}

static int run_resized_tests(void)
{
    struct CMUnitTest tests[SW_COUNT_OF(resized)];
    for (size_t i = 0; i < SW_COUNT_OF(resized); i++)
        tests[i] =
            (struct CMUnitTest){resized[i].sizes.name, check_resized, .initial_state = &resized[i]};
    return cmocka_run_group_tests_name("sizes of a GPU", tests, NULL, NULL);
}

static void set_scratch(int64_t size_bytes)
{
    for (int i = 0; i < all.each[0].twin_count; i++)
        ((sw_cuda_state *)all.each[0].twins[i].state)->scratch_bytes = size_bytes;
}

static void test_large_operands_make_do_with_the_scratch(void **unused)
{
    (void)unused;
    resized_case cases[] = {
        {MATMUL, {SIZES("matmul in bands", 9, 16, 1027), .varied = ACCUMULATE | BIAS}},
        {"column sum", {SIZES("column sum in two slabs", 700, 30, 0), .varied = GATED}},
        {"column sum", {SIZES("column sum in one slab", 700, 70, 0)}},
        {"norm backward", {SIZES("norm backward in two slabs", 41, 13, 0), .always = VECTORS}},
        {"norm backward", {SIZES("norm backward without slabs", 9, 70, 0), .always = VECTORS}}};
    set_scratch(256);
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) check_resized(&(void *){&cases[i]});
    set_scratch(SW_CUDA_SCRATCH_BYTES);
}

static void *device_copy(const void *host, int64_t size_bytes)
{
    const sw_backend *backend = &all.each[0].twins[0];
    void *memory = NULL;
    assert_ok(backend->kernels.allocate(backend->state, size_bytes, &memory));
    if (host) assert_ok(backend->kernels.upload(backend->state, memory, host, size_bytes));
    return memory;
}

static void test_transfers_outgrow_their_pinned_memory(void **unused)
{
    (void)unused;
    const sw_backend *backend = &all.each[0].twins[0];
    const int64_t count = 5000003, size_bytes = count * 4, piece = 1000, piece_count = 40;
    int32_t *sent = sw_calloc((size_t)count, 4), *received = sw_calloc((size_t)count, 4);
    assert_true(sent && received);
    for (int32_t i = 0; i < count; i++) sent[i] = i;
    int32_t *memory = device_copy(sent, size_bytes);
    for (int64_t i = 0; i <= piece_count; i++)
        assert_ok(backend->kernels.download(backend->state, received + i * piece,
                                            memory + i * piece,
                                            4 * (i < piece_count ? piece : count - i * piece)));
    assert_ok(backend->kernels.finish(backend->state));
    assert_int_equal(memcmp(sent, received, (size_t)size_bytes), 0);
    backend->kernels.release(backend->state, memory, size_bytes);
    sw_free(sent);
    sw_free(received);
}

#ifdef SW_EMULATED
#define ONES_SIDE 8
#else
#define ONES_SIDE 768 /* at which cuBLASLt has been seen to split the depth, and lose its end */
#endif

static void expect_all(const sw_backend *backend, sw_matrix matrix, float expected)
{
    static float values[(ONES_SIDE + 1) * ONES_SIDE];
    int64_t count = matrix.rows * matrix.cols;
    assert_in_range(count, 1, SW_COUNT_OF(values));
    assert_ok(backend->kernels.download(backend->state, values, matrix.data, 4 * count));
    assert_ok(backend->kernels.finish(backend->state));
    for (int64_t i = 0; i < sw_min(count, SW_COUNT_OF(values)); i++)
        if (values[i] != expected) fail_msg("a sum of %g ones is %g", expected, values[i]);
    assert_ok(backend->kernels.zero(backend->state, &matrix));
}

static void test_a_deep_product_of_ones_loses_no_term(void **unused)
{
    (void)unused;
    enum {
        MOST_DEPTH = 11528
    };
    /* The first leaves 64 terms over when it is split into 128 parts. */
    const int64_t depths[] = {8256, 11521, 11522, 11523, 11524, 11525, 11526, 11527, MOST_DEPTH};
    static uint16_t ones[MOST_DEPTH * ONES_SIDE];
    for (size_t i = 0; i < SW_COUNT_OF(ones); i++) ones[i] = sw_f32_to_bf16(1);
    const sw_backend *backend = &all.each[0].twins[0];
    const int64_t results_bytes = 4 * (ONES_SIDE + 1) * ONES_SIDE;
    void *operand = device_copy(ones, sizeof ones);
    sw_matrix results =
        sw_matrix_dense(device_copy(NULL, results_bytes), SW_F32, ONES_SIDE + 1, ONES_SIDE);
    sw_matrix out = sw_matrix_rows(results, 0, ONES_SIDE);
    for (size_t i = 0; i < SW_COUNT_OF(depths); i++) {
        int64_t depth = depths[i];
        sw_matrix tall = sw_matrix_dense(operand, SW_BF16, depth, ONES_SIDE);
        sw_matrix wide = sw_matrix_dense(operand, SW_BF16, ONES_SIDE, depth);
        for (int form = 0; form < 4; form++) {
            sw_matmul_args args = {form & 1 ? tall : wide, form & 2 ? wide : tall, form & 1,
                                   form & 2, .out = out};
            assert_ok(backend->kernels.matmul(backend->state, &args));
            expect_all(backend, out, (float)depth);
        }
        for (sw_fusion fusion = SW_SUM_A; fusion <= SW_SUM_B; fusion++) {
            sw_fused_matmul_args args = {{tall, tall, true, .out = out},
                                         fusion,
                                         .sum.row = sw_matrix_rows(results, ONES_SIDE, 1)};
            assert_ok(backend->kernels.fused_matmul(backend->state, &args));
            expect_all(backend, results, (float)depth);
        }
    }
    backend->kernels.release(backend->state, operand, sizeof ones);
    backend->kernels.release(backend->state, results.data, results_bytes);
}

/* The ties are within a chunk, a warp and a block, and between two chunks of one thread. */
static void test_the_first_of_equal_logits_wins(void **unused)
{
    (void)unused;
    enum {
        ROWS = 8,
        COLS = 9000
    };
    static const int32_t labels[ROWS] = {2, 5, 9, 100, 40, 4000, 3, 8195};
    static float logits[ROWS][COLS];
    for (int row = 0; row < ROWS; row++)
        logits[row][labels[row]] = logits[row][labels[row ^ 1]] = 1;
    const sw_backend *backend = &all.each[0].twins[0];
    sw_row_score scores[ROWS];
    sw_cross_entropy_args args = {
        .logits = sw_matrix_dense(device_copy(logits, sizeof logits), SW_F32, ROWS, COLS),
        .labels = device_copy(labels, sizeof labels),
        .scores = sw_matrix_dense(device_copy(NULL, sizeof scores), SW_F32, ROWS, 2)};
    assert_ok(backend->kernels.cross_entropy(backend->state, &args));
    assert_ok(backend->kernels.download(backend->state, scores, args.scores.data, sizeof scores));
    assert_ok(backend->kernels.finish(backend->state));
    for (int row = 0; row < ROWS; row++) assert_int_equal(scores[row].prediction, labels[row & ~1]);
    backend->kernels.release(backend->state, args.logits.data, sizeof logits);
    backend->kernels.release(backend->state, (void *)args.labels, sizeof labels);
    backend->kernels.release(backend->state, args.scores.data, sizeof scores);
}

static int run_all(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_deep_product_of_ones_loses_no_term),
        cmocka_unit_test(test_large_operands_make_do_with_the_scratch),
        cmocka_unit_test(test_transfers_outgrow_their_pinned_memory),
        cmocka_unit_test(test_the_first_of_equal_logits_wins)};
    return run_kernel_tests(&all) + run_resized_tests() + run_gradient_tests(&all) +
           cmocka_run_group_tests_name("backend", tests, NULL, NULL);
}

/* An argument is a pattern of the tests to run. */
int main(int argc, char **argv)
{
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.device = SW_DEVICE_CUDA;
    const sw_device *device = NULL;
    sw_status status = sw_device_open(&config, 0, &device);
    /* Blocks and warps run in another order each time, and the twin must give the same bits. */
    sw_subject *cuda = &all.each[all.count++];
    *cuda = (sw_subject){.name = "CUDA"};
    while (status == SW_OK && cuda->twin_count < 2)
        status = sw_backend_create_cuda(device, &cuda->twins[cuda->twin_count++]);
    if (status != SW_OK) fprintf(stderr, "%s\n", sw_last_error());
    int failures = status == SW_OK ? run_all() : 1;
    subjects_release(&all);
    if (device) device->destroy(device);
    return failures != 0;
}
