#include "device/harness.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/random.h"
#include "device/bulk.h"

#define ROOM 16640 /* elements of a buffer; those past `count` must stay as they are */

typedef struct operands {
    float weights[ROOM], gradient[ROOM], first[ROOM], second[ROOM], average[ROOM];
    uint16_t weights_copy[ROOM], average_copy[ROOM], first_halves[ROOM], second_halves[ROOM];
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
    sw_terms terms = {3, .at = {c.buffers.gradient, c.buffers.weights.master, c.buffers.gradient}};
    c.device->add(c.device, SW_COMPUTE, c.buffers.moments.first, &terms, c.count);
    terms.replaces = true;
    c.device->add(c.device, SW_COMPUTE, c.buffers.moments.second, &terms, c.count);
}

static void zero(call c)
{
    c.device->zero(c.device, c.buffers.moments.first, (size_t)c.count * sizeof(float));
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
    c.buffers.moments.second = NULL;
    c.device->muon_momentum(c.device, &c.rule, (float *)c.buffers.gradient, &c.buffers.moments,
                            c.count);
}

static void update(call c)
{
    if (c.rule.algorithm == SW_SGD) c.buffers.moments.second = NULL;
    c.device->update(c.device, &c.rule, &c.buffers, c.count);
}

static void update_bare(call c)
{
    c.buffers.moments.first = c.buffers.moments.second = NULL;
    c.buffers.weights.copy = NULL;
    c.buffers.average = (sw_weights){0};
    update(c);
}

static void update_average(call c)
{
    c.buffers.gradient = NULL;
    update(c);
}

/* In pieces of one block, the first few of two, with empty ones between. */
static void in_pieces(call c, sw_bulk_kernel kernel)
{
    sw_bulk bulk = {.device = c.device, .kernel = kernel};
    for (int64_t at = 0, size = 0; at < c.count; at += size) {
        size = sw_min(c.count - at, at < 6 * SW_BLOCK_ELEMS ? 2 * SW_BLOCK_ELEMS : SW_BLOCK_ELEMS);
        sw_update_buffers buffers = {sw_weights_at(c.buffers.weights, at), c.buffers.gradient + at,
                                     sw_moments_at(c.buffers.moments, at),
                                     sw_weights_at(c.buffers.average, at)};
        for (int i = 0; i < 3; i++)
            sw_bulk_add(&bulk, &(sw_bulk_piece){c.rule, buffers, i == 1 ? size : 0, c.sums});
    }
    sw_bulk_flush(&bulk);
}

static void sum_squares_in_pieces(call c)
{
    in_pieces(c, SW_BULK_SQUARES);
}

static void lamb_moments_in_pieces(call c)
{
    in_pieces(c, SW_BULK_LAMB_MOMENTS);
}

static void update_in_pieces(call c)
{
    in_pieces(c, SW_BULK_UPDATE);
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
    on->multiply(on, &(sw_product){c.buffers.moments.first, x, x, least, least, most, true});
    on->cast(on, gram, SW_BF16, c.buffers.moments.first, least * least);
    on->multiply(on, &(sw_product){c.buffers.moments.second, gram, x, least, most, least, false});
    on->muon_blend(on, x, 3.4F, c.buffers.moments.second, -0.7F, rows * columns);
    on->muon_unpack(on, c.buffers.weights.master, x, rows, columns);
}

typedef struct kernel {
    const char *name;
    void (*run)(call c);
    sw_algorithm algorithm;
    sw_dtype state_dtype;
} kernel;

static const kernel kernels[] = {
    {"add", add, SW_SGD, SW_F32},
    {"zero", zero, SW_SGD, SW_F32},
    {"cast", cast, SW_SGD, SW_F32},
    {"sum_squares", sum_squares, SW_SGD, SW_F32},
    {"lamb_moments", lamb_moments, SW_LAMB, SW_F32},
    {"muon_momentum", muon_momentum, SW_MUON, SW_F32},
    {"Muon's iteration", muon_iteration, SW_MUON, SW_F32},
    {"plain SGD", update_bare, SW_SGD, SW_F32},
    {"SGD with momentum", update, SW_SGD, SW_F32},
    {"AdamW", update, SW_ADAMW, SW_F32},
    {"LAMB", update, SW_LAMB, SW_F32},
    {"the average alone", update_average, SW_SGD, SW_F32},
    {"sum_squares of many tensors", sum_squares_in_pieces, SW_SGD, SW_F32},
    {"lamb_moments of many tensors", lamb_moments_in_pieces, SW_LAMB, SW_F32},
    {"AdamW on many tensors", update_in_pieces, SW_ADAMW, SW_F32},
    {"lamb_moments in bf16", lamb_moments_in_pieces, SW_LAMB, SW_BF16},
    {"muon_momentum in bf16", muon_momentum, SW_MUON, SW_BF16},
    {"SGD with momentum in bf16", update, SW_SGD, SW_BF16},
    {"AdamW with moments in bf16", update, SW_ADAMW, SW_BF16},
    {"LAMB with moments in bf16", update, SW_LAMB, SW_BF16},
};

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
        host->first_halves[i] = sw_f32_to_bf16(host->first[i]);
        host->second_halves[i] = sw_f32_to_bf16(host->second[i]);
    }
}

