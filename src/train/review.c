#include "train/review.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "train/saving/output.h"

static bool has_labels(const sw_feed *feed)
{
    sw_stretch all = {SW_EVAL_EPOCH, 0, sw_feed_info(feed)->sample_count};
    for (int64_t i = 0; i < sw_feed_microbatch_count(feed, all); i++)
        if (sw_feed_label_count(feed, all, i) > 0) return true;
    return false;
}

static sw_status refuse_replacing(const sw_settings *settings, const char *name, const char *flag)
{
    sw_path folder;
    SW_TRY(sw_path_format(&folder, "%s/%s", settings->out, name));
    if (!sw_output_holds_input(settings, folder.text)) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "%s would replace %s, which this run starts from; choose another --out", flag,
                   folder.text);
}

/* The ranks read their input again after a loss, which may come while they save. */
static sw_status refuse_replacing_at_end(const sw_job *job, const sw_settings *settings)
{
    const char *cause = "under --min-ranks, saving";
    bool averages = settings->ema_decay != SW_AUTO, adapts = job->source.adapter.holds != NULL;
    if (averages) SW_TRY(refuse_replacing(settings, SW_OUTPUT_EMA, cause));
    if (adapts) SW_TRY(refuse_replacing(settings, SW_OUTPUT_ADAPTER, cause));
    if (adapts && averages) SW_TRY(refuse_replacing(settings, SW_OUTPUT_ADAPTER_EMA, cause));
    return refuse_replacing(settings, SW_OUTPUT_MODEL, cause);
}

sw_status sw_review_refuse(const sw_job *job, const sw_settings *settings)
{
    if (settings->min_ranks) SW_TRY(refuse_replacing_at_end(job, settings));
    if (sw_settings_compare_losses(settings) && !has_labels(job->eval_data))
        return SW_FAIL(SW_ERR_INPUT,
                       "%s needs a held-out loss, but no token of the held-out data has a label",
                       settings->keep_best ? "--keep-best" : "--patience");
    if (!settings->keep_best) return SW_OK;
    SW_TRY(refuse_replacing(settings, SW_OUTPUT_BEST, "--keep-best"));
    return refuse_replacing(settings, SW_OUTPUT_ADAPTER_BEST, "--keep-best");
}

static void warn_of_idle_ranks(const sw_job *job, const sw_settings *settings,
                               const sw_observer *observer)
{
    sw_stretch batch = {.count = sw_settings_batch_size(settings)};
    int64_t microbatch_count = sw_feed_microbatch_count(job->data, batch);
    int rank_count = sw_comm_size(job->comm);
    if (microbatch_count < rank_count)
        sw_observer_noticef(observer,
                            "warning: %" PRId64
                            " of %d ranks get no micro-batch; raise --batch-size or lower "
                            "--micro-batch-size",
                            rank_count - microbatch_count, rank_count);
}

static void warn_of_schedule(const sw_settings *settings, int64_t total_steps,
                             const sw_observer *observer)
{
    sw_optimizer_config config = sw_settings_optimizer_config(settings, SW_F32, total_steps);
    if (config.warmup_steps > total_steps)
        sw_observer_noticef(observer,
                            "warning: the run ends after %" PRId64 " steps, within --warmup-steps",
                            total_steps);
    else if (config.schedule == SW_SCHEDULE_WSD &&
             config.warmup_steps + config.decay_steps > total_steps)
        sw_observer_noticef(observer,
                            "warning: the warm-up and --decay-steps overlap in a run of %" PRId64
                            " steps, so the rate never reaches --lr",
                            total_steps);
}

static void warn_of_few_evaluations(const sw_settings *settings, int64_t total_steps,
                                    const sw_observer *observer)
{
    int64_t interval = sw_settings_eval_interval(settings, total_steps);
    int64_t before_end = settings->eval_at_start + (interval ? (total_steps - 1) / interval : 0);
    if (settings->keep_best && before_end == 0)
        sw_observer_noticef(observer, "warning: --keep-best has only the last step to choose from; "
                                      "evaluate more often with --eval-every");
    if (settings->patience && before_end <= settings->patience)
        sw_observer_noticef(observer,
                            "warning: --patience %" PRId64 " cannot stop a run with %" PRId64
                            " evaluation%s before its end; evaluate more often with --eval-every",
                            settings->patience, before_end, sw_plural(before_end));
}

void sw_review_warn(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                    const sw_observer *observer)
{
    warn_of_idle_ranks(job, settings, observer);
    warn_of_schedule(settings, total_steps, observer);
    warn_of_few_evaluations(settings, total_steps, observer);
    if (settings->precision == SW_PRECISION_INT8 && strcmp(job->arithmetic, "amx") == 0)
        sw_observer_noticef(
            observer,
            "warning: this processor has AMX, on which --precision bf16 is faster than int8");
}
