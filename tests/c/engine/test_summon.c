#include "support/toy.h"

#define ELEMS 1300

static void with_each_strategy(sw_comm *comm, void (*test)(toy_spec *toy, sw_model *model))
{
    for (sw_strategy strategy = SW_DDP; strategy <= SW_HSDP; strategy++) {
        toy_spec toy = toy_chain(2, ELEMS);
        sw_model_config config = toy_config(strategy, sw_comm_size(comm));
        config.compute_dtype = strategy % 2 ? SW_BF16 : SW_F32;
        config.reduce = strategy == SW_ZERO1 ? SW_REDUCE_FAST : SW_REDUCE_EXACT;
        sw_model *model = toy_model(&toy, comm, config);
        test(&toy, model);
        toy_expect_forward(&toy, model);
        sw_model_destroy(model);
        toy_free(&toy);
    }
}

#define SUMMON_TEST(name)                                                                          \
    static void name##_on(toy_spec *toy, sw_model *model);                                         \
    static void name(sw_comm *comm)                                                                \
    {                                                                                              \
        with_each_strategy(comm, name##_on);                                                       \
    }                                                                                              \
    static void name##_on(toy_spec *toy, sw_model *model)

static int rank_of(const sw_model *model)
{
    return sw_comm_rank(sw_model_comm(model));
}

static void expect_copy(const toy_spec *toy, sw_model *model, const sw_summon *summon, int param)
{
    assert_non_null(sw_summon_weights(summon, param));
    probe_expect(sw_model_comm(model), sw_summon_weights(summon, param), toy->weights[param],
                 ELEMS * sizeof(float), param);
}

static float set(sw_model *model, float *element, float value)
{
    probe_write(sw_model_comm(model), element, &value, sizeof value);
    return value;
}

/* Element i is first + i * slope. */
static const float *line_of(float first, float slope)
{
    static float values[ELEMS];
    for (int i = 0; i < ELEMS; i++) values[i] = first + (float)i * slope;
    return values;
}

SUMMON_TEST(without_write_back_a_change_is_this_ranks_alone_and_then_lost)
{
    sw_summon *summon;
    float original = toy->weights[1][5];
    assert_ok(sw_summon_begin(model, SW_ALL_UNITS, 0, &summon));
    expect_copy(toy, model, summon, 0);
    expect_copy(toy, model, summon, 1);
    toy->weights[1][5] = set(model, sw_summon_weights(summon, 1) + 5, (float)rank_of(model));
    assert_ok(sw_comm_barrier(sw_model_comm(model)));
    toy_expect_forward(toy, model);
    assert_ok(sw_summon_end(summon));
    toy->weights[1][5] = original;
}

SUMMON_TEST(write_back_keeps_each_owners_slice)
{
    const sw_mesh *mesh = sw_model_mesh(model);
    sw_shard mine, all[SW_MAX_LOCAL_RANKS];
    sw_summon *summon;
    assert_ok(sw_summon_begin(model, 1, SW_SUMMON_WRITE_BACK, &summon));
    assert_null(sw_summon_weights(summon, 1));
    probe_write(sw_model_comm(model), sw_summon_weights(summon, 0),
                line_of((float)mesh->shard_index, 0), ELEMS * sizeof(float));
    assert_ok(sw_summon_end(summon));

    assert_ok(sw_shard_view(model, 0, &mine));
    assert_ok(sw_comm_allgather(sw_model_comm(model), &mine, sizeof mine, all));
    for (int shard = 0; shard < mesh->shard_count; shard++)
        for (int64_t i = 0; i < all[shard].elem_count; i++)
            toy->weights[0][all[shard].offset + i] = (float)shard;
}

SUMMON_TEST(one_rank_summons_while_the_others_wait)
{
    for (unsigned flags = 0; rank_of(model) == 1 && flags <= SW_SUMMON_WRITE_BACK; flags++) {
        sw_summon *summon;
        assert_ok(sw_summon_begin(model, SW_ALL_UNITS, flags, &summon));
        toy_expect_forward(toy, model);
        assert_ok(sw_summon_end(summon));
    }
    assert_ok(sw_comm_barrier(sw_model_comm(model)));
}

SUMMON_TEST(rank0_only_gives_the_others_nothing)
{
    sw_summon *summon;
    assert_fails(sw_summon_begin(model, 1, SW_SUMMON_RANK0_ONLY | SW_SUMMON_WRITE_BACK, &summon),
                 SW_ERR_ARGUMENT, "write-back needs a copy on every rank");
    assert_ok(sw_summon_begin(model, SW_ALL_UNITS, SW_SUMMON_RANK0_ONLY, &summon));
    if (rank_of(model) == 0)
        expect_copy(toy, model, summon, 1);
    else
        assert_null(sw_summon_weights(summon, 1));
    toy_expect_forward(toy, model);
    assert_ok(sw_summon_end(summon));
}

SUMMON_TEST(gradients_come_whole)
{
    int size = sw_comm_size(sw_model_comm(model));
    float *gradient;
    sw_summon *summon;
    assert_ok(sw_microbatch_begin(model));
    assert_ok(sw_param_gradient(model, 1, &gradient, NULL));
    probe_write(sw_model_comm(model), gradient, line_of((float)rank_of(model), 1),
                ELEMS * sizeof(float));
    assert_ok(sw_microbatch_end(model, 0, 1));

    for (int only = 0; only < 2; only++) {
        unsigned flags = SW_SUMMON_GRADIENTS | (only ? SW_SUMMON_RANK0_ONLY : 0);
        assert_ok(sw_summon_begin(model, SW_ALL_UNITS, flags, &summon));
        const float *whole = sw_summon_gradient(summon, 1);
        assert_null(sw_summon_gradient(summon, 0));
        assert_int_equal(whole != NULL, !only || rank_of(model) == 0);
        if (whole)
            probe_expect(sw_model_comm(model), whole,
                         line_of((float)(size * (size - 1)) / 2, (float)size),
                         ELEMS * sizeof(float), 1);
        if (whole) expect_copy(toy, model, summon, 1);
        assert_ok(sw_summon_end(summon));
    }
}

SUMMON_TEST(summons_nest_and_share_their_copy)
{
    sw_summon *outer, *inner;
    sw_shard shard;
    assert_ok(sw_summon_begin(model, SW_ALL_UNITS, 0, &outer));
    assert_ok(sw_summon_begin(model, 2, SW_SUMMON_WRITE_BACK, &inner));
    assert_ptr_equal(sw_summon_weights(inner, 1), sw_summon_weights(outer, 1));
    toy->weights[1][ELEMS - 1] = set(model, sw_summon_weights(inner, 1) + ELEMS - 1, 42);
    assert_ok(sw_summon_end(inner));
    assert_fails(sw_shard_edit(model, 0, &shard), SW_ERR_STATE, "during a summon");
    expect_copy(toy, model, outer, 1);
    set(model, sw_summon_weights(outer, 0), 43);
    assert_ok(sw_summon_end(outer));
}

SUMMON_TEST(a_bracket_may_outlast_its_summon)
{
    sw_summon *summon;
    assert_ok(sw_summon_begin(model, 1, 0, &summon));
    assert_ok(sw_unit_begin(model, 1, SW_FORWARD));
    assert_ok(sw_summon_end(summon));
    toy_expect_weights(toy, model, 0);
    assert_ok(sw_unit_end(model, 1, SW_FORWARD));
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(without_write_back_a_change_is_this_ranks_alone_and_then_lost),
        RANK_TEST(write_back_keeps_each_owners_slice),
        RANK_TEST(one_rank_summons_while_the_others_wait),
        RANK_TEST(rank0_only_gives_the_others_nothing),
        RANK_TEST(gradients_come_whole),
        RANK_TEST(summons_nest_and_share_their_copy),
        RANK_TEST(a_bracket_may_outlast_its_summon),
    };
    const rank_setting settings[] = {{4, WITH_DELAYS}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
