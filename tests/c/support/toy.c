#include "support/toy.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/half.h"

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

uint64_t toy_key(uint64_t a, uint64_t b, uint64_t c)
{
    return mix(mix(mix(a + 1) + b) + c);
}

int roll(draws *self, int count)
{
    self->state += 0x9e3779b97f4a7c15U;
    return (int)(mix(self->state) % (uint64_t)count);
}

float toy_value(uint64_t key, int64_t element)
{
    uint64_t bits = mix(key + (uint64_t)element);
    return (float)(int32_t)(bits >> 32) * 0x1p-31F / (float)(1 << (bits & 7));
}

toy_spec toy_empty(void)
{
    toy_spec self = {.unit_count = 1};
    assert_ok(sw_layout_create(&self.layout));
    return self;
}

static float *first_weights(int param, int64_t count)
{
    float *weights = calloc((size_t)count + 1, sizeof *weights);
    for (int64_t i = 0; i < count; i++) weights[i] = toy_value(toy_key(0, 0, (uint64_t)param), i);
    return weights;
}

void toy_add_param(toy_spec *self, int unit, int ndim, const int64_t *shape)
{
    char name[16];
    int param = self->param_count++;
    snprintf(name, sizeof name, "p%d", param);
    assert_ok(sw_layout_add_param(self->layout, unit, name, ndim, shape, NULL));
    self->uses[unit][param] = true;
    self->weights[param] = first_weights(param, toy_elems(self, param));
} /* NOLINT(clang-analyzer-unix.Malloc): toy_free() frees them */

int toy_add_unit(toy_spec *self, int parent)
{
    char name[16];
    int unit;
    snprintf(name, sizeof name, "u%d", self->unit_count++);
    assert_ok(sw_layout_add_unit(self->layout, parent, name, &unit));
    return unit;
}

static void draw_param(toy_spec *self, draws *dice)
{
    int unit = roll(dice, self->unit_count), kind = roll(dice, 8);
    int64_t shape[2] = {1 + roll(dice, 60), 1 + roll(dice, 60)};
    if (kind == 1) shape[roll(dice, 2)] = 0;
    if (kind == 2) shape[0] = 1 + roll(dice, 3);
    if (kind == 3) shape[0] = SW_BLOCK_ELEMS * (1 + roll(dice, 8)) + roll(dice, 3) - 1;
    toy_add_param(self, unit, kind == 0 ? 0 : kind == 2 || kind == 3 ? 1 : 2, shape);

    int param = self->param_count - 1, other = roll(dice, self->unit_count);
    if (roll(dice, 5) == 0) assert_ok(sw_layout_set_frozen(self->layout, param, true));
    if (roll(dice, 5) > 0) return;
    assert_ok(sw_layout_tie(self->layout, other, NULL, param));
    self->uses[other][param] = true;
}

toy_spec toy_draw(draws *dice)
{
    toy_spec self = toy_empty();
    for (int count = roll(dice, TOY_MAX_UNITS); count > 0; count--)
        toy_add_unit(&self, roll(dice, self.unit_count));
    for (int count = roll(dice, TOY_MAX_PARAMS + 1); count > 0; count--) draw_param(&self, dice);
    return self;
}

toy_spec toy_chain(int unit_count, int64_t elem_count)
{
    toy_spec self = toy_empty();
    for (int i = 0; i < unit_count; i++)
        toy_add_param(&self, toy_add_unit(&self, SW_ROOT_UNIT), 1, &elem_count);
    return self;
}

void toy_free(toy_spec *self)
{
    for (int param = 0; param < self->param_count; param++) free(self->weights[param]);
    sw_layout_destroy(self->layout);
}

sw_model_config toy_config(sw_strategy strategy, int rank_count)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = strategy;
    config.reduce = SW_REDUCE_EXACT;
    if (strategy != SW_DDP && strategy != SW_FSDP && rank_count >= 4 && rank_count % 2 == 0)
        config.replicate_count = 2;
    return config;
}

