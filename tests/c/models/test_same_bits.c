/* A short run has one digest on every processor whose arithmetic is "portable". */
#include "models/short_run.h"
#include "nn/cpu/backend.h"
#include "support/check.h"
#include "support/sweeps.h"

extern const sw_loops wide_vector_loops;

/* The linker sends the runner's choice here. */
static sw_cpu_options chosen;
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming) */
sw_status __real_sw_cpu_choose(sw_isa isa, sw_cpu_options *options);
sw_status __wrap_sw_cpu_choose(sw_isa isa, sw_cpu_options *options);

sw_status __wrap_sw_cpu_choose(sw_isa isa, sw_cpu_options *options)
{
    (void)isa;
    *options = chosen;
    return SW_OK;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming) */

static void check_chosen(const char *level, short_run_kind last, int thread_count)
{
    int failure_count = 0;
    for (short_run_kind kind = SHORT_RUN_F32; kind <= last; kind++) {
        bool has_bf16_products = kind >= SHORT_RUN_BF16;
        if (has_bf16_products && chosen.loops->multiplies_bf16) continue;
        assert_string_equal(sw_cpu_arithmetic(&chosen, has_bf16_products), "portable");
        if (short_run_check(kind, thread_count) == SW_OK) continue;
        print_error("%s: %s\n", level, sw_last_error());
        failure_count++;
    }
    assert_int_equal(failure_count, 0);
}

static void test_each_level_gives_the_recorded_digest(void **state)
{
    (void)state;
#ifdef __aarch64__
    const sw_isa lowest = SW_ISA_BASELINE;
#else
    const sw_isa lowest = SW_ISA_AVX2;
#endif
    if (sw_cpu_isa() < lowest) {
        print_message("Without fused multiply-add the bits differ; see docs/kernels.md.\n");
        skip();
    }
    for (sw_isa isa = sweeps_are_sampled() ? sw_cpu_isa() : lowest; isa <= sw_cpu_isa(); isa++) {
        assert_ok(__real_sw_cpu_choose(isa, &chosen));
        chosen.uses_onednn = false;
        check_chosen(sw_isa_name(isa), SHORT_RUN_INT8, 4);
    }
}

static void test_emulated_avx512_gives_the_recorded_digest(void **state)
{
    (void)state;
    if (sw_cpu_isa() != SW_ISA_AVX2) {
        print_message("The emulation is for processors whose best level is avx2.\n");
        skip();
    }
#ifdef __x86_64__
    chosen = (sw_cpu_options){.loops = &wide_vector_loops};
    check_chosen("emulated avx512", SHORT_RUN_F32, 1);
#endif
}

static void test_what_rounds_differently_has_another_name(void **state)
{
    (void)state;
    sw_cpu_options options = {.loops = &(sw_loops){.fuses = false}};
    assert_string_equal(sw_cpu_arithmetic(&options, false), "unfused");
    options.loops = &(sw_loops){.fuses = true, .multiplies_bf16 = true};
    assert_string_equal(sw_cpu_arithmetic(&options, true), "native_bf16");
    options.loops = &(sw_loops){.fuses = true, .multiplies_bf16 = true, .has_tiles = true};
    assert_string_equal(sw_cpu_arithmetic(&options, true), "amx");
    assert_string_equal(sw_cpu_arithmetic(&options, false), "portable");
    options.uses_onednn = true;
    assert_non_null(strstr(sw_cpu_arithmetic(&options, true), "onednn"));
    assert_non_null(strstr(sw_cpu_arithmetic(&options, false), "onednn"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_level_gives_the_recorded_digest),
        cmocka_unit_test(test_emulated_avx512_gives_the_recorded_digest),
        cmocka_unit_test(test_what_rounds_differently_has_another_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
