/* A moving average by hand: each rank averages its own shard of one model into another, and the
 * next forward sees the result with no gather or barrier. sw_optimizer_set_ema() does the same
 * inside the step.
 *
 *     shardwright run -n 2 -- build/examples/ema */
#include "example.h"
#include "mlp.h"

static void move_average(sw_model *average, const sw_model *model, float decay)
{
    for (int param = 0; param < sw_layout_param_count(sw_model_layout(model)); param++) {
        sw_shard to, from;
        check(sw_shard_edit(average, param, &to));
        check(sw_shard_view(model, param, &from));
        for (int64_t i = 0; i < to.elem_count; i++)
            to.data[i] = decay * to.data[i] + (1 - decay) * from.data[i];
    }
}

int main(void)
{
    sw_comm *comm;
    sw_model *model, *average;
    sw_optimizer *optimizer;
    sw_layout *layout = mlp_layout();
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    sw_group_config adamw = SW_ADAMW_INIT;
    config.init = mlp_init;
    check(sw_comm_create(NULL, &comm));
    check(sw_model_create(comm, layout, &config, &model));
    check(sw_model_clone(model, &average));
    check(sw_optimizer_create(model, NULL, &optimizer));
    check(sw_optimizer_add_group(optimizer, &adamw, NULL, 0));

    for (int step = 0; step < 5; step++) {
        mlp_step(model, optimizer, step, 4);
        move_average(average, model, 0.5F);
        double loss = mlp_evaluate(average);

        sw_summon *summon;
        check(sw_summon_begin(average, SW_ALL_UNITS, 0, &summon));
        bool is_same = mlp_evaluate(average) == loss;
        check(sw_summon_end(summon));
        if (sw_comm_rank(comm) == 0)
            printf("step %d: the average's loss is %.9f; the same in a summon: %s\n", step + 1,
                   loss, yes_or_no(is_same));
    }

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(average);
    sw_model_destroy(model);
    sw_layout_destroy(layout);
    check(sw_comm_destroy(comm));
    return 0;
}