sw_model_config toy_draw_config(draws *dice, int rank_count)
{
    sw_model_config config = toy_config((sw_strategy)roll(dice, SW_HSDP + 1), rank_count);
    config.compute_dtype = (sw_dtype)roll(dice, SW_F16 + 1);
    config.offloads_shards = toy_key(dice->state, 0, 0) % 3 == 0;
    config.microbatches_per_step = toy_key(dice->state, 1, 0) % 2 ? rank_count : 0; /* a hint */
    if (config.strategy == SW_DDP || config.strategy == SW_FSDP) return config;
    do config.replicate_count = 1 + roll(dice, rank_count);
    while (rank_count % config.replicate_count != 0);
    return config;
}

static sw_status copy_weights(void *user, int param, const sw_shard *shard)
{
    const toy_spec *self = user;
    memcpy(shard->data, self->weights[param] + shard->offset,
           (size_t)shard->elem_count * sizeof(float));
    return SW_OK;
}

sw_model *toy_model(const toy_spec *self, sw_comm *comm, sw_model_config config)
{
    static int number;
    sw_model *model;
    config.init = copy_weights;
    config.init_user = (void *)self;
    rank_note("model %d, %s with %d replicas, %s, %s", number++, sw_strategy_name(config.strategy),
              config.replicate_count, config.reduce == SW_REDUCE_FAST ? "fast" : "exact",
              sw_dtype_name(config.compute_dtype));
    assert_ok(sw_model_create(comm, self->layout, &config, &model));
    return model;
}

void toy_expect_weights(const toy_spec *self, const sw_model *model, int param)
{
    const void *seen = sw_param_weights(model, param);
    sw_dtype dtype = sw_model_compute_dtype(model);
    assert_non_null(seen);
    assert_int_equal((uintptr_t)seen % 64, 0);
    int64_t count = toy_elems(self, param);
    const float *weights = self->weights[param];
    uint16_t *halves = malloc(((size_t)count + 1) * sizeof *halves);
    for (int64_t i = 0; dtype != SW_F32 && i < count; i++)
        halves[i] = dtype == SW_BF16 ? sw_f32_to_bf16(weights[i]) : sw_f32_to_f16(weights[i]);
    probe_expect(sw_model_comm(model), seen, dtype == SW_F32 ? (const void *)weights : halves,
                 (size_t)count * sw_dtype_size(dtype), param);
    free(halves);
}

void toy_contribute(const sw_model *model, float *gradient, int64_t count, uint64_t key,
                    bool overwrites)
{
    float *values = malloc(((size_t)count + 1) * sizeof *values);
    for (int64_t i = 0; i < count; i++) values[i] = toy_value(key, i);
    if (overwrites)
        probe_write(sw_model_comm(model), gradient, values, (size_t)count * sizeof *values);
    else
        probe_add(sw_model_comm(model), gradient, values, count);
    free(values);
}

void toy_expect_forward(const toy_spec *self, sw_model *model)
{
    for (int unit = 0; unit < self->unit_count; unit++) {
        assert_ok(sw_unit_begin(model, unit, SW_FORWARD));
        for (int param = 0; param < self->param_count; param++)
            if (self->uses[unit][param]) toy_expect_weights(self, model, param);
        assert_ok(sw_unit_end(model, unit, SW_FORWARD));
    }
}

void toy_microbatch(const toy_spec *self, sw_model *model, uint64_t key)
{
    assert_ok(sw_microbatch_begin(model));
    for (int unit = 0; unit < self->unit_count; unit++) {
        assert_ok(sw_unit_begin(model, unit, SW_FORWARD));
        assert_ok(sw_unit_end(model, unit, SW_FORWARD));
    }
    for (int unit = self->unit_count - 1; unit >= 0; unit--) {
        assert_ok(sw_unit_begin(model, unit, SW_BACKWARD));
        for (int param = 0; param < self->param_count; param++) {
            const sw_param_info *info = sw_layout_param(self->layout, param);
            uint64_t param_key = toy_key(key, (uint64_t)param, 0);
            float *gradient;
            if (info->unit != unit || info->frozen) continue;
            assert_ok(sw_param_gradient(model, param, &gradient, NULL));
            toy_contribute(model, gradient, info->elem_count, param_key, false);
        }
        assert_ok(sw_unit_end(model, unit, SW_BACKWARD));
    }
    assert_ok(sw_microbatch_end(model, 1, 1));
}
