/* The 8-bit product on values that the harness's random ones never come near. */
#include <math.h>

#include "nn/cpu/backend.h"
#include "nn/reference/reference.h"
#include "support/check.h"

enum {
    SIDE = 32,
    DEPTH = 2 * SW_INT8_BLOCK
};

static uint16_t lines[SIDE][DEPTH];
static float results[SIDE][SIDE];

static sw_matrix operand(void)
{
    return sw_matrix_dense(lines, SW_BF16, SIDE, DEPTH);
}

static sw_matmul_args lines_times_lines(float out[SIDE][SIDE])
{
    return (sw_matmul_args){operand(), operand(), .transpose_b = true,
                            .out = sw_matrix_dense(out, SW_F32, SIDE, SIDE)};
}

/* Leaves the reference's results in `results`. All that this processor runs must agree. */
static void multiply_everywhere(void)
{
    static sw_int8_memory memory;
    sw_matmul_args args = lines_times_lines(results);
    assert_ok(sw_backend_reference().kernels.int8_matmul(NULL, &args));
    for (sw_isa isa = SW_ISA_BASELINE; isa <= sw_cpu_isa(); isa++)
        for (int with_dots = 0; with_dots <= sw_cpu_has_byte_dots(isa); with_dots++) {
            float out[SIDE][SIDE];
            args = lines_times_lines(out);
            sw_cpu_int8_product(isa, with_dots)(&args, &memory);
            for (int i = 0; i < SIDE; i++)
                for (int j = 0; j < SIDE; j++)
                    assert_true(isnan(results[i][j]) ? isnan(out[i][j])
                                                     : out[i][j] == results[i][j]);
        }
}

static double exact_product(int i, int j)
{
    double sum = 0;
    for (int k = 0; k < DEPTH; k++) sum += sw_get(operand(), i, k) * sw_get(operand(), j, k);
    return sum;
}

static void assert_close_to_exact(void)
{
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++)
            assert_true(fabs(results[i][j] - exact_product(i, j)) <=
                        0.04 * sqrt(exact_product(i, i) * exact_product(j, j)));
}

static void fill_with_waves(void)
{
    for (int i = 0; i < SIDE; i++)
        for (int k = 0; k < DEPTH; k++) sw_set(operand(), i, k, sin(i + 0.37 * k * (i + 1)));
}

/* A line times itself, or its negative, is the worst case for the 16-bit sums. */
static void test_no_sum_overflows_or_saturates(void **state)
{
    (void)state;
    for (int first_count = 1; first_count <= SW_INT8_BLOCK; first_count += SIDE / 2) {
        for (int i = 0; i < SIDE; i++)
            for (int k = 0; k < DEPTH; k++)
                sw_set(operand(), i, k,
                       k % SW_INT8_BLOCK < first_count + i / 2 ? i % 2 * 2 - 1 : 0);
        multiply_everywhere();
        assert_close_to_exact();
    }
}

static void test_an_outlier_costs_only_its_own_block(void **state)
{
    (void)state;
    fill_with_waves();
    for (int k = 0; k < SW_INT8_BLOCK; k++) sw_set(operand(), 1, k, 0);
    multiply_everywhere();
    float before = results[0][1];
    sw_set(operand(), 0, 5, 1e6);
    multiply_everywhere();
    assert_true(before != 0 && results[0][1] == before);
    assert_close_to_exact();
}

static void test_lines_of_any_size_and_of_zeros(void **state)
{
    (void)state;
    fill_with_waves();
    for (int i = 0; i < SIDE; i++)
        for (int k = 0; k < DEPTH; k++)
            sw_set(operand(), i, k, i == 3 ? 0 : ldexp(sw_get(operand(), i, k), 3 * i - 48));
    multiply_everywhere();
    assert_close_to_exact();
}

static void test_what_is_not_finite_comes_through(void **state)
{
    (void)state;
    const float poisons[] = {NAN, INFINITY, -INFINITY};
    for (int k = 0; k < 12; k++) {
        fill_with_waves();
        for (int at = 0; at < DEPTH; at++) sw_set(operand(), 3, at, 0);
        sw_set(operand(), 9, 11 * k, poisons[k % 3]);
        multiply_everywhere();
        for (int i = 0; i < SIDE; i++)
            for (int j = 0; j < SIDE; j++)
                assert_true(!isfinite(results[i][j]) == (i == 9 || j == 9));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_sum_overflows_or_saturates),
        cmocka_unit_test(test_an_outlier_costs_only_its_own_block),
        cmocka_unit_test(test_lines_of_any_size_and_of_zeros),
        cmocka_unit_test(test_what_is_not_finite_comes_through),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
