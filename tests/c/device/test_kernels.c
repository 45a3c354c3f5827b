/* Every kernel of every device against the reference, bit for bit. The optimizers' tests check the
 * reference itself against the formulas. A new device is a new row. */
#include <math.h>

#include "base/numbers.h"
#include "device/harness.h"
#include "support/check.h"

/* NULL where this machine lacks it. */
static const sw_device *cpu_at(sw_isa isa)
{
    return sw_cpu_isa() >= isa ? sw_device_cpu(isa) : NULL;
}

static const sw_device *gpu(void)
{
    static const sw_device *device;
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.device = SW_DEVICE_CUDA;
    if (!device && sw_cuda_device_count() > 0) assert_ok(sw_device_open(&config, 0, &device));
    return device;
}

static const sw_device *device_or_skip(void **state)
{
    if (!*state) {
        print_message("skipped: this machine lacks the device\n");
        skip();
    }
    return *state;
}

static void gives_the_references_bits_wherever_it_is_cut(void **state)
{
    assert_ok(sw_device_check_kernels(device_or_skip(state)));
}

static void cast_one_too_few(const sw_device *self, void *to, sw_dtype dtype, const float *from,
                             int64_t count)
{
    sw_device_cpu(SW_ISA_BASELINE)->cast(self, to, dtype, from, count - (count > 1000));
}

static void a_broken_kernel_is_named(void **state)
{
    (void)state;
    sw_device broken = *sw_device_cpu(sw_cpu_isa());
    broken.cast = cast_one_too_few;
    assert_int_equal(sw_device_check_kernels(&broken), SW_ERR_MISMATCH);
    assert_string_equal(sw_last_error(), "cast differs from the reference on 2603 elements");
}

static void squares_neither_overflow_nor_hide_an_overflow(void **state)
{
    const sw_device *device = device_or_skip(state);
    const float firsts[] = {3e38F, INFINITY, NAN};
    for (size_t i = 0; i < SW_COUNT_OF(firsts); i++) {
        struct {
            float values[300];
            sw_exact_sum sum;
        } host = {.values = {[0] = 3e38F, [299] = firsts[i]}},
          *on = device->alloc(device, sizeof host);
        device->upload(device, on, &host, sizeof host);
        device->sum_squares(device, on->values, 300, &on->sum);
        assert_ok(device->download(device, &host, on, sizeof host));
        device->free(device, on, sizeof host);
        double total = sw_exact_sum_value(&host.sum);
        assert_true(i == 0 ? total == 2.0 * 3e38F * 3e38F : i == 1 ? isinf(total) : isnan(total));
    }
}

#define DEVICE_TEST(name, device)                                                                  \
    {                                                                                              \
        name, gives_the_references_bits_wherever_it_is_cut, NULL, NULL, (void *)(device)           \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST("baseline", cpu_at(SW_ISA_BASELINE)),
        DEVICE_TEST("avx2", cpu_at(SW_ISA_AVX2)),
        DEVICE_TEST("avx512", cpu_at(SW_ISA_AVX512)),
        DEVICE_TEST("cuda", gpu()),
        cmocka_unit_test(a_broken_kernel_is_named),
        cmocka_unit_test_prestate(squares_neither_overflow_nor_hide_an_overflow,
                                  (void *)cpu_at(sw_cpu_isa())),
        cmocka_unit_test_prestate(squares_neither_overflow_nor_hide_an_overflow, (void *)gpu()),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
