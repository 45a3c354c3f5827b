/* Transfers go on while the caller computes. Here its computing is a sleep outside the library that
 * lasts until they are done, so no clock decides the result. */
#include "base/clock.h"
#include "engine/model.h"
#include "support/toy.h"

#define UNITS 6
#define ELEMS 40000

static void compute_until(sw_model *model, bool (*is_done)(const sw_model *model))
{
    for (bool done = false; !done; sw_sleep_s(1e-3)) {
        sw_comm_lock(model->site.comm);
        done = is_done(model);
        sw_comm_unlock(model->site.comm);
    }
}

static sw_comm_stats stats_of(sw_comm *comm)
{
    sw_comm_stats stats = SW_COMM_STATS_INIT;
    sw_comm_get_stats(comm, &stats);
    return stats;
}

static void mark_all_written(sw_model *model)
{
    sw_shard shard;
    assert_ok(sw_edit_begin(model));
    for (int param = 0; param < UNITS; param++) assert_ok(sw_shard_edit(model, param, &shard));
    assert_ok(sw_edit_end(model));
}

static bool has_fetched_all(const sw_model *model)
{
    return sw_cache_is_idle(&model->cache);
}

static void the_next_unit_arrives_during_this_one(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    toy_expect_forward(&toy, model);
    mark_all_written(model);
    for (int unit = 1; unit <= UNITS; unit++) {
        double waited_s = stats_of(comm).wait_s;
        assert_ok(sw_unit_begin(model, unit, SW_FORWARD));
        if (unit > 1) assert_true(stats_of(comm).wait_s == waited_s);
        toy_expect_weights(&toy, model, unit - 1);
        compute_until(model, has_fetched_all);
        assert_ok(sw_unit_end(model, unit, SW_FORWARD));
    }
    sw_model_destroy(model);
    toy_free(&toy);
}

static bool is_added_everywhere(const sw_model *model)
{
    const sw_staging *staging = &model->reduction.staging;
    return staging->parcels[staging->parcel_count - 1].missing_receipts == 0;
}

static void a_gradient_is_added_during_the_next_unit(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_FSDP, 1));
    double waited_s = stats_of(comm).wait_s;
    assert_ok(sw_microbatch_begin(model));
    for (int unit = UNITS; unit > 0; unit--) {
        float *gradient;
        assert_ok(sw_param_gradient(model, unit - 1, &gradient, NULL));
        assert_ok(sw_unit_submit(model, unit));
        compute_until(model, is_added_everywhere);
    }
    assert_true(stats_of(comm).wait_s == waited_s);
    assert_ok(sw_microbatch_end(model, 0, 1));
    assert_ok(sw_gradients_finish(model));
    sw_model_destroy(model);
    toy_free(&toy);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {RANK_TEST(the_next_unit_arrives_during_this_one),
                               RANK_TEST(a_gradient_is_added_during_the_next_unit)};
    const rank_setting settings[] = {{3, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
