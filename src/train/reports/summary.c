#include "train/reports/summary.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/host_memory.h"
#include "base/numbers.h"
#include "comm/comm.h"
#include "models/lora.h"
#include "safetensors/safetensors.h"
#include "tasks/labels.h"
#include "train/reports/estimate.h"
#include "train/reports/format.h"

void sw_summary_add(sw_summary *summary, const char *title, const char *format, ...)
{
    if (summary->line_count == SW_SUMMARY_MAX_LINES) return;
    sw_summary_line *line = &summary->lines[summary->line_count++];
    line->title = title;
    va_list args;
    va_start(args, format);
    vsnprintf(line->text, sizeof line->text, format, args);
    va_end(args);
}

static void describe_model(sw_summary *out, const sw_source *source, const sw_settings *settings)
{
    const char *folder = source->folder.text;
    bool is_trained = !settings->from_scratch && folder[0] && sw_safetensors_in_folder(folder);
    const char *origin = settings->skips_weights ? "resumed, as in"
                         : is_trained            ? "from"
                                                 : "untrained, as in";
    sw_parameter_count count = sw_count_parameters(source);
    char frozen[64] = "";
    if (count.frozen)
        snprintf(frozen, sizeof frozen, " (%s frozen)", sw_format_count(count.frozen).text);
    sw_summary_add(out, "Model", "%s parameters%s, %s %s", sw_format_count(count.all).text, frozen,
                   origin, settings->model);
}

static void describe_lora(sw_summary *out, const sw_source *source)
{
    const sw_lora *lora = sw_arch_lora(source->arch);
    if (!lora) return;
    int adapter_count = 0;
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(source->arch)); param++)
        adapter_count += sw_arch_is_adapter(source->arch, param);
    int layer_count = adapter_count / 2;
    sw_parameter_count count = sw_count_parameters(source);
    int64_t trained = count.all - count.frozen;
    sw_summary_add(out, "LoRA",
                   "rank %" PRId64
                   ", alpha %g, dropout %g, on %d layer%s; %s parameters trained (%.3g%%)",
                   lora->rank, lora->alpha, lora->dropout, layer_count, sw_plural(layer_count),
                   sw_format_count(trained).text, 100.0 * (double)trained / (double)count.all);
}

static void describe_task(sw_summary *out, const sw_source *source)
{
    const char *task = sw_task_names[source->task->head];
    const char *token = source->tokenizer && source->end_id != SW_NO_TOKEN
                            ? sw_tokenizer_token(source->tokenizer, source->end_id)
                            : NULL;
    if (source->labels)
        sw_summary_add(out, "Task", "%s; %s", task, sw_labels_describe(source->labels).text);
    else if (source->task->head != SW_HEAD_NEXT_TOKEN)
        sw_summary_add(out, "Task", "%s", task);
    else if (source->end_id == SW_NO_TOKEN)
        sw_summary_add(out, "Task", "%s; no end token", task);
    else if (token)
        sw_summary_add(out, "Task", "%s; end token %s (id %" PRId32 ")", task, token,
                       source->end_id);
    else
        sw_summary_add(out, "Task", "%s; end token id %" PRId32, task, source->end_id);
}

static void describe_data(sw_summary *out, const char *title, const sw_feed *feed)
{
    const sw_dataset_info *data = sw_feed_info(feed);
    sw_summary_add(
        out, title, "%s sample%s, %s %s", sw_format_count(data->sample_count).text,
        sw_plural(data->sample_count),
        sw_format_count(data->feature_count ? data->class_count : data->token_count).text,
        data->feature_count ? "classes" : "tokens");
    const char *passed = data->passed_columns.text;
    if (data->used_columns.text[0])
        sw_summary_add(out, "Columns", "used %s; passed over %s", data->used_columns.text,
                       passed[0] ? passed : "none");
}

