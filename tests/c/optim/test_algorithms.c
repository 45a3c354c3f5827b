/* Each optimizer against its definition, and bit for bit against itself on one process. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "optim/reference.h"
#include "support/toy.h"

#define STEPS 5
#define MICROBATCHES 5
#define EMA_DECAY 0.9
#define MOST_ELEMS 840

/* Matrices go to group 0, and the rest to group 1, which has no decay. */
typedef struct recipe {
    const char *name;
    sw_group_config groups[2];
    sw_optimizer_config config;
} recipe;

enum {
    ZERO_MATRIX = 3,
    FROZEN = 6,
    NEVER_USED = 7,
    SOMETIMES_USED = 1,
    PARAMS = 9
};
static const int64_t shapes[PARAMS][2] = {{12, 70}, {50, 9}, {700},   {4, 30}, {1},
                                          {0, 5},   {3, 90}, {6, 50}, {5}};

static recipe make_recipe(const char *name, sw_group_config group)
{
    group.lr = 0.05;
    group.weight_decay = 0.2;
    recipe self = {name, {group, group}, SW_OPTIMIZER_CONFIG_INIT};
    if (group.algorithm == SW_MUON) self.groups[1] = (sw_group_config)SW_ADAMW_INIT;
    self.groups[1].lr = 0.03;
    self.groups[1].weight_decay = 0;
    return self;
}

static int make_recipes(recipe *all)
{
    sw_group_config sgd = SW_SGD_INIT, adamw = SW_ADAMW_INIT, lamb = SW_LAMB_INIT,
                    muon = SW_MUON_INIT;
    recipe *next = all;
    *next++ = make_recipe("SGD", sgd);
    *next = make_recipe("SGD, clipped, with a loss scale", sgd);
    next->config.loss_scale = 1024;
    next++->config.max_grad_norm = 0.5;
    *next = make_recipe("SGD on a sum", sgd);
    next++->config.averaging = SW_AVERAGE_NONE;
    sgd.momentum = 0.9;
    sgd.dampening = 0.3;
    *next++ = make_recipe("SGD with dampened momentum", sgd);
    sgd.dampening = 0;
    sgd.nesterov = true;
    *next = make_recipe("Nesterov on a schedule", sgd);
    next->config.schedule = SW_SCHEDULE_LINEAR;
    next->config.warmup_steps = 2;
    next++->config.total_steps = STEPS;

    *next++ = make_recipe("AdamW", adamw);
    adamw.coupled_decay = adamw.no_bias_correction = true;
    adamw.eps = 0.01;
    *next = make_recipe("Adam with a large eps and no correction, offloaded", adamw);
    next++->config.offloads_state = true;

    *next = make_recipe("LAMB, offloaded", lamb);
    next++->config.offloads_state = true;
    lamb.eps = 0.01; /* or the clipping would cancel out */
    lamb.always_adapt = lamb.no_grad_averaging = lamb.coupled_decay = true;
    *next = make_recipe("NVLAMB, clipped", lamb);
    next++->config.max_grad_norm = 0.5;

    *next++ = make_recipe("Muon", muon);
    muon.nesterov = false;
    muon.matches_adamw_rms = true;
    *next++ = make_recipe("Muon at AdamW's size", muon);

    const sw_group_config narrow[] = {sgd, SW_ADAMW_INIT, SW_LAMB_INIT, muon};
    for (size_t i = 0; i < SW_COUNT_OF(narrow); i++, next++) {
        *next = make_recipe("state in bf16", narrow[i]);
        next->config.state_dtype = SW_BF16;
        next->config.offloads_state = i % 2;
    }
    return (int)(next - all);
}

static toy_spec make_toy(void)
{
    toy_spec toy = toy_empty();
    int units[] = {SW_ROOT_UNIT, toy_add_unit(&toy, SW_ROOT_UNIT)};
    for (int param = 0; param < PARAMS; param++)
        toy_add_param(&toy, units[param % 2], shapes[param][1] ? 2 : 1, shapes[param]);
    assert_ok(sw_layout_set_frozen(toy.layout, FROZEN, true));
    memset(toy.weights[ZERO_MATRIX], 0, (size_t)toy_elems(&toy, ZERO_MATRIX) * sizeof(float));
    return toy;
}

static int group_of(int param)
{
    return shapes[param][1] ? 0 : 1;
}

static bool is_used(int step, int microbatch, int param)
{
    if (param == SOMETIMES_USED) return step % 2 == 1 && microbatch == step;
    return param != FROZEN && param != NEVER_USED;
}

/* Few digits, so that the fp32 sum is exact and Adam has no rounding near 0 to magnify. */
static float gradient_of(int step, int microbatch, int param, int64_t element)
{
    uint64_t key = toy_key((uint64_t)step, (uint64_t)microbatch, (uint64_t)param);
    return roundf(toy_value(key, element) * 0x1p12F) * 0x1p-12F;
}

