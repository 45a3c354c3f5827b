/* Rank 0 alone evaluates a sharded model while the others wait for the next step, and training
 * goes on as if it hadn't.
 *
 *     shardwright run -n 2 -- build/examples/evaluate_on_one_rank */
#include "example.h"
#include "mlp.h"

static void evaluate(sw_model *model, int step)
{
    double loss = mlp_evaluate(model); /* reads a layer at a time from its owners */

    sw_summon *summon; /* or takes one whole copy, for many forwards */
    check(sw_summon_begin(model, SW_ALL_UNITS, SW_SUMMON_RANK0_ONLY, &summon));
    bool is_same = mlp_evaluate(model) == loss;
    check(sw_summon_end(summon));
    printf("step %d: test loss %.9f; the same in a summon: %s\n", step, loss, yes_or_no(is_same));
}

static double train(sw_comm *comm, bool evaluates)
{
    sw_model *model;
    sw_optimizer *optimizer;
    sw_layout *layout = mlp_layout();
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    sw_group_config sgd = SW_SGD_INIT;
    config.init = mlp_init;
    sgd.lr = 0.3;
    check(sw_model_create(comm, layout, &config, &model));
    check(sw_optimizer_create(model, NULL, &optimizer));
    check(sw_optimizer_add_group(optimizer, &sgd, NULL, 0));

    double loss = 0;
    for (int step = 0; step < 10; step++) {
        if (evaluates && sw_comm_rank(comm) == 0 && step % 3 == 0) evaluate(model, step);
        loss = mlp_step(model, optimizer, step, 4).loss;
    }

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    sw_layout_destroy(layout);
    return loss;
}

int main(void)
{
    sw_comm *comm;
    check(sw_comm_create(NULL, &comm));
    double with = train(comm, true), without = train(comm, false);
    if (sw_comm_rank(comm) == 0)
        printf("last loss %.9f; the same without evaluation: %s\n", with,
               yes_or_no(with == without));
    check(sw_comm_destroy(comm));
    return 0;
}