static void describe_ranks(sw_summary *out, const sw_comm *comm, const sw_topology *topology)
{
    int threads = sw_comm_thread_count(comm), hosts = sw_comm_host_count(comm);
    sw_summary_add(out, "Ranks", "%d with %d thread%s each, on %d host%s; transport %s%s",
                   sw_comm_size(comm), threads, sw_plural(threads), hosts, sw_plural(hosts),
                   sw_comm_transport(comm), sw_comm_maps_memory(comm) ? " (mapped)" : "");
    if (sw_comm_device_kind(comm) == SW_DEVICE_CUDA)
        sw_summary_add(out, "Device", "cuda%s%s", sw_comm_size(comm) > 1 ? "; transfers: " : "",
                       sw_comm_size(comm) > 1 ? sw_comm_carrier(comm) : "");
    const sw_mesh *mesh = &topology->mesh;
    char sum_group[32] = "";
    if (mesh->reduce == SW_REDUCE_EXACT)
        snprintf(sum_group, sizeof sum_group, "; sum group %d", topology->sum_group);
    sw_summary_add(out, "Mesh", "%s %dx%d; %s reduction; precision %s%s",
                   sw_strategy_name(mesh->strategy), mesh->replicate_count, mesh->shard_count,
                   sw_reduce_names[mesh->reduce], out->precision, sum_group);
}

static void describe_network(sw_summary *out, const sw_estimate *estimate)
{
    char saving[64] = "";
    int percent = sw_estimate_saving_percent(estimate);
    if (percent) snprintf(saving, sizeof saving, "; %d%% less with --sum-group auto", percent);
    if (estimate->engine.link_bytes > 0)
        sw_summary_add(out, "Network", "a host sends about %s a step%s",
                       sw_format_bytes(estimate->engine.link_bytes).text, saving);
}

static void describe_steps(sw_summary *out, const sw_job *job, const sw_settings *settings)
{
    int64_t samples = sw_feed_info(job->data)->sample_count;
    int64_t batch_size = sw_settings_batch_size(settings);
    double epochs = (double)out->total_steps / (double)sw_ceil_div(samples, batch_size);
    sw_summary_add(out, "Steps",
                   "%s of %" PRId64 " samples, in micro-batches of %" PRId64 "; %.4g epoch%s",
                   sw_format_count(out->total_steps).text, batch_size,
                   sw_settings_microbatch_size(settings), epochs, epochs == 1 ? "" : "s");
}

static void describe_rate(sw_summary *out, const sw_settings *settings)
{
    sw_optimizer_config config =
        sw_settings_optimizer_config(settings, out->dtype, out->total_steps);
    char decay[64] = "", end[32] = "";
    if (config.schedule == SW_SCHEDULE_WSD)
        snprintf(decay, sizeof decay, ", falling over the last %" PRId64 " step%s",
                 config.decay_steps, sw_plural(config.decay_steps));
    if (settings->min_lr > 0 && config.schedule != SW_SCHEDULE_CONSTANT)
        snprintf(end, sizeof end, " to %g", settings->min_lr);
    sw_summary_add(out, "Rate", "%g for %s%s; %" PRId64 " step%s of warm-up, then %s%s%s",
                   settings->lr, sw_algorithm_names[settings->algorithm],
                   config.state_dtype == SW_BF16 ? " with its state in bf16" : "",
                   config.warmup_steps, sw_plural(config.warmup_steps),
                   sw_schedule_names[settings->schedule], decay, end);
}

static void describe_best(sw_summary *out, const sw_settings *settings)
{
    int64_t interval = sw_settings_eval_interval(settings, out->total_steps);
    char when[48] = "at the end", patience[80] = "";
    if (interval)
        snprintf(when, sizeof when, "every %" PRId64 " step%s", interval, sw_plural(interval));
    if (settings->patience)
        snprintf(patience, sizeof patience,
                 "; stops after %" PRId64 " evaluation%s without a lower one", settings->patience,
                 sw_plural(settings->patience));
    sw_summary_add(out, "Best", "held-out loss %s%s%s", when,
                   settings->keep_best ? "; keeps the model with the lowest" : "", patience);
}

/* What a rank needs beyond its backup. Replicas free theirs before the first step, and the copies
 * of one replica are there already, or can be done without. */
