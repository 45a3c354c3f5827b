/* Steps of the engine alone, on a model of BERT's shape in bf16 whose layers compute nothing.
 * Prints what a rank sends and the processor time that it takes, as means over ranks and steps.
 *
 *     shardwright run -n RANKS -- engine_step WIDTH STRATEGY exact|fast MICROBATCHES_A_RANK STEPS
 */
#include <shardwright/shardwright.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LAYERS 12
#define VOCABULARY 30522
#define WARMUP_STEPS 2

static void check(sw_status status)
{
    if (status == SW_OK) return;
    fprintf(stderr, "%s\n", sw_last_error());
    exit(1);
}

/* Unit u has parameter u alone, and the root has the embeddings. */
static sw_layout *make_layout(int64_t width)
{
    sw_layout *layout;
    check(sw_layout_create(&layout));
    check(sw_layout_add_param(layout, SW_ROOT_UNIT, "embeddings", 2, (int64_t[]){VOCABULARY, width},
                              NULL));
    for (int layer = 0; layer < LAYERS; layer++) {
        char name[32];
        int unit;
        snprintf(name, sizeof name, "layer.%d", layer);
        check(sw_layout_add_unit(layout, SW_ROOT_UNIT, name, &unit));
        check(sw_layout_add_param(layout, unit, name, 2, (int64_t[]){12 * width, width}, NULL));
    }
    return layout;
}

static void run_microbatch(sw_model *model)
{
    check(sw_microbatch_begin(model));
    for (int unit = 0; unit <= LAYERS; unit++) {
        check(sw_unit_begin(model, unit, SW_FORWARD));
        check(sw_unit_end(model, unit, SW_FORWARD));
    }
    for (int unit = LAYERS; unit >= 0; unit--) {
        float *gradient;
        check(sw_unit_begin(model, unit, SW_BACKWARD));
        check(sw_param_gradient(model, unit, &gradient, NULL));
        check(sw_unit_end(model, unit, SW_BACKWARD));
    }
    check(sw_microbatch_end(model, 0, 1));
}

/* Bytes sent and processor seconds so far, summed over ranks. */
static void take_totals(sw_comm *comm, double totals[2])
{
    sw_comm_stats stats = SW_COMM_STATS_INIT;
    check(sw_comm_barrier(comm));
    sw_comm_get_stats(comm, &stats);
    totals[0] = (double)stats.bytes_sent;
    totals[1] = (double)clock() / CLOCKS_PER_SEC;
    check(sw_comm_sum(comm, totals, 2));
}

int main(int argc, char **argv)
{
    if (argc != 6) check(sw_set_error(SW_ERR_ARGUMENT, "see bench/engine_step.c for the usage"));
    int64_t width = strtol(argv[1], NULL, 10);
    long microbatch_count = strtol(argv[4], NULL, 10), step_count = strtol(argv[5], NULL, 10);
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    for (config.strategy = SW_DDP; sw_strategy_name(config.strategy); config.strategy++)
        if (strcmp(argv[2], sw_strategy_name(config.strategy)) == 0) break;
    config.replicate_count = config.strategy == SW_HSDP ? 2 : 0;
    config.reduce = strcmp(argv[3], "fast") == 0 ? SW_REDUCE_FAST : SW_REDUCE_EXACT;
    config.compute_dtype = SW_BF16;

    sw_comm *comm;
    sw_model *model;
    sw_optimizer *optimizer;
    sw_layout *layout = make_layout(width);
    check(sw_comm_create(NULL, &comm));
    check(sw_model_create(comm, layout, &config, &model));
    check(sw_optimizer_create(model, NULL, &optimizer));
    check(sw_optimizer_add_group(optimizer, &(sw_group_config)SW_SGD_INIT, NULL, 0));

    double before[2] = {0}, after[2], runs = (double)step_count * sw_comm_size(comm);
    for (long step = -WARMUP_STEPS; step < step_count; step++) {
        if (step == 0) take_totals(comm, before);
        for (long i = 0; i < microbatch_count; i++) run_microbatch(model);
        check(sw_optimizer_step(optimizer, NULL));
    }
    take_totals(comm, after);
    if (sw_comm_rank(comm) == 0)
        printf("{\"parameters\": %.0f, \"bytes_sent\": %.0f, \"processor_seconds\": %.6f}\n",
               (double)(width * (VOCABULARY + LAYERS * 12 * width)), (after[0] - before[0]) / runs,
               (after[1] - before[1]) / runs);

    sw_optimizer_destroy(optimizer);
    sw_model_destroy(model);
    sw_layout_destroy(layout);
    check(sw_comm_destroy(comm));
    return 0;
}
