/* Making a model: what the ranks must agree on, and replicas that start and stay equal. */
#include <stdio.h>

#include "support/toy.h"

#define ELEMS 3000

static bool is_last(const sw_comm *comm)
{
    return sw_comm_rank(comm) == sw_comm_size(comm) - 1;
}

/* `text` has a %d for the last rank. */
static void expect_refusal(sw_comm *comm, toy_spec toy, sw_model_config config, sw_status status,
                           const char *text)
{
    char wanted[128];
    sw_model *model;
    snprintf(wanted, sizeof wanted, text, sw_comm_size(comm) - 1);
    assert_fails(sw_model_create(comm, toy.layout, &config, &model), status, wanted);
    assert_null(model);
    toy_free(&toy);
}

static void different_layouts_are_named(sw_comm *comm)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    expect_refusal(comm, toy_chain(3, 10 + is_last(comm)), config, SW_ERR_MISMATCH,
                   "but p0 [11] in unit 1 on rank %d");
    expect_refusal(comm, toy_chain(3 - is_last(comm), 10), config, SW_ERR_MISMATCH,
                   "but absent on rank %d");
    toy_spec toy = toy_chain(5, 10);
    assert_ok(sw_layout_set_frozen(toy.layout, 3, is_last(comm)));
    expect_refusal(comm, toy, config, SW_ERR_MISMATCH, "but frozen p3 [10] in unit 4 on rank %d");
}

static void different_settings_are_named(sw_comm *comm)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.compute_dtype = is_last(comm) ? SW_BF16 : SW_F32;
    expect_refusal(comm, toy_chain(1, 10), config, SW_ERR_MISMATCH, "bf16 on rank %d");
    config = toy_config(is_last(comm) ? SW_DDP : SW_FSDP, 1);
    expect_refusal(comm, toy_chain(1, 10), config, SW_ERR_MISMATCH, "but ddp ");
    config.shard_count = is_last(comm) ? 3 : 0;
    expect_refusal(comm, toy_chain(1, 10), config, SW_ERR_ARGUMENT, "ranks (on rank %d)");
}

static sw_status fail_on_the_last_rank(void *comm, int param, const sw_shard *shard)
{
    (void)param;
    (void)shard;
    return is_last(comm) ? sw_set_error(SW_ERR_INPUT, "no such file") : SW_OK;
}

static void a_failed_initialisation_fails_on_all_ranks(sw_comm *comm)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.init = fail_on_the_last_rank;
    config.init_user = comm;
    expect_refusal(comm, toy_chain(1, 4096), config, SW_ERR_INPUT, "no such file (on rank %d)");
}

static sw_status fill_with_own_seed(void *comm, int param, const sw_shard *shard)
{
    for (int64_t i = 0; i < shard->elem_count; i++)
        shard->data[i] = toy_value(toy_key((uint64_t)sw_comm_rank(comm), (uint64_t)param, 0), i);
    return SW_OK;
}

static void replicas_start_equal_whatever_their_seeds(sw_comm *comm)
{
    toy_spec toy = toy_chain(2, ELEMS);
    sw_model_config config = toy_config(SW_HSDP, sw_comm_size(comm));
    sw_model *model;
    config.compute_dtype = SW_BF16;
    config.init = fill_with_own_seed;
    config.init_user = comm;
    assert_ok(sw_model_create(comm, toy.layout, &config, &model));
    for (int param = 0; param < toy.param_count; param++) {
        assert_ok(sw_param_read(model, param, toy.weights[param]));
        assert_ok(sw_comm_broadcast(comm, toy.weights[param], ELEMS * sizeof(float), 0));
        assert_true(toy.weights[param][0] == toy_value(toy_key(0, (uint64_t)param, 0), 0));
    }
    toy_expect_forward(&toy, model);
    assert_ok(sw_model_check_replicas(model));
    sw_model_destroy(model);
    toy_free(&toy);
}

static void groups_are_rows_and_columns_of_the_mesh(sw_comm *comm)
{
    int size = sw_comm_size(comm), shard_group[4], replica_group[2];
    toy_spec toy = toy_chain(1, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(SW_HSDP, size));
    assert_ok(sw_model_groups(model, size - 1, shard_group, replica_group));
    const int *wanted = size == 4 ? (const int[]){2, 3, 1, 3} : (const int[]){4, 5, 6, 7, 3, 7};
    assert_memory_equal(shard_group, wanted, (size_t)size / 2 * sizeof(int));
    assert_memory_equal(replica_group, wanted + size / 2, sizeof replica_group);
    assert_fails(sw_model_groups(model, size, NULL, NULL), SW_ERR_ARGUMENT, "there is no rank");
    sw_model_destroy(model);
    toy_free(&toy);
}

static void flip_a_bit(sw_comm *comm, float *element)
{
    unsigned char byte;
    assert_ok(sw_comm_download(comm, &byte, element, 1));
    byte ^= 1;
    probe_write(comm, element, &byte, 1);
}

static void expect_drift(sw_comm *comm, sw_strategy strategy, int rank, const char *text)
{
    toy_spec toy = toy_chain(3, ELEMS);
    sw_model *model = toy_model(&toy, comm, toy_config(strategy, sw_comm_size(comm)));
    sw_shard shard;
    assert_ok(sw_shard_edit(model, 1, &shard));
    if (sw_comm_rank(comm) == rank) flip_a_bit(comm, shard.data + 1);
    assert_fails(sw_model_check_replicas(model), SW_ERR_MISMATCH, text);
    assert_ok(sw_shard_edit(model, 1, &shard));
    if (sw_comm_rank(comm) == rank) flip_a_bit(comm, shard.data + 1);
    assert_ok(sw_model_check_replicas(model));
    sw_model_destroy(model);
    toy_free(&toy);
}

static void one_flipped_bit_names_its_replica(sw_comm *comm)
{
    expect_drift(comm, SW_DDP, 0, "replica 0 has drifted: p1 on rank 0 differs from rank 1");
    expect_drift(comm, SW_HSDP, sw_comm_size(comm) - 1, "replica 1 has drifted: p1 on rank");
}

int main(int argc, char **argv)
{
    const rank_test tests[] = {
        RANK_TEST(different_layouts_are_named),
        RANK_TEST(different_settings_are_named),
        RANK_TEST(a_failed_initialisation_fails_on_all_ranks),
        RANK_TEST(replicas_start_equal_whatever_their_seeds),
        RANK_TEST(groups_are_rows_and_columns_of_the_mesh),
        RANK_TEST(one_flipped_bit_names_its_replica),
    };
    const rank_setting settings[] = {{4, WITH_DELAYS}, {8, SHM_ONLY}};
    return ranks_main(argc, argv, RANK_SUITE(tests, settings));
}
