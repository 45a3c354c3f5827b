/* What a step does besides the update: skipping, loss scaling, checks and state. */
#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "comm/comm.h"
#include "support/toy.h"

#define ELEMS 1500

typedef struct fixture {
    toy_spec toy;
    sw_model *model;
    sw_optimizer *optimizer;
} fixture;

static fixture set_up(sw_comm *comm, sw_model_config model_config, sw_optimizer_config config,
                      sw_group_config group)
{
    fixture self = {.toy = toy_chain(3, ELEMS)};
    self.model = toy_model(&self.toy, comm, model_config);
    assert_ok(sw_optimizer_create(self.model, &config, &self.optimizer));
    assert_ok(sw_optimizer_add_group(self.optimizer, &group, NULL, 0));
    return self;
}

static void tear_down(fixture *self)
{
    sw_optimizer_destroy(self->optimizer);
    sw_model_destroy(self->model);
    toy_free(&self->toy);
}

static sw_step_result step(const fixture *self)
{
    sw_step_result result = SW_STEP_RESULT_INIT;
    assert_ok(sw_optimizer_step(self->optimizer, &result));
    return result;
}

static void fill(const fixture *self, float *memory, int64_t count, float value)
{
    float values[ELEMS];
    for (int i = 0; i < ELEMS; i++) values[i] = value;
    probe_write(sw_model_comm(self->model), memory, values, (size_t)count * sizeof value);
}

/* The gradient of parameter 0 is all `value`, but for its first element. */
static void contribute(const fixture *self, float first, float value, int64_t label_count)
{
    float *gradient;
    assert_ok(sw_microbatch_begin(self->model));
    assert_ok(sw_param_gradient(self->model, 0, &gradient, NULL));
    fill(self, gradient, ELEMS, value);
    fill(self, gradient, 1, first);
    assert_ok(sw_microbatch_end(self->model, 0, label_count));
}

static void expect_descent(fixture *self, float distance)
{
    for (int i = 0; i < ELEMS; i++) self->toy.weights[0][i] -= distance;
    toy_expect_forward(&self->toy, self->model);
}

static sw_group_config plain_sgd(void)
{
    sw_group_config group = SW_SGD_INIT;
    group.lr = 1;
    return group;
}

static void an_overflow_on_one_rank_skips_the_step_on_all(sw_comm *comm)
{
    bool is_last = sw_comm_rank(comm) == sw_comm_size(comm) - 1;
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        sw_model_config model_config = toy_config(strategy, sw_comm_size(comm));
        sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
        sw_group_config group = plain_sgd();
        model_config.compute_dtype = SW_F16;
        config.loss_scale = 65536;
        config.scale_growth_interval = 2;
        group.momentum = 0.5;
        fixture f = set_up(comm, model_config, config, group);

        contribute(&f, !is_last ? 1 : strategy % 2 ? NAN : INFINITY, 1, 1);
        sw_step_result result = step(&f);
        assert_true(result.overflow && !result.applied && result.loss_scale == 65536);
        expect_descent(&f, 0);
        /* The momentum was left alone too, or these would be further. */
        for (int turn = 0; turn < 2; turn++) {
            assert_true(sw_optimizer_loss_scale(f.optimizer) == 32768);
            contribute(&f, 32768, 32768, 1);
            result = step(&f);
            assert_true(result.applied && result.step == 2 + turn);
            expect_descent(&f, turn == 0 ? 1 : 1.5F);
        }
        assert_true(sw_optimizer_loss_scale(f.optimizer) == 65536);
        tear_down(&f);
    }
}

static void a_step_with_no_labels_counts_only_for_the_schedule(sw_comm *comm)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.warmup_steps = 4;
    fixture f = set_up(comm, toy_config(SW_FSDP, 1), config, plain_sgd());
    assert_false(step(&f).applied);
    contribute(&f, 5, 5, 0);
    sw_step_result result = step(&f);
    assert_true(!result.applied && !result.overflow && result.loss == 0);
    expect_descent(&f, 0);
    if (sw_comm_rank(comm) == 1) contribute(&f, 8, 8, 4);
    assert_true(step(&f).lr == 0.5);
    expect_descent(&f, 1);
    tear_down(&f);
}

