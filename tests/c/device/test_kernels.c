/* Every kernel of every device against the reference, bit for bit. The optimizers' tests check the
 * reference itself against the formulas. A new kernel, or a new device, is a new row. */
#include <math.h>

#include "base/numbers.h"
#include "base/random.h"
#include "device/device.h"
#include "support/check.h"

#define ROOM 16640 /* elements of a buffer; those past `count` must stay as they are */

typedef struct operands {
    float weights[ROOM], gradient[ROOM], first[ROOM], second[ROOM], average[ROOM];
    uint16_t weights_copy[ROOM], average_copy[ROOM];
    sw_exact_sum sums[2];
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
    c.device->add(c.device, SW_COMPUTE, c.buffers.first, c.buffers.gradient, c.count);
}

static void zero(call c)
{
    c.device->zero(c.device, c.buffers.first, (size_t)c.count * sizeof(float));
}

static void cast(call c)
{
    c.device->cast(c.device, c.buffers.weights.copy, c.buffers.weights.copy_dtype,
                   c.buffers.gradient, c.count);
}

static void sum_squares(call c)
{
    c.device->sum_squares(c.device, c.buffers.gradient, c.count, c.sums);
}

static void lamb_moments(call c)
{
    c.device->lamb_moments(c.device, &c.rule, &c.buffers, c.count, c.sums);
}

static void muon_momentum(call c)
{
    c.device->muon_momentum(c.device, &c.rule, (float *)c.buffers.gradient, c.buffers.first,
                            c.count);
}

static void update(call c)
{
    c.device->update(c.device, &c.rule, &c.buffers, c.count);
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

/* Muon's steps after the momentum, on a tall or a wide matrix of at most `count` elements. */
static void muon_iteration(call c)
{
    const sw_device *on = c.device;
    int64_t side = sw_min(c.count, 7), other = side ? c.count / side : 0;
    int64_t rows = c.rule.nesterov ? side : other, columns = c.rule.nesterov ? other : side;
    int64_t least = sw_min(rows, columns), most = sw_max(rows, columns);
    uint16_t *x = c.buffers.weights.copy, *gram = c.buffers.average.copy;
    on->muon_pack(on, x, c.buffers.gradient, rows, columns, 3.3F);
    on->multiply(on, &(sw_product){c.buffers.first, x, x, least, least, most, true});
    on->cast(on, gram, SW_BF16, c.buffers.first, least * least);
    on->multiply(on, &(sw_product){c.buffers.second, gram, x, least, most, least, false});
    on->muon_blend(on, x, 3.4F, c.buffers.second, -0.7F, rows * columns);
    on->muon_unpack(on, c.buffers.weights.master, x, rows, columns);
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
    {"Muon's iteration", muon_iteration, SW_MUON},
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

static void fill(operands *host)
{
    float *buffers[] = {host->weights, host->gradient, host->first, host->second, host->average};
    memset(host, 0x55, sizeof *host);
    memset(host->sums, 0, sizeof host->sums);
    for (size_t i = 0; i < SW_COUNT_OF(buffers); i++)
        sw_random_fill_normal(sw_random_make(1, SW_RANDOM_TEST, i, 0, 0), 0, ROOM, 1, buffers[i]);
    for (int i = 0; i < ROOM; i++) {
        host->second[i] *= host->second[i];
        host->gradient[i] = ldexpf(host->gradient[i], i % 7 ? 0 : i % 50 - 32);
    }
}

/* In two calls, cut at `cut`. */
static void run(const sw_device *device, const kernel *row, bool is_variant, int64_t cut,
                int64_t count, operands *out)
{
    sw_dtype dtype = is_variant ? SW_F16 : SW_BF16;
    operands *on = device->alloc(device, sizeof *on);
    fill(out);
    device->upload(device, on, out, sizeof *on);
    sw_update_rule rule = {row->algorithm, 0.3F,  0.01F, 0.02F, 0.99F, 0.05F,      0.9F, 0.1F,
                           0.999F,         1e-3F, 1.7F,  9.1F,  1e-6F, is_variant, 0.9F, 0.1F};
    for (int part = 0; part < 2; part++) {
        int64_t at = part ? cut : 0;
        sw_update_buffers buffers = {{on->weights + at, on->weights_copy + at, dtype},
                                     on->gradient + at,
                                     on->first + at,
                                     on->second + at,
                                     {on->average + at, on->average_copy + at, dtype}};
        row->run((call){device, rule, buffers, part ? count - cut : cut, on->sums});
    }
    assert_ok(device->download(device, out, on, sizeof *on));
    device->free(device, on, sizeof *on);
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
    static operands wanted, got;
    const sw_device *device = device_or_skip(state);
    const int64_t counts[] = {0, 1, 17, 255, 257, 1024, 2603, 16500};
    for (size_t k = 0; k < SW_COUNT_OF(kernels); k++) {
        for (size_t i = 0; i < 2 * SW_COUNT_OF(counts); i++) {
            int64_t count = counts[i / 2], cut = count / (3 * SW_BLOCK_ELEMS) * SW_BLOCK_ELEMS;
            if (kernels[k].run == muon_iteration) cut = 0;
            run(sw_device_cpu(SW_ISA_BASELINE), &kernels[k], i % 2, 0, count, &wanted);
            run(device, &kernels[k], i % 2, cut, count, &got);
            if (memcmp((char *)&got, (char *)&wanted, sizeof got) != 0)
                fail_msg("%s differs on %d elements", kernels[k].name, (int)count);
            expect_untouched_from(&got, count);
        }
    }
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
        cmocka_unit_test_prestate(squares_neither_overflow_nor_hide_an_overflow,
                                  (void *)cpu_at(sw_cpu_isa())),
        cmocka_unit_test_prestate(squares_neither_overflow_nor_hide_an_overflow, (void *)gpu()),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
