#include "support/check.h"

#include <math.h>

#include "base/exact_sum.h"
#include "base/half.h"
#include "base/maths.h"
#include "base/random.h"

static void philox_gives_the_published_answers(void **state)
{
    (void)state;
    sw_random_block zeros = sw_random_block_at((sw_random){{0, 0}, {0, 0}}, 0);
    const uint32_t for_zeros[] = {0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8};
    assert_memory_equal(zeros.word, for_zeros, sizeof for_zeros);
    sw_random_block ones = sw_random_block_at((sw_random){{~0U, ~0U}, {~0U, ~0U}}, ~0ULL);
    const uint32_t for_ones[] = {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd};
    assert_memory_equal(ones.word, for_ones, sizeof for_ones);
}

static void normal_values_ignore_where_a_shard_is_cut(void **state)
{
    (void)state;
    static float whole[100000];
    float part[7];
    sw_random random = sw_random_make(1, SW_RANDOM_INIT, 2, 0, 0);
    sw_random_fill_normal(random, 0, 100000, 2.0F, whole);
    sw_random_fill_normal(random, 1001, 7, 2.0F, part);
    assert_memory_equal(part, whole + 1001, sizeof part);
    double sum = 0, squares = 0;
    for (int i = 0; i < 100000; i++) {
        sum += whole[i];
        squares += whole[i] * whole[i];
    }
    assert_true(fabs(sum / 100000) < 0.03 && fabs(squares / 100000 - 4) < 0.08);
}

static void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity)
{
    for (uint16_t low = 0; low + 1 < infinity; low++) {
        float middle = widen(low) + (widen(low + 1) - widen(low)) / 2;
        assert_int_equal(narrow(widen(low)), low);
        assert_int_equal(narrow(-widen(low)), low | 0x8000);
        assert_int_equal(narrow(nextafterf(middle, 0)), low);
        assert_int_equal(narrow(nextafterf(middle, INFINITY)), low + 1);
        assert_int_equal(narrow(middle), low + (low & 1));
    }
    assert_int_equal(narrow(3.4e38F), infinity);
    assert_true(isinf(widen(infinity)) && isnan(widen(narrow(NAN))));
}

static void sixteen_bit_types_round_to_nearest_even(void **state)
{
    (void)state;
    check_rounding(sw_bf16_to_f32, sw_f32_to_bf16, 0x7f80);
    check_rounding(sw_f16_to_f32, sw_f32_to_f16, 0x7c00);
    assert_true(sw_f16_to_f32(0x7bff) == 65504.0F && sw_f16_to_f32(1) == 0x1p-24F);
    assert_int_equal(sw_f32_to_f16(65520.0F), 0x7c00);
}

static void exact_sums_ignore_order_and_grouping(void **state)
{
    (void)state;
    sw_random random = sw_random_make(0, SW_RANDOM_TEST, 0, 0, 0);
    double terms[999];
    for (uint64_t i = 0; i < 999; i++)
        terms[i] = ldexp(sw_random_uniform(random, i) - 0.5, (int)(i * 7 % 600) - 300);
    sw_exact_sum forward = {0}, parts[3] = {0};
    for (int i = 0; i < 999; i++) sw_exact_sum_add(&forward, terms[i]);
    for (int i = 998; i >= 0; i--) sw_exact_sum_add(&parts[i % 3], terms[i]);
    sw_exact_sum_merge(&parts[2], &parts[0]);
    sw_exact_sum_merge(&parts[2], &parts[1]);
    assert_true(sw_exact_sum_value(&forward) == sw_exact_sum_value(&parts[2]));

    sw_exact_sum_add(&forward, -0.1);
    for (int i = 0; i < 999; i++) sw_exact_sum_add(&forward, -terms[i]);
    assert_true(sw_exact_sum_value(&forward) == -0.1);
    sw_exact_sum_add(&forward, 0x1.fp319);
    sw_exact_sum_add(&forward, INFINITY);
    assert_true(isinf(sw_exact_sum_value(&forward)));
    sw_exact_sum_add(&forward, NAN);
    assert_true(isnan(sw_exact_sum_value(&forward)));
}

static void assert_within(double ours, long double exact, double places)
{
    if (!(fabsl(ours - exact) <= places * 0x1p-52 * fabsl(exact)))
        fail_msg("%a is not %La", ours, exact);
}

static void elementary_functions_match_the_c_library_s_wider_ones(void **state)
{
    (void)state;
    sw_random random = sw_random_make(0, SW_RANDOM_TEST, 0, 0, 0);
    for (int i = 0; i < 20000; i++) {
        double unit = (sw_random_u32(random, (uint64_t)i) + 0.5) / 4294967297.0;
        double angle = ldexp(unit - 0.5, i % 40 - 12), any = ldexp(unit, i % 2050 - 1030);
        assert_within(sw_exp(1400 * (unit - 0.5)), expl(1400 * (unit - 0.5)), 1);
        assert_within(sw_log(any), logl(any), 1);
        assert_within(sw_log(0.5 + unit), logl(0.5 + unit), 1);
        assert_within(sw_pow(1e6, unit), powl(1e6, unit), 20);
        assert_within(sw_direction_of(angle).cosine, cosl(angle), 2);
        assert_within(sw_direction_of(angle).sine, sinl(angle), 2);
    }
    assert_true(sw_pow(0, 0) == 1 && sw_pow(0, 2) == 0 && sw_pow(0.3, 1) == 0.3);
    assert_true(sw_pow(0.9, INFINITY) == 0 && sw_pow(0, INFINITY) == 0);
    assert_true(sw_exp(0) == 1 && sw_exp(-INFINITY) == 0 && isinf(sw_exp(710)));
    assert_true(sw_log(1) == 0 && sw_log(0) == -INFINITY && sw_log(INFINITY) == INFINITY);
    assert_true(isnan(sw_exp(NAN)) && isnan(sw_log(NAN)) && isnan(sw_log(-1)));
    assert_true(sw_direction_of(M_PI).cosine == -1 && isnan(sw_direction_of(INFINITY).sine));
    assert_true(fabs(sw_direction_of(2e9).sine - sin(2e9)) < 1e-7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_published_answers),
        cmocka_unit_test(normal_values_ignore_where_a_shard_is_cut),
        cmocka_unit_test(sixteen_bit_types_round_to_nearest_even),
        cmocka_unit_test(elementary_functions_match_the_c_library_s_wider_ones),
        cmocka_unit_test(exact_sums_ignore_order_and_grouping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
