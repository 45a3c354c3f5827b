#include "train/metrics.h"

#include <math.h>

#include "base/json.h"

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

/* Releases `object`. */
static sw_status append_line(json_t *object, sw_buffer *line)
{
    sw_status status = sw_json_dump(object, JSON_COMPACT | JSON_REAL_PRECISION(15), line);
    json_decref(object);
    return status == SW_OK ? sw_buffer_append_text(line, "\n") : status;
}

sw_status sw_metrics_format_step(const sw_step_report *report, sw_buffer *line)
{
    const sw_step_result *result = &report->result;
    const char *skipped = result->applied ? NULL : result->overflow ? "overflow" : "no labels";
    /* clang-format off */
    return append_line(json_pack("{ss sI so so so sI so sI sI sI so* ss*}",
        "event", "step",
        "step", (json_int_t)result->step,
        "loss", number(result->label_count ? result->loss : NAN),
        "lr", number(result->lr),
        "grad_norm", number(result->grad_norm),
        "tokens", (json_int_t)report->token_count,
        "seconds", number(report->seconds),
        "labels", (json_int_t)result->label_count,
        "samples", (json_int_t)report->sample_count,
        "epoch", (json_int_t)report->epoch,
        "loss_scale", report->scales_loss ? number(result->loss_scale) : NULL,
        "skipped", skipped), line);
    /* clang-format on */
}

static json_t *describe_evaluation(const sw_evaluation *evaluation)
{
    /* clang-format off */
    return json_pack("{so so so sI sI sI}",
        "loss", number(evaluation->loss),
        "perplexity", number(exp(evaluation->loss)),
        "accuracy", number(evaluation->accuracy),
        "tokens", (json_int_t)evaluation->token_count,
        "labels", (json_int_t)evaluation->label_count,
        "samples", (json_int_t)evaluation->sample_count);
    /* clang-format on */
}

sw_status sw_metrics_format_eval(const sw_eval_report *report, sw_buffer *line)
{
    json_t *object = json_pack("{ss sI}", "event", "eval", "step", (json_int_t)report->step);
    int failed = json_object_update_new(object, describe_evaluation(&report->model));
    if (report->has_ema) {
        failed |= json_object_set_new(object, "ema_loss", number(report->ema.loss));
        failed |= json_object_set_new(object, "ema_accuracy", number(report->ema.accuracy));
    }
    if (!failed) return append_line(object, line);
    json_decref(object);
    return SW_FAIL(SW_ERR_MEMORY, "out of memory");
}

sw_status sw_metrics_format_evaluation(const sw_evaluation *evaluation, sw_buffer *line)
{
    return append_line(describe_evaluation(evaluation), line);
}
