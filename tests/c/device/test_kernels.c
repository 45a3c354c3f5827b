/* Every kernel of every device against the reference, bit for bit. The optimizers' tests check the
 * reference itself against the formulas. A new kernel, or a new device, is a new row. */
#include <math.h>

#include "base/numbers.h"
#include "base/random.h"
#include "device/device.h"
#include "support/check.h"

#define ROOM 2816 /* elements of a buffer; those past `count` must stay as they are */

typedef struct operands {
    float weights[ROOM], gradient[ROOM], first[ROOM], second[ROOM], average[ROOM];
    uint16_t weights_copy[ROOM], average_copy[ROOM];
} operands;

/* One call, on buffers of the device. */
typedef struct call {
    const sw_device *device;
    sw_update_rule rule;
    sw_update_buffers buffers;
    int64_t count;
    sw_exact_sum *sums;
} call;

static void add(call c)
{
    c.device->add(c.buffers.first, c.buffers.gradient, c.count);
}

static void zero(call c)
{
    c.device->zero(c.buffers.first, (size_t)c.count * sizeof(float));
}

static void cast(call c)
{
    c.device->cast(c.buffers.weights.copy, c.buffers.weights.copy_dtype, c.buffers.gradient,
                   c.count);
}

static void sum_squares(call c)
{
    c.device->sum_squares(c.buffers.gradient, c.count, c.sums);
}

static void lamb_moments(call c)
{
    c.device->lamb_moments(&c.rule, &c.buffers, c.count, c.sums);
}

static void muon_momentum(call c)
{
    c.device->muon_momentum(&c.rule, (float *)c.buffers.gradient, c.buffers.first, c.count);
}

static void update(call c)
{
    c.device->update(&c.rule, &c.buffers, c.count);
}

static void update_bare(call c)
{
    c.buffers.first = c.buffers.second = NULL;
    c.buffers.weights.copy = NULL;
    c.buffers.average = (sw_weights){0};
    update(c);
}

static void update_average(call c)
{
    c.buffers.gradient = NULL;
    update(c);
}

typedef struct kernel {
    const char *name;
    void (*run)(call c);
    sw_algorithm algorithm;
} kernel;

static const kernel kernels[] = {
    {"add", add, SW_SGD},
    {"zero", zero, SW_SGD},
    {"cast", cast, SW_SGD},
    {"sum_squares", sum_squares, SW_SGD},
    {"lamb_moments", lamb_moments, SW_LAMB},
    {"muon_momentum", muon_momentum, SW_MUON},
    {"plain SGD", update_bare, SW_SGD},
    {"SGD with momentum", update, SW_SGD},
    {"AdamW", update, SW_ADAMW},
    {"LAMB", update, SW_LAMB},
    {"the average alone", update_average, SW_SGD},
};

/* NULL where this machine lacks it. */
static const sw_device *cpu_at(sw_isa isa)
{
    return sw_cpu_isa() >= isa ? sw_device_cpu(isa) : NULL;
}

static void fill(operands *host)
{
    float *buffers[] = {host->weights, host->gradient, host->first, host->second, host->average};
    memset(host, 0x55, sizeof *host);
    for (size_t i = 0; i < SW_COUNT_OF(buffers); i++)
        sw_random_fill_normal(sw_random_make(1, SW_RANDOM_TEST, i, 0, 0), 0, ROOM, 1, buffers[i]);
    for (int i = 0; i < ROOM; i++) {
        host->second[i] *= host->second[i];
        host->gradient[i] = ldexpf(host->gradient[i], i % 7 ? 0 : i % 50 - 32);
    }
}

typedef struct result {
    operands host;
    double sums[2];
} result;

/* In two calls, cut at `cut`. */
static void run(const sw_device *device, const kernel *row, bool is_variant, int64_t cut,
                int64_t count, result *out)
{
    sw_exact_sum sums[2] = {0};
    sw_dtype dtype = is_variant ? SW_F16 : SW_BF16;
    operands *on = device->alloc(sizeof *on);
    fill(&out->host);
    device->copy(on, &out->host, sizeof *on);
    sw_update_rule rule = {row->algorithm, 0.3F,  0.01F, 0.02F, 0.99F, 0.05F,      0.9F, 0.1F,
                           0.999F,         1e-3F, 1.7F,  9.1F,  1e-6F, is_variant, 0.9F, 0.1F};
    for (int part = 0; part < 2; part++) {
        int64_t at = part ? cut : 0;
        sw_update_buffers buffers = {{on->weights + at, on->weights_copy + at, dtype},
                                     on->gradient + at,
                                     on->first + at,
                                     on->second + at,
                                     {on->average + at, on->average_copy + at, dtype}};
        row->run((call){device, rule, buffers, part ? count - cut : cut, sums});
    }
    device->copy(&out->host, on, sizeof *on);
    device->free(on, sizeof *on);
    for (int i = 0; i < 2; i++) out->sums[i] = sw_exact_sum_value(&sums[i]);
}

static void expect_untouched_from(const operands *after, int64_t count)
{
    static operands before;
    size_t rest = (size_t)(ROOM - count);
    fill(&before);
    assert_memory_equal(after->weights + count, before.weights + count, rest * sizeof(float));
    assert_memory_equal(after->gradient + count, before.gradient + count, rest * sizeof(float));
    assert_memory_equal(after->first + count, before.first + count, rest * sizeof(float));
    assert_memory_equal(after->second + count, before.second + count, rest * sizeof(float));
    assert_memory_equal(after->average + count, before.average + count, rest * sizeof(float));
    assert_memory_equal(after->weights_copy + count, before.weights_copy + count, rest * 2);
    assert_memory_equal(after->average_copy + count, before.average_copy + count, rest * 2);
}

static void gives_the_references_bits_wherever_it_is_cut(void **state)
{
    static result wanted, got;
    const sw_device *device = *state;
    const int64_t counts[] = {0, 1, 17, 255, 257, 1024, 2603};
    if (!device) {
        print_message("skipped: this machine lacks the device\n");
        skip();
    }
    for (size_t k = 0; k < SW_COUNT_OF(kernels); k++) {
        for (size_t i = 0; i < 2 * SW_COUNT_OF(counts); i++) {
            int64_t count = counts[i / 2], cut = count / (3 * SW_BLOCK_ELEMS) * SW_BLOCK_ELEMS;
            run(sw_device_cpu(SW_ISA_BASELINE), &kernels[k], i % 2, 0, count, &wanted);
            run(device, &kernels[k], i % 2, cut, count, &got);
            if (memcmp((char *)&got, (char *)&wanted, sizeof got) != 0)
                fail_msg("%s differs on %d elements", kernels[k].name, (int)count);
            expect_untouched_from(&got.host, count);
        }
    }
}

static void squares_neither_overflow_nor_hide_an_overflow(void **state)
{
    (void)state;
    const float firsts[] = {3e38F, INFINITY, NAN};
    for (size_t i = 0; i < SW_COUNT_OF(firsts); i++) {
        float values[300] = {[0] = 3e38F, [299] = firsts[i]};
        sw_exact_sum sum = {0};
        sw_device_cpu(sw_cpu_isa())->sum_squares(values, 300, &sum);
        double total = sw_exact_sum_value(&sum);
        assert_true(i == 0 ? total == 2.0 * 3e38F * 3e38F : !isfinite(total));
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
        cmocka_unit_test(squares_neither_overflow_nor_hide_an_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
