/* A step's first micro-batch goes straight into a sum that the ranks of a host share. */
#include "engine/model.h"
#include "support/toy.h"

#define UNITS 3
#define ELEMS 15001 /* several pages a rank, and shards end within pages */

static sw_model *pooled_model(sw_comm *comm, const toy_spec *toy)
{
    sw_model_config config = toy_config(SW_FSDP, sw_comm_size(comm));
    config.microbatches_per_step = sw_comm_size(comm);
    return toy_model(toy, comm, config);
}

/* Rank r's micro-batch of round k has the key k * ranks + r. */
static void contribute(const toy_spec *toy, sw_model *model, int round)
{
    sw_comm *comm = sw_model_comm(model);
    toy_microbatch(toy, model, (uint64_t)round * sw_comm_size(comm) + sw_comm_rank(comm));
}

static void expect_sum(sw_model *model, int first_round, int last_round)
{
    int size = sw_comm_size(sw_model_comm(model));
    for (int param = 0; param < UNITS; param++) {
        sw_shard shard;
        bool present;
        assert_ok(sw_gradient_shard(model, param, &shard, &present));
        assert_true(present);
        for (int64_t i = 0; i < shard.elem_count; i++) {
            float sum = 0;
            for (int key = first_round * size; key < (last_round + 1) * size; key++)
                sum += toy_value(toy_key((uint64_t)key, (uint64_t)param, 0), shard.offset + i);
            assert_true(shard.data[i] == sum);
        }
    }
}

static void the_first_rank_stages_only_what_adds_to_an_earlier_round(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = pooled_model(comm, &toy);
    bool stages = sw_comm_rank(comm) > 0 || !sw_comm_maps_memory(comm);
    for (int round = 0; round < 2; round++) {
        assert_ok(sw_gradients_clear(model));
        assert_ok(sw_comm_barrier(comm));
        contribute(&toy, model, round);
        assert_ok(sw_gradients_finish(model));
        expect_sum(model, round, round);
    }
    assert_int_equal(model->reduction.staging.sent_count, stages ? 2 * UNITS : 0);
    contribute(&toy, model, 2);
    assert_ok(sw_gradients_finish(model));
    expect_sum(model, 1, 2);
    sw_model_destroy(model);
    toy_free(&toy);
}

static void a_late_rank_keeps_its_gradient_while_the_first_goes_on(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model *model = pooled_model(comm, &toy);
    bool is_late = sw_comm_rank(comm) == 1;
    contribute(&toy, model, 0);
    assert_ok(sw_gradients_finish(model));
    if (!is_late) {
        assert_ok(sw_gradients_release(model));
        contribute(&toy, model, 1);
    }
    assert_ok(sw_comm_barrier(comm));
    if (is_late) {
        expect_sum(model, 0, 0);
        assert_ok(sw_gradients_release(model));
        contribute(&toy, model, 1);
    }
    assert_ok(sw_gradients_finish(model));
    expect_sum(model, 1, 1);
    sw_model_destroy(model);
    toy_free(&toy);
}

static void ranks_may_expect_different_counts(sw_comm *comm)
{
    toy_spec toy = toy_chain(UNITS, ELEMS);
    sw_model_config config = toy_config(SW_FSDP, sw_comm_size(comm));
    config.microbatches_per_step = sw_comm_rank(comm);
    sw_model *model = toy_model(&toy, comm, config);
    contribute(&toy, model, 0);
    assert_ok(sw_gradients_finish(model));
    expect_sum(model, 0, 0);
    sw_model_destroy(model);
    toy_free(&toy);
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(the_first_rank_stages_only_what_adds_to_an_earlier_round),
        RANK_TEST(a_late_rank_keeps_its_gradient_while_the_first_goes_on),
        RANK_TEST(ranks_may_expect_different_counts),
    };
    const rank_setting settings[] = {{3, SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
