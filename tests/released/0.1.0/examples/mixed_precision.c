/* A whole mixed-precision loop: ddp in fp16, LAMB with no decay on biases, a polynomial schedule
 * with warm-up, loss scaling, accumulation, and a parameter that gets no gradient. It prints the
 * same on any number of ranks. docs/is-my-loop-right.md goes through it.
 *
 *     shardwright run -n 2 -- build/examples/mixed_precision */
#include "example.h"
#include "mlp.h"

#define STEPS 10
#define MICROBATCHES 5 /* in a step, over all ranks */

static sw_optimizer *make_optimizer(sw_model *model)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.max_grad_norm = 1;
    config.schedule = SW_SCHEDULE_POLYNOMIAL;
    config.power = 0.5;
    config.warmup_steps = 2;
    config.total_steps = STEPS;
    config.loss_scale = 131072; /* too high, to show it come down */
    sw_optimizer *optimizer;
    check(sw_optimizer_create(model, &config, &optimizer));

    const sw_layout *layout = sw_model_layout(model);
    int biases[] = {sw_layout_find(layout, "hidden.bias"), sw_layout_find(layout, "output.bias")};
    sw_group_config decayed = SW_LAMB_INIT, undecayed = SW_LAMB_INIT;
    decayed.lr = undecayed.lr = 0.05;
    undecayed.weight_decay = 0;
    check(sw_optimizer_add_group(optimizer, &undecayed, biases, 2));
    check(sw_optimizer_add_group(optimizer, &decayed, NULL, 0)); /* all the rest */
    return optimizer;
}

int main(void)
{
    sw_comm *comm;
    check(sw_comm_create(NULL, &comm));
    int rank = sw_comm_rank(comm), unused;
    float before, after;

    sw_model *model;
    sw_layout *layout = mlp_layout();
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = SW_DDP;
    config.compute_dtype = SW_F16;
    config.init = mlp_init;
    check(sw_layout_add_param(layout, SW_ROOT_UNIT, "temperature", 0, NULL, &unused));
    check(sw_model_create(comm, layout, &config, &model));
    check(sw_param_read(model, unused, &before));
    sw_optimizer *optimizer = make_optimizer(model);

    for (int step = 0; step < STEPS; step++) {
        /* Every micro-batch runs backward, from its summed loss times the scale. */
        for (int m = rank; m < MICROBATCHES; m += sw_comm_size(comm))
            mlp_train(model, step * MICROBATCHES + m, sw_optimizer_loss_scale(optimizer));

        /* This averages, unscales, clips, updates, moves scale and schedule on, and clears. */
        sw_step_result result = SW_STEP_RESULT_INIT;
        check(sw_optimizer_step(optimizer, &result));
        if (rank == 0)
            printf("step %d: loss %.9f, rate %.4f, scale %.0f%s\n", step + 1, result.loss,
                   result.lr, result.loss_scale, result.overflow ? ", skipped" : "");
    }
    check(sw_param_read(model, unused, &after));
    if (rank == 0) printf("the unused parameter is as it was: %s\n", yes_or_no(before == after));

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    sw_layout_destroy(layout);
    check(sw_comm_destroy(comm));
    return 0;
}
