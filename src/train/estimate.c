#include "train/estimate.h"

#include "base/numbers.h"

#define PROCESS_BYTES (24 << 20)
#define LABELLED_PERCENT 15

static int optimizer_slots(const sw_settings *settings)
{
    if (settings->algorithm != SW_SGD) return 2;
    return settings->momentum != 0.0;
}

static sw_batch_shape microbatch_shape(const sw_source *source, const sw_settings *settings)
{
    int64_t samples = sw_min(settings->microbatch_size, settings->batch_size);
    int64_t labels = samples * source->seq_len;
    if (sw_arch_get_facts(source->arch)->objective == SW_MASKED_LM)
        labels = sw_ceil_div(labels * LABELLED_PERCENT, 100);
    return (sw_batch_shape){samples, source->seq_len, labels};
}

sw_status sw_estimate_run(const sw_source *source, const sw_settings *settings,
                          const sw_cluster *cluster, sw_estimate *out)
{
    sw_model_config model = sw_settings_model_config(settings);
    sw_plan_config config = SW_PLAN_CONFIG_INIT;
    config.rank_count = cluster->rank_count;
    config.ranks_per_host = cluster->ranks_per_host;
    config.maps_memory = !cluster->ranks_per_host || cluster->ranks_per_host >= cluster->rank_count;
    config.optimizer_slots = optimizer_slots(settings);
    config.ema = settings->ema_decay != SW_AUTO;

    *out = (sw_estimate){
        .strategy = model.strategy, .engine = SW_PLAN_INIT, .process_bytes = PROCESS_BYTES};
    SW_TRY(sw_plan_compute(sw_arch_layout(source->arch), &model, &config, &out->engine));
    sw_batch_shape shape = microbatch_shape(source, settings);
    SW_TRY(sw_arch_activation_bytes(source->arch, &shape, model.compute_dtype,
                                    cluster->thread_count, &out->activation_bytes));

    const sw_plan *plan = &out->engine;
    out->peak_bytes = plan->weight_bytes + plan->gradient_bytes + plan->optimizer_bytes +
                      plan->ema_bytes + plan->buffer_bytes + out->activation_bytes +
                      out->process_bytes;
    return SW_OK;
}

int64_t sw_count_parameters(const sw_source *source)
{
    const sw_layout *layout = sw_arch_layout(source->arch);
    int64_t count = 0;
    for (int param = 0; param < sw_layout_param_count(layout); param++)
        count += sw_layout_param(layout, param)->elem_count;
    return count;
}
