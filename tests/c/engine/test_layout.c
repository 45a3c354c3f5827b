/* Layouts, meshes and plans, which need no ranks. */
#include "support/toy.h"

static void a_tied_tensor_is_stored_once_in_the_enclosing_unit(void **state)
{
    (void)state;
    toy_spec toy = toy_empty();
    int outer = toy_add_unit(&toy, SW_ROOT_UNIT), left = toy_add_unit(&toy, outer);
    int right = toy_add_unit(&toy, toy_add_unit(&toy, outer));
    toy_add_param(&toy, left, 2, (int64_t[]){11, 6});
    assert_ok(sw_layout_tie(toy.layout, right, "alias", 0));
    assert_int_equal(sw_layout_param_count(toy.layout), 1);
    assert_int_equal(sw_layout_param(toy.layout, 0)->unit, outer);

    sw_comm *comm = rank_alone(1);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    assert_int_equal(sw_layout_find(sw_model_layout(model), "alias"), 0);
    assert_int_equal(sw_layout_find(sw_model_layout(model), "p0"), 0);
    assert_int_equal(sw_layout_find(sw_model_layout(model), "p1"), -1);
    sw_model_destroy(model);
    assert_ok(sw_comm_destroy(comm));
    toy_free(&toy);
}

static void bad_tensors_are_refused(void **state)
{
    (void)state;
    toy_spec toy = toy_chain(1, 5);
    const int64_t huge[] = {INT64_MAX / 2, 4};
    assert_fails(sw_layout_add_param(toy.layout, 0, "p0", 0, NULL, NULL), SW_ERR_ARGUMENT,
                 "two parameters are named p0");
    assert_fails(sw_layout_add_param(toy.layout, 2, "a", 0, NULL, NULL), SW_ERR_ARGUMENT,
                 "no unit 2");
    assert_fails(sw_layout_add_param(toy.layout, 0, "a", 1, (int64_t[]){-1}, NULL), SW_ERR_ARGUMENT,
                 "a dimension of -1");
    assert_fails(sw_layout_add_param(toy.layout, 0, "a", 2, huge, NULL), SW_ERR_ARGUMENT, "2^46");
    assert_int_equal(sw_layout_param_count(toy.layout), 1);
    toy_free(&toy);
}

static void gradients_out_of_turn_are_refused(void **state)
{
    (void)state;
    toy_spec toy = toy_chain(2, 5);
    assert_ok(sw_layout_set_frozen(toy.layout, 1, true));
    sw_comm *comm = rank_alone(1);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    float *gradient;
    assert_fails(sw_param_gradient(model, 0, &gradient, NULL), SW_ERR_STATE, "no micro-batch");
    assert_fails(sw_unit_end(model, 1, SW_BACKWARD), SW_ERR_STATE, "u1 is not in a backward");
    assert_ok(sw_microbatch_begin(model));
    assert_fails(sw_microbatch_begin(model), SW_ERR_STATE, "open already");
    assert_fails(sw_param_gradient(model, 1, &gradient, NULL), SW_ERR_ARGUMENT, "p1 is frozen");
    assert_ok(sw_unit_submit(model, 1));
    assert_fails(sw_param_gradient(model, 0, &gradient, NULL), SW_ERR_STATE, "handed over");
    sw_model_destroy(model);
    assert_ok(sw_comm_destroy(comm));
    toy_free(&toy);
}

static sw_status plan_for(sw_model_config config, int rank_count, int ranks_per_host, sw_plan *plan)
{
    sw_plan_config question = {sizeof question, rank_count, ranks_per_host, false, 2,
                               false,           0,          SW_DEVICE_CPU,  SW_F32};
    toy_spec toy = toy_chain(1, 5);
    *plan = (sw_plan)SW_PLAN_INIT;
    sw_status status = sw_plan_compute(toy.layout, &config, &question, plan);
    toy_free(&toy);
    return status;
}

static void impossible_meshes_are_refused(void **state)
{
    (void)state;
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    sw_plan plan;
    config.replicate_count = config.shard_count = 2;
    assert_fails(plan_for(config, 6, 0, &plan), SW_ERR_ARGUMENT, "2x2 doesn't fit 6 ranks");
    assert_fails(plan_for(config, 4, 0, &plan), SW_ERR_ARGUMENT, "needs hsdp");
    config.strategy = SW_DDP;
    assert_fails(plan_for(config, 4, 0, &plan), SW_ERR_ARGUMENT, "ddp shards nothing");
}

static void the_reduction_is_exact_unless_that_costs_traffic_between_hosts(void **state)
{
    (void)state;
    const struct {
        sw_strategy strategy;
        int ranks_per_host, microbatch_count;
        sw_reduce wanted;
    } cases[] = {{SW_DDP, 0, 64, SW_REDUCE_EXACT},  {SW_DDP, 4, 8, SW_REDUCE_EXACT},
                 {SW_DDP, 4, 16, SW_REDUCE_FAST},   {SW_FSDP, 4, 64, SW_REDUCE_EXACT},
                 {SW_HSDP, 0, 64, SW_REDUCE_EXACT}, {SW_HSDP, 4, 8, SW_REDUCE_FAST}};
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        sw_model_config config = SW_MODEL_CONFIG_INIT;
        sw_plan plan;
        config.strategy = cases[i].strategy;
        config.microbatches_per_step = cases[i].microbatch_count;
        assert_ok(plan_for(config, 8, cases[i].ranks_per_host, &plan));
        assert_int_equal(plan.reduce, cases[i].wanted);
    }
}

static void an_automatic_sum_group_stays_exact_if_asked(void **state)
{
    (void)state;
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    sw_plan plan;
    config.strategy = SW_HSDP;
    config.reduce = SW_REDUCE_EXACT;
    config.sum_group = SW_SUM_GROUP_AUTO;
    config.microbatches_per_step = 32;
    for (int deals = 0; deals < 2; deals++) {
        config.deals_microbatches = deals;
        assert_ok(plan_for(config, 8, 4, &plan));
        assert_int_equal(plan.reduce, SW_REDUCE_EXACT);
        assert_int_equal(plan.sum_group, deals ? 16 : 1); /* unmapped ranks add up nothing */
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tied_tensor_is_stored_once_in_the_enclosing_unit),
        cmocka_unit_test(bad_tensors_are_refused),
        cmocka_unit_test(gradients_out_of_turn_are_refused),
        cmocka_unit_test(impossible_meshes_are_refused),
        cmocka_unit_test(an_automatic_sum_group_stays_exact_if_asked),
        cmocka_unit_test(the_reduction_is_exact_unless_that_costs_traffic_between_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
