/* Schedules, and settings that are refused. */
#include <math.h>

#include "support/toy.h"

static void expect_rates(sw_schedule schedule, double power, const double wanted[8])
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.schedule = schedule;
    config.warmup_steps = 2;
    config.total_steps = 6;
    config.power = power;
    config.end_lr = 0.5;
    config.decay_steps = 2;
    for (int taken = 0; taken < 8; taken++)
        assert_true(fabs(sw_schedule_lr(&config, 4.5, taken) - wanted[taken]) < 1e-14);
}

static void schedules_give_the_values_of_transformers(void **state)
{
    (void)state;
    double high = 2.25 * (1 + sqrt(0.5)), low = 2.25 * (1 - sqrt(0.5));
    expect_rates(SW_SCHEDULE_CONSTANT, 1, (double[]){0, 2.25, 4.5, 4.5, 4.5, 4.5, 4.5, 4.5});
    expect_rates(SW_SCHEDULE_LINEAR, 1, (double[]){0, 2.25, 4.5, 3.375, 2.25, 1.125, 0, 0});
    expect_rates(SW_SCHEDULE_COSINE, 1, (double[]){0, 2.25, 4.5, high, 2.25, low, 0, low});
    expect_rates(SW_SCHEDULE_POLYNOMIAL, 2, (double[]){0, 2.25, 4.5, 2.75, 1.5, 0.75, 0.5, 0.5});
    expect_rates(SW_SCHEDULE_WSD, 1, (double[]){0, 2.25, 4.5, 4.5, 4.5, 2.25, 0, 0});
}

static void bad_settings_are_refused_and_change_nothing(void **state)
{
    (void)state;
    sw_comm *comm = rank_alone(1);
    toy_spec toy = toy_chain(2, 10);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    sw_group_config group = SW_SGD_INIT;
    sw_optimizer *optimizer;

    config.schedule = SW_SCHEDULE_LINEAR;
    assert_fails(sw_optimizer_create(model, &config, &optimizer), SW_ERR_ARGUMENT, "total_steps");
    config.struct_size = 0;
    assert_fails(sw_optimizer_create(model, &config, &optimizer), SW_ERR_ARGUMENT, "_INIT");
    assert_ok(sw_optimizer_create(model, NULL, &optimizer));
    assert_fails(sw_optimizer_step(optimizer, NULL), SW_ERR_STATE, "no groups");
    group.lr = NAN;
    assert_fails(sw_optimizer_add_group(optimizer, &group, NULL, 0), SW_ERR_ARGUMENT, "lr must");
    group.lr = 1;
    assert_fails(sw_optimizer_add_group(optimizer, &group, (int[]){0, 2}, 2), SW_ERR_ARGUMENT,
                 "no parameter 2");
    assert_fails(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_MUON_INIT, NULL, 0),
                 SW_ERR_ARGUMENT, "p0 has 1 dimension");
    assert_int_equal(sw_optimizer_group_count(optimizer), 0);
    assert_ok(sw_optimizer_add_group(optimizer, &group, (int[]){0}, 1));
    assert_fails(sw_optimizer_add_group(optimizer, &group, (int[]){1, 0}, 2), SW_ERR_ARGUMENT,
                 "p0 is in group 0 already");
    assert_fails(sw_optimizer_set_group(optimizer, 0, &(sw_group_config)SW_LAMB_INIT),
                 SW_ERR_ARGUMENT, "keeps its algorithm");
    assert_ok(sw_microbatch_begin(model));
    assert_fails(sw_optimizer_step(optimizer, NULL), SW_ERR_STATE, "call sw_microbatch_end");

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    toy_free(&toy);
    assert_ok(sw_comm_destroy(comm));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(schedules_give_the_values_of_transformers),
        cmocka_unit_test(bad_settings_are_refused_and_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