typedef struct trial {
    const kernel *row;
    bool is_variant;
    int64_t count;
    operands before, wanted, got;
} trial;

/* In two calls, cut at `cut`. */
static sw_status run(const sw_device *device, const trial *self, int64_t cut, operands *out)
{
    sw_dtype dtype = self->is_variant ? SW_F16 : SW_BF16;
    operands *on = device->alloc(device, sizeof *on);
    if (!on) return SW_ERR_MEMORY;
    device->upload(device, on, &self->before, sizeof *on);
    sw_update_rule rule = {self->row->algorithm,
                           0.3F,
                           0.01F,
                           0.02F,
                           0.99F,
                           0.05F,
                           0.9F,
                           0.1F,
                           0.999F,
                           1e-3F,
                           1.7F,
                           9.1F,
                           1e-6F,
                           self->is_variant,
                           0.9F,
                           0.1F,
                           self->is_variant && self->row->algorithm == SW_LAMB};
    sw_moments moments = {on->first, on->second, SW_F32, 0, {{0}, {0}}};
    if (self->row->state_dtype == SW_BF16)
        moments = (sw_moments){on->first_halves, on->second_halves, SW_BF16, 5, {{1, 2}, {3, 4}}};
    for (int part = 0; part < 2; part++) {
        int64_t at = part ? cut : 0;
        sw_update_buffers buffers = {{on->weights + at, on->weights_copy + at, dtype},
                                     on->gradient + at,
                                     sw_moments_at(moments, at),
                                     {on->average + at, on->average_copy + at, dtype}};
        self->row->run((call){device, rule, buffers, part ? self->count - cut : cut, on->sums});
    }
    sw_status status = device->download(device, out, on, sizeof *on);
    device->free(device, on, sizeof *on);
    return status;
}

static bool stays_within_count(const trial *self)
{
#define KEEPS_TAIL(buffer)                                                                         \
    (memcmp((const char *)(self->got.buffer + self->count),                                        \
            (const char *)(self->before.buffer + self->count),                                     \
            (size_t)(ROOM - self->count) * sizeof *self->got.buffer) == 0)
    return KEEPS_TAIL(weights) && KEEPS_TAIL(gradient) && KEEPS_TAIL(first) && KEEPS_TAIL(second) &&
           KEEPS_TAIL(average) && KEEPS_TAIL(weights_copy) && KEEPS_TAIL(average_copy) &&
           KEEPS_TAIL(first_halves) && KEEPS_TAIL(second_halves);
#undef KEEPS_TAIL
}

static sw_status compare(const sw_device *device, trial *self)
{
    int64_t cut = self->count / (3 * SW_BLOCK_ELEMS) * SW_BLOCK_ELEMS;
    SW_TRY(run(sw_device_cpu(SW_ISA_BASELINE), self, 0, &self->wanted));
    SW_TRY(run(device, self, self->row->run == muon_iteration ? 0 : cut, &self->got));
    if (memcmp((char *)&self->got, (char *)&self->wanted, sizeof self->got) != 0)
        return SW_FAIL(SW_ERR_MISMATCH, "%s differs from the reference on %" PRId64 " elements",
                       self->row->name, self->count);
    if (!stays_within_count(self))
        return SW_FAIL(SW_ERR_MISMATCH, "%s writes past its %" PRId64 " elements", self->row->name,
                       self->count);
    return SW_OK;
}

sw_status sw_device_check_kernels(const sw_device *device)
{
    static const int64_t counts[] = {0, 1, 17, 255, 257, 1024, 2603, 16500};
    trial *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    fill(&self->before);
    sw_status status = SW_OK;
    for (self->row = kernels; self->row < kernels + SW_COUNT_OF(kernels); self->row++)
        for (size_t i = 0; status == SW_OK && i < 2 * SW_COUNT_OF(counts); i++) {
            self->is_variant = i % 2;
            self->count = counts[i / 2];
            status = compare(device, self);
        }
    sw_free(self);
    return status;
}
