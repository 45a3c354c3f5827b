#include "train/reports/estimate.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"
#include "checkpoint/backup.h"
#include "train/reports/format.h"

#define PROCESS_BYTES (24 << 20)
#define LEAST_SAVING_PERCENT 15

static int optimizer_slots(const sw_settings *settings)
{
    if (settings->algorithm == SW_SGD) return settings->momentum != 0.0;
    return settings->algorithm == SW_MUON ? 1 : 2;
}

/* Fills `copy` with a layout that is cut like the architecture's, and trains what AdamW does. */
static sw_status copy_without_muon(const sw_arch *arch, sw_layout *copy)
{
    const sw_layout *layout = sw_arch_layout(arch);
    for (int unit = 1, added; unit < sw_layout_unit_count(layout); unit++)
        SW_TRY(sw_layout_add_unit(copy, SW_ROOT_UNIT, sw_layout_unit_name(layout, unit), &added));
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        bool is_hidden = sw_arch_param_role(arch, param) == SW_ROLE_HIDDEN_MATRIX;
        SW_TRY(sw_layout_add_param(copy, info->unit, info->name, info->ndim, info->shape, NULL));
        SW_TRY(sw_layout_set_frozen(copy, param, info->frozen || is_hidden));
    }
    return SW_OK;
}

/* Beside Muon, only the parameters that AdamW takes have a second moment. */
static sw_status add_second_moments(const sw_arch *arch, const sw_model_config *model,
                                    const sw_plan_config *config, sw_plan *plan)
{
    sw_layout *layout = NULL;
    sw_plan rest = SW_PLAN_INIT;
    sw_status status = sw_layout_create(&layout);
    if (status == SW_OK) status = copy_without_muon(arch, layout);
    if (status == SW_OK) status = sw_plan_compute(layout, model, config, &rest);
    sw_layout_destroy(layout);
    /* The others have room for one all the same, which only the host leaves without memory. */
    bool backs_all = config->device != SW_DEVICE_CPU && rest.optimizer_bytes > 0;
    plan->optimizer_bytes += backs_all ? plan->optimizer_bytes : rest.optimizer_bytes;
    return status;
}

static sw_batch_shape microbatch_shape(const sw_source *source, const sw_settings *settings)
{
    int64_t samples = sw_settings_microbatch_size(settings);
    int64_t length = settings->seq_len == SW_AUTO ? source->seq_len : settings->seq_len;
    int64_t labels =
        sw_max(samples, sw_ceil_div(samples * length * source->task->labelled_percent, 100));
    return (sw_batch_shape){samples, length, labels, (sw_device_kind)settings->device};
}

static sw_status find_least_link_bytes(const sw_arch *arch, sw_model_config model,
                                       const sw_plan_config *config, int64_t *out)
{
    sw_plan plan = SW_PLAN_INIT;
    model.reduce = SW_REDUCE_EXACT;
    model.sum_group = SW_SUM_GROUP_AUTO;
    SW_TRY(sw_plan_compute(sw_arch_layout(arch), &model, config, &plan));
    *out = plan.link_bytes;
    return SW_OK;
}

int sw_estimate_saving_percent(const sw_estimate *estimate)
{
    double bytes = (double)estimate->engine.link_bytes;
    int percent = bytes > 0 ? (int)(100.5 - 100 * (double)estimate->least_link_bytes / bytes) : 0;
    return percent >= LEAST_SAVING_PERCENT ? percent : 0;
}

