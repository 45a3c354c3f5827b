/* bf16 products of several blocks on every side, which are too large for the reference. Their
 * values are small whole numbers, so any order of adding gives the exact sum. */
#include <stdlib.h>

#include "base/half.h"
#include "nn/cpu/backend.h"
#include "support/check.h"
#include "support/sweeps.h"

extern const sw_loops emulated_tile_loops;

static int value_at(int64_t side, int64_t depth, uint64_t salt)
{
    uint64_t mixed = ((uint64_t)(side * 4099 + depth) + salt) * 0x9e3779b97f4a7c15U;
    return (int)((mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9U >> 40) % 3 - 1;
}

static sw_matrix operand(int64_t side, int64_t depth, bool depth_is_rows, uint64_t salt)
{
    uint16_t *values = malloc((size_t)(side * depth) * sizeof *values);
    assert_non_null(values);
    for (int64_t i = 0; i < side; i++)
        for (int64_t at = 0; at < depth; at++)
            values[depth_is_rows ? at * side + i : i * depth + at] =
                sw_f32_to_bf16((float)value_at(i, at, salt));
    return sw_matrix_dense(values, SW_BF16, depth_is_rows ? depth : side,
                           depth_is_rows ? side : depth);
}

static void check_product(const sw_backend *backend, int64_t rows, int64_t cols, int64_t depth,
                          unsigned options)
{
    enum {
        SALT_A = 1,
        SALT_B = 1 << 30,
        SALT_OUT = 1 << 28
    };
    sw_matmul_args args = {
        .transpose_a = options & 1, .transpose_b = options & 2, .accumulate = true};
    args.a = operand(rows, depth, args.transpose_a, SALT_A);
    args.b = operand(cols, depth, !args.transpose_b, SALT_B);
    args.out = operand(rows, cols, false, SALT_OUT);
    assert_ok(backend->kernels.matmul(backend->state, &args));
    const uint16_t *out = args.out.data;
    for (int64_t index = 0; index < rows * cols; index += rows / 8 * 2 + 1) {
        int64_t row = index / cols, col = index % cols;
        int sum = value_at(row, col, SALT_OUT);
        for (int64_t at = 0; at < depth; at++)
            sum += value_at(row, at, SALT_A) * value_at(col, at, SALT_B);
        assert_true(sw_bf16_to_f32(out[index]) == (float)sum);
    }
    free(args.a.data);
    free(args.b.data);
    free(args.out.data);
}

static void check_loops(const sw_loops *loops)
{
    sw_backend backend;
    assert_ok(sw_backend_create_cpu(&(sw_cpu_options){.loops = loops}, 1, &backend));
    for (unsigned options = 0; options < 4; options++)
        check_product(&backend, 35, 1101, 1031, options);
    if (!sweeps_are_sampled()) check_product(&backend, 1061, 1021, 1031, 2);
    sw_backend_destroy(&backend);
}

static void test_the_best_level_sums_exactly(void **unused)
{
    (void)unused;
    sw_cpu_options options;
    assert_ok(sw_cpu_choose(sw_cpu_isa(), &options));
    check_loops(options.loops);
}

static void test_emulated_tiles_sum_exactly(void **unused)
{
    (void)unused;
    check_loops(&emulated_tile_loops);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_best_level_sums_exactly),
                                       cmocka_unit_test(test_emulated_tiles_sum_exactly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
