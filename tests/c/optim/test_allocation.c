/* Fails the first allocation, then the second, until a run meets no fault. */
#include "base/memory.h"
#include "support/ranks.h"

typedef struct objects {
    sw_layout *layout;
    sw_model *model, *average;
    sw_optimizer *optimizer;
    sw_summon *summon;
} objects;

static sw_status describe(objects *all)
{
    int unit, param;
    SW_TRY(sw_layout_create(&all->layout));
    SW_TRY(sw_layout_add_unit(all->layout, SW_ROOT_UNIT, "block", &unit));
    SW_TRY(sw_layout_add_param(all->layout, unit, "matrix", 2, (int64_t[]){4, 300}, &param));
    SW_TRY(sw_layout_add_param(all->layout, unit, "scalar", 0, NULL, NULL));
    return sw_layout_tie(all->layout, SW_ROOT_UNIT, "alias", param);
}

static sw_status prepare_step(objects *all)
{
    float *gradient;
    SW_TRY(sw_optimizer_create(all->model, NULL, &all->optimizer));
    SW_TRY(sw_optimizer_add_group(all->optimizer, &(sw_group_config)SW_MUON_INIT, (int[]){0}, 1));
    SW_TRY(sw_optimizer_add_group(all->optimizer, &(sw_group_config)SW_LAMB_INIT, NULL, 0));
    SW_TRY(sw_microbatch_begin(all->model));
    SW_TRY(sw_param_gradient(all->model, 0, &gradient, NULL));
    return sw_microbatch_end(all->model, 0, 1);
}

/* Collective calls fail together by themselves. The others are agreed on, as a user would. */
static sw_status use_everything(sw_comm *comm, objects *all)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.compute_dtype = SW_BF16;
    SW_TRY(sw_comm_agree(comm, describe(all)));
    SW_TRY(sw_model_create(comm, all->layout, &config, &all->model));
    SW_TRY(sw_model_clone(all->model, &all->average));
    SW_TRY(sw_comm_agree(comm, prepare_step(all)));
    SW_TRY(sw_optimizer_step(all->optimizer, NULL));
    SW_TRY(sw_summon_begin(all->model, SW_ALL_UNITS, SW_SUMMON_GRADIENTS, &all->summon));
    return sw_comm_agree(comm, sw_unit_begin(all->model, SW_ROOT_UNIT, SW_FORWARD));
}

/* The harness checks that all memory is free in the end. */
static void each_allocation_of_one_rank_may_fail(sw_comm *comm)
{
    sw_status status = SW_OK;
    /* The first pass fails none, and lets the communicator make its own buffers. */
    for (int nth = 0; nth <= 1 || status != SW_OK; nth++) {
        objects all = {0};
        int64_t before = sw_memory_request_count();
        rank_note("allocation %d", nth);
        if (sw_comm_rank(comm) == 0) sw_memory_fail_nth(nth);
        status = use_everything(comm, &all);
        bool fired = nth > 0 && sw_memory_request_count() - before >= nth;
        sw_memory_fail_nth(0);
        if (status != SW_OK) assert_fails(status, SW_ERR_MEMORY, "out of memory");
        if (sw_comm_rank(comm) == 0) assert_int_equal(fired, status != SW_OK);
        assert_ok(sw_summon_end(all.summon));
        sw_optimizer_destroy(all.optimizer);
        sw_model_destroy(all.average);
        sw_model_destroy(all.model);
        sw_layout_destroy(all.layout);
    }
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {RANK_TEST(each_allocation_of_one_rank_may_fail)};
    const rank_setting settings[] = {{2, 0}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