static int64_t bytes_to_go_on(const sw_estimate *estimate)
{
    if (estimate->engine.replicate_count == 1) return estimate->peak_bytes - estimate->backup_bytes;
    return sw_max(estimate->peak_bytes - estimate->state_bytes, estimate->state_bytes);
}

static sw_status describe_memory(sw_summary *out, const sw_source *source, const sw_settings *sized,
                                 const sw_cluster *cluster, const sw_estimate *estimate)
{
    int64_t needed = estimate->peak_bytes * cluster->ranks_per_host;
    int64_t available = sw_host_available_bytes(cluster->ranks_per_host);
    sw_summary_add(out, "Memory", "about %s a rank, %s on this host; %s available",
                   sw_format_bytes(estimate->peak_bytes).text, sw_format_bytes(needed).text,
                   available ? sw_format_bytes(available).text : "an unknown amount");
    if (!available || needed <= available) return SW_OK;
    out->lacks_memory = bytes_to_go_on(estimate) * cluster->ranks_per_host > available;

    sw_advice advice;
    SW_TRY(
        sw_estimate_advise(source, sized, cluster, available / cluster->ranks_per_host, &advice));
    snprintf(out->memory_warning, sizeof out->memory_warning,
             "this run needs about %s, and this host has %s available; %s",
             sw_format_bytes(needed).text, sw_format_bytes(available).text, advice.text);
    return SW_OK;
}

static sw_status describe_gpu_memory(sw_summary *out, const sw_job *job, const sw_settings *sized,
                                     const sw_cluster *cluster, const sw_estimate *estimate)
{
    const sw_device *device = sw_comm_device(job->comm);
    int64_t available = device->free_bytes(device);
    sw_text needed = sw_format_bytes(estimate->peak_bytes), left = sw_format_bytes(available);
    sw_summary_add(out, "Memory", "about %s of a GPU for each rank; %s available", needed.text,
                   left.text);
    if (estimate->peak_bytes <= available) return SW_OK;

    sw_advice advice;
    SW_TRY(sw_estimate_advise(&job->source, sized, cluster, available, &advice));
    snprintf(out->memory_warning, sizeof out->memory_warning,
             "each rank needs about %s, and GPU %d has %s available; %s", needed.text,
             device->index, left.text, advice.text);
    return SW_OK;
}

sw_status sw_summarize(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                       sw_summary *out)
{
    const sw_comm *comm = job->comm;
    const sw_dataset_info *data = sw_feed_info(job->data);
    *out = (sw_summary){.total_steps = total_steps,
                        .unit = data->feature_count ? "samples" : "tokens",
                        .dtype = sw_settings_model_config(settings).compute_dtype,
                        .precision = sw_settings_precision_name(settings)};

    /* The samples may be shorter than the settings allow. */
    sw_settings sized = *settings;
    sized.seq_len = sw_max(data->max_length, 1);
    sw_cluster cluster = {sw_comm_size(comm), sw_comm_local_size(comm), sw_comm_thread_count(comm),
                          sw_comm_mapped_size(comm) > 0};
    sw_estimate estimate;
    SW_TRY(sw_estimate_run(&job->source, &sized, &cluster, &estimate));
    sw_topology topology;
    SW_TRY(sw_job_topology(job, settings, &topology));

    out->state_bytes = estimate.state_bytes;
    describe_model(out, &job->source, settings);
    describe_lora(out, &job->source);
    describe_task(out, &job->source);
    describe_data(out, "Data", job->data);
    if (job->eval_data) describe_data(out, "Eval", job->eval_data);
    describe_ranks(out, comm, &topology);
    describe_network(out, &estimate);
    describe_steps(out, job, settings);
    describe_rate(out, settings);
    if (sw_settings_compare_losses(settings)) describe_best(out, settings);
    if (settings->device == SW_DEVICE_CUDA)
        return describe_gpu_memory(out, job, &sized, &cluster, &estimate);
    return describe_memory(out, &job->source, &sized, &cluster, &estimate);
}
