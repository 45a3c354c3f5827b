/* Two replicas start equal although every rank has a seed of its own, and a checksum names one that
 * has drifted.
 *
 *     shardwright run -n 4 -- build/examples/replicas */
#include "example.h"
#include "mlp.h"

static void print_ranks(const char *title, const int *ranks, int count)
{
    printf(" %s", title);
    for (int i = 0; i < count; i++) printf(" %d", ranks[i]);
}

int main(void)
{
    sw_comm *comm;
    sw_model *model;
    check(sw_comm_create(NULL, &comm));
    int rank = sw_comm_rank(comm), size = sw_comm_size(comm);

    unsigned seed = (unsigned)rank;
    sw_layout *layout = mlp_layout();
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = SW_HSDP;
    config.replicate_count = 2; /* a mesh of 2 x (size / 2) */
    config.init = mlp_init;
    config.init_user = &seed;
    check(sw_model_create(comm, layout, &config, &model));

    for (int other = 0; rank == 0 && other < size; other++) {
        int shard_group[SW_MAX_LOCAL_RANKS], replica_group[2];
        check(sw_model_groups(model, other, shard_group, replica_group));
        printf("rank %d:", other);
        print_ranks("shard group", shard_group, sw_model_mesh(model)->shard_count);
        print_ranks("and replica group", replica_group, 2);
        printf("\n");
    }

    char loss[32];
    snprintf(loss, sizeof loss, "%.9f", mlp_evaluate(model));
    check(sw_comm_check_same(comm, "the loss", loss));
    check(sw_model_check_replicas(model));
    if (rank == 0) printf("every rank has the loss %s\n", loss);

    sw_shard shard;
    check(sw_shard_edit(model, 0, &shard));
    if (rank == size - 1) shard.data[0] += 1;
    if (sw_model_check_replicas(model) == SW_ERR_MISMATCH && rank == 0)
        printf("after a write on one rank alone: %s\n", sw_last_error());

    sw_model_destroy(model);
    sw_layout_destroy(layout);
    check(sw_comm_destroy(comm));
    return 0;
}