typedef struct outcome {
    sw_step_result steps[STEPS];
    toy_spec weights, average;
} outcome;

static void run_microbatch(sw_model *model, int step, int microbatch, double scale)
{
    assert_ok(sw_microbatch_begin(model));
    for (int param = 0; param < PARAMS; param++) {
        float *gradient, values[MOST_ELEMS];
        if (!is_used(step, microbatch, param)) continue;
        assert_ok(sw_param_gradient(model, param, &gradient, NULL));
        int64_t count = sw_layout_param(sw_model_layout(model), param)->elem_count;
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)scale * gradient_of(step, microbatch, param, i);
        probe_write(sw_model_comm(model), gradient, values, (size_t)count * sizeof *values);
    }
    assert_ok(sw_microbatch_end(model, step + 0.1 * microbatch, microbatch));
}

static outcome train(sw_comm *comm, const recipe *how, sw_model_config config)
{
    outcome result = {.weights = make_toy(), .average = make_toy()};
    sw_model *model = toy_model(&result.weights, comm, config), *average;
    sw_optimizer *optimizer;
    assert_ok(sw_model_clone(model, &average));
    assert_ok(sw_optimizer_create(model, &how->config, &optimizer));
    assert_ok(sw_optimizer_add_group(optimizer, &how->groups[0], (int[]){0, 1, 3, 5, 6, 7}, 6));
    assert_ok(sw_optimizer_add_group(optimizer, &how->groups[1], NULL, 0));
    assert_ok(sw_optimizer_set_ema(optimizer, average, EMA_DECAY));
    for (int step = 0; step < STEPS; step++) {
        for (int m = sw_comm_rank(comm); m < MICROBATCHES; m += sw_comm_size(comm))
            run_microbatch(model, step, m, sw_optimizer_loss_scale(optimizer));
        result.steps[step].struct_size = sizeof(sw_step_result);
        assert_ok(sw_optimizer_step(optimizer, &result.steps[step]));
    }
    for (int param = 0; param < PARAMS; param++) {
        assert_ok(sw_param_read(model, param, result.weights.weights[param]));
        assert_ok(sw_param_read(average, param, result.average.weights[param]));
    }
    toy_expect_forward(&result.weights, model);
    toy_expect_forward(&result.average, average);
    sw_optimizer_destroy(optimizer);
    sw_model_destroy(average);
    sw_model_destroy(model);
    return result;
}

/* Gives how far the tensor moved. */
static double update(reference_tensor *tensor, const sw_group_config *group, double lr)
{
    double before[MOST_ELEMS], squares = 0;
    int64_t count = tensor->rows * tensor->columns;
    for (int64_t i = 0; i < count; i++) before[i] = tensor->weights[i];
    reference_update(tensor, group, lr);
    for (int64_t i = 0; i < count; i++) squares += pow(tensor->weights[i] - before[i], 2);
    return sqrt(squares);
}

static void reference_step(reference_tensor *tensors, const recipe *how, int step,
                           const sw_step_result *reported, double *path_lengths)
{
    const double labels = MICROBATCHES * (MICROBATCHES - 1) / 2.0;
    double divisor = how->config.averaging == SW_AVERAGE_LABELS ? labels : 1, squares = 0;
    bool has_gradient[PARAMS] = {0};
    for (int param = 0; param < PARAMS; param++) {
        reference_tensor *tensor = &tensors[param];
        for (int m = 0; m < MICROBATCHES; m++) has_gradient[param] |= is_used(step, m, param);
        for (int64_t i = 0; i < tensor->rows * tensor->columns; i++) {
            double sum = 0;
            for (int m = 0; m < MICROBATCHES; m++)
                sum += is_used(step, m, param) ? gradient_of(step, m, param, i) : 0;
            tensor->gradient[i] = sum / divisor;
            squares += tensor->gradient[i] * tensor->gradient[i];
        }
    }
    double norm = sqrt(squares), limit = how->config.max_grad_norm;
    double padding = how->groups[0].algorithm == SW_LAMB ? 0 : 1e-6;
    double clip = limit > 0 ? fmin(1, limit / (norm + padding)) : 1;
    const double linear[STEPS] = {0, 0.5, 1, 2 / 3.0, 1 / 3.0};
    double schedule = how->config.schedule == SW_SCHEDULE_LINEAR ? linear[step] : 1;
    assert_true(limit == 0 || clip < 1);
    assert_true(reported->applied && reported->step == step + 1);
    assert_true(fabs(reported->grad_norm - norm) < 1e-12 * norm);
    assert_true(fabs(reported->lr - how->groups[0].lr * schedule) < 1e-15);
    assert_true(fabs(reported->loss - (MICROBATCHES * step + 0.1 * labels) / labels) < 1e-12);

    for (int param = 0; param < PARAMS; param++) {
        reference_tensor *tensor = &tensors[param];
        const sw_group_config *group = &how->groups[group_of(param)];
        tensor->step_count += has_gradient[param] || group->shared_step_count;
        for (int64_t i = 0; i < tensor->rows * tensor->columns; i++) tensor->gradient[i] *= clip;
        if (has_gradient[param]) path_lengths[param] += update(tensor, group, group->lr * schedule);
        for (int64_t i = 0; i < tensor->rows * tensor->columns; i++)
            tensor->average[i] =
                EMA_DECAY * tensor->average[i] + (1 - EMA_DECAY) * tensor->weights[i];
    }
}