static void a_kept_gradient_is_the_callers_to_change_and_clear(sw_comm *comm)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.keeps_gradient = true;
    config.averaging = SW_AVERAGE_UNCOUNTED;
    fixture f = set_up(comm, toy_config(SW_HSDP, sw_comm_size(comm)), config, plain_sgd());
    sw_shard shard;
    bool is_present;
    contribute(&f, 1, 1, 0);
    assert_fails(sw_gradient_shard(f.model, 0, &shard, &is_present), SW_ERR_STATE, "under way");
    step(&f);
    expect_descent(&f, (float)sw_comm_size(comm));

    assert_ok(sw_gradient_shard(f.model, 0, &shard, &is_present));
    fill(&f, shard.data, shard.elem_count, 3);
    if (sw_comm_rank(comm) == 0) contribute(&f, 2, 2, 0);
    step(&f);
    expect_descent(&f, 5);
    assert_ok(sw_gradient_set_present(f.model, 0, false));
    step(&f);
    expect_descent(&f, 0);
    tear_down(&f);
}

static void different_settings_are_named_and_change_nothing(sw_comm *comm)
{
    sw_group_config group = plain_sgd();
    group.lr = sw_comm_rank(comm) == 1 ? 0.5 : 1;
    fixture f =
        set_up(comm, toy_config(SW_FSDP, 1), (sw_optimizer_config)SW_OPTIMIZER_CONFIG_INIT, group);
    contribute(&f, 1, 1, 1);
    assert_fails(sw_optimizer_step(f.optimizer, NULL), SW_ERR_MISMATCH,
                 "lr of group 0 is 1 on ranks 0, 2-3 but 0.5 on rank 1");
    expect_descent(&f, 0);
    group.lr = 2;
    assert_ok(sw_optimizer_set_group(f.optimizer, 0, &group));
    step(&f);
    expect_descent(&f, 2);
    tear_down(&f);
}

static void copy_state(const fixture *to, const fixture *from)
{
    sw_optimizer_progress progress = SW_OPTIMIZER_PROGRESS_INIT;
    const sw_device *device = sw_comm_device(sw_model_comm(to->model));
    sw_optimizer_get_progress(from->optimizer, &progress);
    assert_ok(sw_optimizer_set_progress(to->optimizer, &progress));
    assert_ok(sw_model_average(to->model, from->model, 0));
    for (int param = 0; param < from->toy.param_count; param++) {
        sw_param_state source = SW_PARAM_STATE_INIT, target = SW_PARAM_STATE_INIT;
        assert_ok(sw_optimizer_get_state(from->optimizer, param, &source));
        assert_ok(sw_optimizer_get_state(to->optimizer, param, &target));
        assert_ok(sw_optimizer_set_step_count(to->optimizer, param, source.step_count));
        for (int slot = 0; slot < source.slot_count; slot++)
            device->copy(device, SW_COMPUTE, target.slots[slot].data, source.slots[slot].data,
                         (size_t)source.slots[slot].elem_count * sizeof(float));
    }
}

static void the_visible_state_is_all_that_an_optimizer_remembers(sw_comm *comm)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.warmup_steps = 10;
    fixture a = set_up(comm, toy_config(SW_FSDP, 1), config, (sw_group_config)SW_LAMB_INIT);
    fixture b = set_up(comm, toy_config(SW_FSDP, 1), config, (sw_group_config)SW_LAMB_INIT);
    for (uint64_t turn = 0; turn < 3; turn++) {
        if (turn == 2) copy_state(&b, &a);
        toy_microbatch(&a.toy, a.model, turn);
        step(&a);
    }
    toy_microbatch(&b.toy, b.model, 2);
    step(&b);
    for (int param = 0; param < a.toy.param_count; param++)
        assert_ok(sw_param_read(a.model, param, b.toy.weights[param]));
    toy_expect_forward(&b.toy, b.model);
    tear_down(&a);
    tear_down(&b);
}

static void a_steady_step_allocates_nothing(sw_comm *comm)
{
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
        fixture f = set_up(comm, toy_config(strategy, sw_comm_size(comm)), config,
                           (sw_group_config)SW_LAMB_INIT);
        int64_t request_count = 0;
        for (uint64_t turn = 0; turn < 8; turn++) {
            if (turn == 2) request_count = sw_memory_request_count();
            toy_microbatch(&f.toy, f.model, turn);
            toy_microbatch(&f.toy, f.model, turn);
            step(&f);
        }
        assert_int_equal(sw_memory_request_count(), request_count);
        tear_down(&f);
    }
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(a_steady_step_allocates_nothing),
        RANK_TEST(an_overflow_on_one_rank_skips_the_step_on_all),
        RANK_TEST(a_step_with_no_labels_counts_only_for_the_schedule),
        RANK_TEST(a_kept_gradient_is_the_callers_to_change_and_clear),
        RANK_TEST(different_settings_are_named_and_change_nothing),
        RANK_TEST(the_visible_state_is_all_that_an_optimizer_remembers),
    };
    const rank_setting settings[] = {{4, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
