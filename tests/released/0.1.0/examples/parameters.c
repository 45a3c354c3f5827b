/* Sharding hides no parameter: code that has only the model can list names, full shapes and local
 * shards at any time, and build an optimizer from them.
 *
 *     shardwright run -n 2 -- build/examples/parameters */
#include <inttypes.h>
#include <string.h>

#include "example.h"
#include "mlp.h"

static void list_parameters(const sw_model *model)
{
    const sw_layout *layout = sw_model_layout(model);
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        sw_shard shard;
        check(sw_shard_view(model, param, &shard));
        printf("%s [", info->name);
        for (int dim = 0; dim < info->ndim; dim++)
            printf("%s%" PRId64, dim ? ", " : "", info->shape[dim]);
        printf("]: this rank has %" PRId64 " of %" PRId64 " elements\n", shard.elem_count,
               info->elem_count);
    }
}

static sw_optimizer *make_optimizer(sw_model *model)
{
    const sw_layout *layout = sw_model_layout(model);
    sw_optimizer *optimizer;
    check(sw_optimizer_create(model, NULL, &optimizer));
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const char *name = sw_layout_param(layout, param)->name;
        sw_group_config group = SW_ADAMW_INIT;
        if (strstr(name, ".bias")) group.weight_decay = 0;
        if (strstr(name, "output.")) group.lr *= 10;
        check(sw_optimizer_add_group(optimizer, &group, &param, 1));
    }
    return optimizer;
}

int main(void)
{
    sw_comm *comm;
    sw_model *model;
    sw_layout *layout = mlp_layout();
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.init = mlp_init;
    check(sw_comm_create(NULL, &comm));
    check(sw_model_create(comm, layout, &config, &model));
    sw_layout_destroy(layout);

    sw_optimizer *optimizer = make_optimizer(model);
    for (int step = 0; step < 5; step++) {
        double loss = mlp_step(model, optimizer, step, 4).loss;
        if (sw_comm_rank(comm) != 0) continue;
        if (step == 0) list_parameters(model);
        printf("step %d: loss %.9f\n", step + 1, loss);
    }

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    check(sw_comm_destroy(comm));
    return 0;
}