/* The error, relative to how far the tensor has moved, beyond fp32's rounding of the tensor. */
static void expect_near(const float *got, const double *wanted, const float *start, int64_t count,
                        double tolerance, double slack, int param)
{
    double error = 0, moved = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow(got[i] - wanted[i], 2);
        moved += pow(wanted[i] - start[i], 2);
        size += pow(wanted[i], 2);
    }
    if (!(sqrt(error) <= tolerance * sqrt(moved) + 3e-7 * sqrt(size) + slack))
        fail_msg("parameter %d moved by %g, with an error of %g", param, sqrt(moved), sqrt(error));
}

static void expect_reference(const outcome *got, const recipe *how)
{
    toy_spec start = make_toy();
    reference_tensor tensors[PARAMS];
    for (int param = 0; param < PARAMS; param++)
        tensors[param] =
            reference_create(shapes[param][0], sw_max(shapes[param][1], 1), start.weights[param]);
    double paths[PARAMS] = {0};
    for (int step = 0; step < STEPS; step++)
        reference_step(tensors, how, step, &got->steps[step], paths);
    for (int param = 0; param < PARAMS; param++) {
        /* Muon iterates in bf16, which has 8 bits, and the reference doesn't. */
        double tolerance = how->groups[group_of(param)].algorithm == SW_MUON ? 0.03 : 2e-6;
        int64_t count = toy_elems(&start, param);
        /* Moments in bf16 put each step off by up to a last place, even where steps cancel. */
        double slack = how->config.state_dtype == SW_BF16 ? 0x1p-7 * paths[param] : 0;
        const float *before = start.weights[param];
        expect_near(got->weights.weights[param], tensors[param].weights, before, count, tolerance,
                    slack, param);
        expect_near(got->average.weights[param], tensors[param].average, before, count, tolerance,
                    slack, param);
        if (param == FROZEN || param == NEVER_USED)
            assert_memory_equal(got->weights.weights[param], before, (size_t)count * sizeof(float));
        reference_free(&tensors[param]);
    }
    toy_free(&start);
}

static void expect_same_bits(const outcome *a, const outcome *b)
{
    for (int step = 0; step < STEPS; step++)
        assert_true(a->steps[step].loss == b->steps[step].loss &&
                    a->steps[step].grad_norm == b->steps[step].grad_norm);
    for (int param = 0; param < PARAMS; param++) {
        size_t size_bytes = (size_t)toy_elems(&a->weights, param) * sizeof(float);
        assert_memory_equal(a->weights.weights[param], b->weights.weights[param], size_bytes);
        assert_memory_equal(a->average.weights[param], b->average.weights[param], size_bytes);
    }
}

static void outcome_free(outcome *self)
{
    toy_free(&self->weights);
    toy_free(&self->average);
}

/* The gradients here add up exactly, so the fast reduction must give the same bits too. */
static void any_mesh_follows_the_definition_with_the_bits_of_one_process(sw_comm *comm)
{
    recipe recipes[16];
    int count = make_recipes(recipes), size = sw_comm_size(comm);
    draws dice = {toy_key((uint64_t)size, sw_comm_maps_memory(comm), 0)};
    sw_comm *alone = rank_alone(1);
    for (int number = 0; number < rank_case_count(count); number++) {
        const recipe *how = &recipes[number % count];
        sw_model_config config = toy_draw_config(&dice, size);
        config.reduce = roll(&dice, 3) ? SW_REDUCE_EXACT : SW_REDUCE_FAST;
        outcome sharded = train(comm, how, config);
        if (number % size == sw_comm_rank(comm)) {
            outcome single = train(alone, how, toy_config(SW_DDP, 1));
            rank_note("%s under %s", how->name, sw_strategy_name(config.strategy));
            expect_reference(&single, how);
            expect_same_bits(&sharded, &single);
            outcome_free(&single);
        }
        outcome_free(&sharded);
    }
    assert_ok(sw_comm_destroy(alone));
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(any_mesh_follows_the_definition_with_the_bits_of_one_process)};
    const rank_setting settings[] = {{3, 0}, {4, WITH_DELAYS | SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