sw_status sw_estimate_run(const sw_source *source, const sw_settings *settings,
                          const sw_cluster *cluster, sw_estimate *out)
{
    sw_model_config model = sw_settings_model_config(settings);
    sw_plan_config config = SW_PLAN_CONFIG_INIT;
    config.rank_count = cluster->rank_count;
    config.ranks_per_host = cluster->ranks_per_host;
    bool on_gpu = settings->device == SW_DEVICE_CUDA;
    config.maps_memory = cluster->maps_memory;
    config.device = (sw_device_kind)settings->device;
    config.optimizer_slots = optimizer_slots(settings);
    config.state_dtype = (sw_dtype)settings->state_dtype;
    config.ema = settings->ema_decay != SW_AUTO;

    *out = (sw_estimate){.strategy = model.strategy,
                         .engine = SW_PLAN_INIT,
                         .process_bytes = on_gpu ? 0 : PROCESS_BYTES};
    SW_TRY(sw_plan_compute(sw_arch_layout(source->arch), &model, &config, &out->engine));
    SW_TRY(find_least_link_bytes(source->arch, model, &config, &out->least_link_bytes));
    int64_t slot_bytes = out->engine.optimizer_bytes; /* under Muon, which has one so far */
    if (settings->algorithm == SW_MUON)
        SW_TRY(add_second_moments(source->arch, &model, &config, &out->engine));
    int64_t moment_bytes = out->engine.optimizer_bytes;
    /* Muon's matrices then have their next momentum where the others have a second moment. */
    if (settings->algorithm == SW_MUON && settings->min_ranks)
        out->engine.optimizer_bytes = on_gpu ? moment_bytes + slot_bytes : 2 * slot_bytes;
    if (on_gpu && settings->offloads_optimizer) out->engine.optimizer_bytes = 0;
    sw_batch_shape shape = microbatch_shape(source, settings);
    SW_TRY(sw_arch_activation_bytes(source->arch, &shape, model.compute_dtype, settings->recompute,
                                    cluster->thread_count, &out->activation_bytes));

    const sw_plan *plan = &out->engine;
    sw_parameter_count count = sw_count_parameters(source);
    int64_t held = source->adapter.holds ? count.all - count.frozen : count.all;
    out->state_bytes =
        held * (int64_t)sizeof(float) * (1 + config.ema) / plan->shard_count + moment_bytes;
    if (settings->min_ranks && plan->replicate_count == 1 && cluster->rank_count > 1)
        out->backup_bytes = sw_backup_copy_bytes(
            out->state_bytes, (int)sw_ceil_div(cluster->rank_count, cluster->ranks_per_host));
    out->peak_bytes = plan->weight_bytes + plan->gradient_bytes + plan->optimizer_bytes +
                      plan->ema_bytes + plan->buffer_bytes + out->activation_bytes +
                      out->process_bytes + (on_gpu ? 0 : out->backup_bytes);
    return SW_OK;
}

/* Makes the mildest change left that saves memory. Only the last one changes what is computed. */
static bool economize(sw_settings *settings, const sw_cluster *cluster)
{
    if (cluster->rank_count > 1 && sw_settings_model_config(settings).strategy != SW_FSDP) {
        settings->strategy = SW_FSDP;
        settings->mesh[0] = settings->mesh[1] = 0;
        return true;
    }
    int64_t samples = sw_settings_microbatch_size(settings);
    if (samples > 1)
        settings->microbatch_size = samples / 2;
    else if (!settings->recompute)
        settings->recompute = true;
    else if (settings->state_dtype == SW_F32 && optimizer_slots(settings) > 0)
        settings->state_dtype = SW_BF16;
    else
        return false;
    return true;
}

sw_status sw_estimate_advise(const sw_source *source, const sw_settings *settings,
                             const sw_cluster *cluster, int64_t limit_bytes, sw_advice *out)
{
    sw_settings leaner = *settings;
    sw_estimate estimate;
    do {
        SW_TRY(sw_estimate_run(source, &leaner, cluster, &estimate));
    } while (estimate.peak_bytes > limit_bytes && economize(&leaner, cluster));

    sw_text needed = sw_format_bytes(
        estimate.peak_bytes * (settings->device == SW_DEVICE_CUDA ? 1 : cluster->ranks_per_host));
    if (estimate.peak_bytes > limit_bytes) {
        snprintf(out->text, sizeof out->text,
                 "even in micro-batches of 1 with --recompute%s under fsdp it needs %s: use more "
                 "hosts (see 'shardwright plan'), --freeze, a shorter --seq-len or --optimizer sgd",
                 leaner.state_dtype == SW_BF16 ? " and --optimizer-state bf16" : "", needed.text);
        return SW_OK;
    }
    char microbatch[48] = "";
    if (leaner.microbatch_size != settings->microbatch_size)
        snprintf(microbatch, sizeof microbatch, " --micro-batch-size %" PRId64,
                 leaner.microbatch_size);
    snprintf(out->text, sizeof out->text, "it would fit in %s with%s%s%s%s", needed.text,
             leaner.strategy != settings->strategy ? " --strategy fsdp" : "", microbatch,
             leaner.recompute != settings->recompute ? " --recompute" : "",
             leaner.state_dtype != settings->state_dtype ? " --optimizer-state bf16" : "");
    return SW_OK;
}

sw_parameter_count sw_count_parameters(const sw_source *source)
{
    const sw_layout *layout = sw_arch_layout(source->arch);
    sw_parameter_count count = {0};
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        count.all += info->elem_count;
        if (info->frozen) count.frozen += info->elem_count;
    }
    return count;
}
