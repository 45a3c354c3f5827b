#include <inttypes.h>
#include <stdio.h>

#include "base/cpu.h"
#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "train/reports/estimate.h"
#include "train/reports/format.h"
#include "train/source/locate.h"

#define STRATEGY_COUNT (SW_HSDP + 1)

typedef struct report {
    sw_source source;
    sw_cluster cluster;
    const char *precision;
    sw_estimate estimates[STRATEGY_COUNT];
    int estimate_count;
} report;

static const struct {
    const char *title, *key;
    size_t offset;
} figures[] = {
    {"weights", "weight_bytes", offsetof(sw_estimate, engine.weight_bytes)},
    {"gradients", "gradient_bytes", offsetof(sw_estimate, engine.gradient_bytes)},
    {"optimizer state", "optimizer_bytes", offsetof(sw_estimate, engine.optimizer_bytes)},
    {"moving average", "ema_bytes", offsetof(sw_estimate, engine.ema_bytes)},
    {"buffers", "buffer_bytes", offsetof(sw_estimate, engine.buffer_bytes)},
    {"state's copies", "backup_bytes", offsetof(sw_estimate, backup_bytes)},
    {"activations", "activation_bytes", offsetof(sw_estimate, activation_bytes)},
    {"process", "process_bytes", offsetof(sw_estimate, process_bytes)},
    {"peak a rank", "peak_bytes", offsetof(sw_estimate, peak_bytes)},
    {"traffic a step", "traffic_bytes", offsetof(sw_estimate, engine.traffic_bytes)},
    {"a host sends", "link_bytes", offsetof(sw_estimate, engine.link_bytes)},
};

static int64_t figure_of(const sw_estimate *estimate, size_t figure)
{
    return *(const int64_t *)((const char *)estimate + figures[figure].offset);
}

static sw_text mesh_of(const sw_estimate *estimate)
{
    sw_text mesh;
    snprintf(mesh.text, sizeof mesh.text, "%dx%d", estimate->engine.replicate_count,
             estimate->engine.shard_count);
    return mesh;
}

static void print_table(const report *plan, const sw_settings *settings)
{
    const sw_estimate *first = plan->estimates, *end = first + plan->estimate_count;
    printf("%s parameters, %s, %s%s; %d rank%s, %d a host\n",
           sw_format_count(sw_count_parameters(&plan->source).all).text, plan->precision,
           sw_algorithm_names[settings->algorithm],
           settings->state_dtype == SW_BF16 ? " with its state in bf16" : "",
           plan->cluster.rank_count, sw_plural(plan->cluster.rank_count),
           plan->cluster.ranks_per_host);
    printf("Batches of %" PRId64 " samples of length %" PRId64 ", in micro-batches of %" PRId64
           "\n",
           settings->batch_size, plan->source.seq_len,
           sw_min(settings->microbatch_size, settings->batch_size));

    if (settings->device == SW_DEVICE_CUDA)
        puts("A GPU's memory, without what CUDA and NCCL take for themselves");

    printf("\n%-16s", "");
    for (const sw_estimate *e = first; e < end; e++) printf("%11s", sw_strategy_name(e->strategy));
    printf("\n%-16s", "mesh");
    for (const sw_estimate *e = first; e < end; e++) printf("%11s", mesh_of(e).text);
    printf("\n%-16s", "reduction");
    for (const sw_estimate *e = first; e < end; e++)
        printf("%11s", sw_reduce_names[e->engine.reduce]);
    printf("\n%-16s", "sum group");
    for (const sw_estimate *e = first; e < end; e++)
        e->engine.sum_group ? printf("%11" PRId64, e->engine.sum_group) : printf("%11s", "none");
    for (size_t i = 0; i < SW_COUNT_OF(figures); i++) {
        if (figures[i].offset == offsetof(sw_estimate, backup_bytes) && !settings->min_ranks)
            continue;
        printf("\n%-16s", figures[i].title);
        for (const sw_estimate *e = first; e < end; e++)
            printf("%11s", sw_format_bytes(figure_of(e, i)).text);
    }
    putchar('\n');
    for (const sw_estimate *e = first; e < end; e++)
        if (sw_estimate_saving_percent(e))
            printf("Under %s, a host would send %d%% less with --sum-group auto\n",
                   sw_strategy_name(e->strategy), sw_estimate_saving_percent(e));
}

