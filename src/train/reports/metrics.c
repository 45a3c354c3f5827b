#include "train/reports/metrics.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/maths.h"

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

sw_status sw_metrics_format(const json_t *entry, sw_buffer *line)
{
    SW_TRY(sw_json_dump(entry, JSON_COMPACT | JSON_REAL_PRECISION(15), line));
    return sw_buffer_append_text(line, "\n");
}

json_t *sw_metrics_of_step(const sw_step_report *report)
{
    const sw_step_result *result = &report->result;
    const char *skipped = result->applied ? NULL : result->overflow ? "overflow" : "no labels";
    /* clang-format off */
    return json_pack("{ss sI so so so sI so so sI sI sI sI sI so* ss*}",
        "event", "step",
        "step", (json_int_t)result->step,
        "loss", number(result->label_count ? result->loss : NAN),
        "lr", number(result->lr),
        "grad_norm", number(result->grad_norm),
        "tokens", (json_int_t)report->token_count,
        "seconds", number(report->seconds),
        "wait_seconds", number(report->wait_seconds),
        "labels", (json_int_t)result->label_count,
        "samples", (json_int_t)report->sample_count,
        "epoch", (json_int_t)report->epoch,
        "sent_bytes", (json_int_t)report->sent_bytes,
        "messages", (json_int_t)report->message_count,
        "loss_scale", report->scales_loss ? number(result->loss_scale) : NULL,
        "skipped", skipped);
    /* clang-format on */
}

static bool has_f1(const sw_evaluation *evaluation)
{
    return evaluation->has_named_labels && !evaluation->has_values;
}

json_t *sw_metrics_of_evaluation(const sw_evaluation *evaluation)
{
    /* clang-format off */
    return json_pack("{so so* so* so* so* sI sI sI}",
        "loss", number(evaluation->loss),
        "perplexity", evaluation->has_named_labels ? NULL : number(sw_exp(evaluation->loss)),
        "accuracy", evaluation->has_values ? NULL : number(evaluation->accuracy),
        "f1", has_f1(evaluation) ? number(evaluation->f1) : NULL,
        "pearson", evaluation->has_values ? number(evaluation->pearson) : NULL,
        "tokens", (json_int_t)evaluation->token_count,
        "labels", (json_int_t)evaluation->label_count,
        "samples", (json_int_t)evaluation->sample_count);
    /* clang-format on */
}

json_t *sw_metrics_of_eval(const sw_eval_report *report)
{
    json_t *object = json_pack("{ss sI}", "event", "eval", "step", (json_int_t)report->step);
    int failed = json_object_update_new(object, sw_metrics_of_evaluation(&report->model));
    if (report->has_ema) {
        failed |= json_object_set_new(object, "ema_loss", number(report->ema.loss));
        if (report->ema.has_values)
            failed |= json_object_set_new(object, "ema_pearson", number(report->ema.pearson));
        else
            failed |= json_object_set_new(object, "ema_accuracy", number(report->ema.accuracy));
        if (has_f1(&report->ema))
            failed |= json_object_set_new(object, "ema_f1", number(report->ema.f1));
    }
    if (!failed) return object;
    json_decref(object);
    return NULL;
}

json_t *sw_metrics_of_ranks(int64_t step, int rank_count)
{
    return json_pack("{ss sI si}", "event", "ranks", "step", (json_int_t)step, "ranks", rank_count);
}

static double figure(const json_t *entry, const char *key)
{
    const json_t *value = json_object_get(entry, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

bool sw_metrics_is(const json_t *entry, const char *event)
{
    const char *kind = json_string_value(json_object_get(entry, "event"));
    return kind && strcmp(kind, event) == 0;
}

sw_scalars sw_metrics_scalars(const json_t *entry)
{
    const json_t *step = sw_metrics_is(entry, "step") ? entry : NULL;
    const json_t *eval = sw_metrics_is(entry, "eval") ? entry : NULL;
    return (sw_scalars){.step = json_integer_value(json_object_get(entry, "step")),
                        .unix_time_s = json_number_value(json_object_get(entry, "time")),
                        .values = {
                            [SW_SCALAR_LOSS] = figure(step, "loss"),
                            [SW_SCALAR_LR] = figure(step, "lr"),
                            [SW_SCALAR_GRAD_NORM] = figure(step, "grad_norm"),
                            [SW_SCALAR_LOSS_SCALE] = figure(step, "loss_scale"),
                            [SW_SCALAR_SPEED] = figure(step, "tokens") / figure(step, "seconds"),
                            [SW_SCALAR_MEMORY] = figure(step, "memory_bytes"),
                            [SW_SCALAR_RANKS] = figure(entry, "ranks"),
                            [SW_SCALAR_EVAL_LOSS] = figure(eval, "loss"),
                            [SW_SCALAR_EVAL_PERPLEXITY] = figure(eval, "perplexity"),
                            [SW_SCALAR_EVAL_ACCURACY] = figure(eval, "accuracy"),
                            [SW_SCALAR_EVAL_F1] = figure(eval, "f1"),
                            [SW_SCALAR_EVAL_PEARSON] = figure(eval, "pearson"),
                            [SW_SCALAR_EMA_LOSS] = figure(eval, "ema_loss"),
                            [SW_SCALAR_EMA_ACCURACY] = figure(eval, "ema_accuracy"),
                        }};
}
