/* In fp32 each element of a product is one chain of fused multiply-adds, to the bit. */
#include <math.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "base/random.h"
#include "nn/cpu/backend.h"
#include "support/check.h"
#include "support/sweeps.h"

static sw_matrix random_matrix(int64_t rows, int64_t cols, uint64_t site)
{
    float *values = malloc((size_t)(rows * cols) * sizeof *values);
    assert_non_null(values);
    sw_random_fill_normal(sw_random_make(0, SW_RANDOM_TEST, site, 0, 0), 0, rows * cols, 1, values);
    return sw_matrix_dense(values, SW_F32, rows, cols);
}

static float element(sw_matrix matrix, bool swap, int64_t row, int64_t col)
{
    const float *values = matrix.data;
    return swap ? values[col * matrix.stride + row] : values[row * matrix.stride + col];
}

static void check_product(const sw_backend *backend, const int64_t shape[3], unsigned options)
{
    int64_t rows = shape[0], cols = shape[1], depth = shape[2];
    sw_matmul_args args = {
        .transpose_a = options & 1, .transpose_b = options & 2, .accumulate = options & 4};
    args.a = args.transpose_a ? random_matrix(depth, rows, 0) : random_matrix(rows, depth, 0);
    args.b = args.transpose_b ? random_matrix(cols, depth, 1) : random_matrix(depth, cols, 1);
    args.out = random_matrix(rows, cols, 2);
    sw_matrix start = random_matrix(rows, cols, 2);
    if (!args.accumulate) args.bias = sw_matrix_rows(start, 0, 1);
    assert_ok(backend->kernels.matmul(backend->state, &args));
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < cols; col++) {
            float sum = element(start, false, args.accumulate ? row : 0, col);
            for (int64_t at = 0; at < depth; at++)
                sum = fmaf(element(args.a, args.transpose_a, row, at),
                           element(args.b, args.transpose_b, at, col), sum);
            assert_true(element(args.out, false, row, col) == sum);
        }
    free(args.a.data);
    free(args.b.data);
    free(args.out.data);
    free(start.data);
}

static void test_every_level_gives_the_chain_s_bits(void **unused)
{
    (void)unused;
    static const int64_t shapes[][3] = {{1, 277, 77}, {37, 211, 531}, {70, 16, 300}, {16, 50, 16}};
#ifdef __x86_64__
    sw_isa lowest = SW_ISA_AVX2; /* SSE2 has no fused multiply-add */
#else
    sw_isa lowest = SW_ISA_BASELINE;
#endif
    if (sw_cpu_isa() < lowest) skip();
    for (sw_isa isa = sweeps_are_sampled() ? sw_cpu_isa() : lowest; isa <= sw_cpu_isa(); isa++) {
        sw_cpu_options options;
        sw_backend backend;
        assert_ok(sw_cpu_choose(isa, &options));
        assert_ok(sw_backend_create_cpu(&(sw_cpu_options){.loops = options.loops}, 2, &backend));
        for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
            for (unsigned mix = 0; mix < 8; mix++) check_product(&backend, shapes[i], mix);
        sw_backend_destroy(&backend);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_level_gives_the_chain_s_bits)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