/* None of the strings comes from the user, so none needs escaping. */
static void print_json(const report *plan)
{
    printf("{\"parameters\":%" PRId64 ",\"ranks\":%d,\"ranks_per_host\":%d,\"precision\":\"%s\","
           "\"strategies\":{",
           sw_count_parameters(&plan->source).all, plan->cluster.rank_count,
           plan->cluster.ranks_per_host, plan->precision);
    for (int i = 0; i < plan->estimate_count; i++) {
        const sw_estimate *estimate = &plan->estimates[i];
        printf("%s\"%s\":{\"mesh\":\"%s\",\"reduce\":\"%s\"", i ? "," : "",
               sw_strategy_name(estimate->strategy), mesh_of(estimate).text,
               sw_reduce_names[estimate->engine.reduce]);
        for (size_t figure = 0; figure < SW_COUNT_OF(figures); figure++)
            printf(",\"%s\":%" PRId64, figures[figure].key, figure_of(estimate, figure));
        printf(",\"least_link_bytes\":%" PRId64 ",\"sum_group\":%" PRId64 ",\"messages\":%" PRId64
               ",\"transfers\":%" PRId64 "}",
               estimate->least_link_bytes, estimate->engine.sum_group,
               estimate->engine.message_count, estimate->engine.transfer_count);
    }
    puts("}}");
}

static sw_status describe_cluster(const cli_options *options, sw_cluster *cluster)
{
    int64_t ranks = cli_options_rank_count(options);
    if (ranks > INT32_MAX) return SW_FAIL(SW_ERR_ARGUMENT, "--mesh has too many ranks");
    SW_TRY(sw_settings_check(&options->settings, ranks));
    int64_t local = options->ranks_per_host ? sw_min(options->ranks_per_host, ranks) : ranks;
    if (ranks % local != 0)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--ranks-per-host %" PRId64 " does not divide %" PRId64 " ranks", local,
                       ranks);
    int64_t threads =
        options->thread_count ? options->thread_count : sw_max(sw_cpu_usable_cores() / local, 1);
    *cluster = (sw_cluster){(int)ranks, (int)local, (int)threads, .maps_memory = true};
    return SW_OK;
}

static sw_status work_out(const cli_options *options, const sw_observer *observer, report *plan)
{
    const sw_settings *settings = &options->settings;
    sw_hub_options hub = {.skip_weights = true, .observer = *observer};
    SW_TRY(describe_cluster(options, &plan->cluster));
    SW_TRY(sw_locate_model(settings->model, &hub, &plan->source.folder));
    SW_TRY(sw_source_open(&plan->source, settings, observer));
    plan->precision = sw_settings_precision_name(settings);

    int64_t microbatches = sw_ceil_div(settings->batch_size, settings->microbatch_size);
    if (microbatches < plan->cluster.rank_count)
        sw_observer_noticef(
            observer, "warning: some ranks would get no micro-batch; try --batch-size %" PRId64,
            plan->cluster.rank_count * settings->microbatch_size);

    bool compares = settings->strategy == SW_AUTO;
    for (int strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        if (!compares && strategy != settings->strategy) continue;
        sw_settings variant = *settings;
        variant.strategy = strategy;
        if (compares && strategy != SW_HSDP) variant.mesh[0] = variant.mesh[1] = 0;
        SW_TRY(sw_estimate_run(&plan->source, &variant, &plan->cluster,
                               &plan->estimates[plan->estimate_count++]));
    }
    return SW_OK;
}

int cli_plan(const cli_options *options)
{
    cli_console console = cli_console_open();
    sw_observer observer = cli_console_observer(&console);
    report plan = {0};
    sw_status status = work_out(options, &observer, &plan);
    if (status == SW_OK && options->json) print_json(&plan);
    if (status == SW_OK && !options->json) print_table(&plan, &options->settings);
    sw_source_close(&plan.source);
    return cli_finish(&console, status);
}
