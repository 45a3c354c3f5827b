#include "checkpoint/optimizer_record.h"

#include "checkpoint/manifest.h"
#include "optim/optimizer.h"

/* Far below the point at which counting on would overflow. */
#define MAX_STEPS ((int64_t)1 << 53)

const char *sw_optimizer_algorithm_name(const sw_optimizer *optimizer, int param)
{
    static const char *const names[] = {
        [SW_SGD] = "sgd", [SW_ADAMW] = "adamw", [SW_LAMB] = "lamb", [SW_MUON] = "muon"};
    int group = optimizer->tensors[param].group;
    return group < 0 ? NULL : names[optimizer->groups[group].algorithm];
}

const char *sw_optimizer_slot_name(const sw_param_state *state, int slot)
{
    if (state->slot_count == 1) return "momentum_buffer";
    return slot == 0 ? "exp_avg" : "exp_avg_sq";
}

sw_status sw_optimizer_record_add(json_t *records, const char *name, const sw_optimizer *optimizer)
{
    if (json_object_get(records, name))
        return SW_FAIL(SW_ERR_ARGUMENT, "the state has two optimizers named %s", name);
    const sw_optimizer_progress *progress = &optimizer->progress;
    /* clang-format off */
    SW_TRY(sw_manifest_set(records, name, json_pack("{sI so* sI s{}}",
        "steps_taken", (json_int_t)progress->steps_taken,
        "loss_scale", optimizer->config.loss_scale > 0 ? json_real(progress->loss_scale) : NULL,
        "steps_since_scale_change", (json_int_t)progress->steps_since_scale_change,
        "params")));
    /* clang-format on */
    json_t *params = json_object_get(json_object_get(records, name), "params");
    const sw_layout *layout = optimizer->model->site.layout;
    for (int param = 0; param < layout->param_count; param++) {
        const char *algorithm = sw_optimizer_algorithm_name(optimizer, param);
        if (!algorithm) continue;
        SW_TRY(sw_manifest_set(params, layout->params[param].name,
                               json_pack("{ss sI}", "algorithm", algorithm, "step",
                                         (json_int_t)optimizer->tensors[param].step_count)));
    }
    return SW_OK;
}

static sw_status check_count(const json_t *object, const char *key, const char *source)
{
    int64_t count;
    SW_TRY(sw_json_require(object, key, source));
    return sw_json_get_int(object, key, source, 0, MAX_STEPS, &count);
}

sw_status sw_optimizer_record_check(const json_t *record, const char *name)
{
    if (!sw_is_label(name)) return SW_FAIL(SW_ERR_INPUT, "\"%s\" is not an optimizer's name", name);
    double loss_scale = 1;
    json_t *params = NULL, *entry;
    const char *param_name;
    SW_TRY(check_count(record, "steps_taken", name));
    SW_TRY(check_count(record, "steps_since_scale_change", name));
    SW_TRY(sw_json_get_number(record, "loss_scale", name, &loss_scale));
    if (loss_scale <= 0) return SW_FAIL(SW_ERR_INPUT, "%s: \"loss_scale\" must be above 0", name);
    SW_TRY(sw_json_get_object(record, "params", name, &params));
    json_object_foreach (params, param_name, entry) {
        SW_TRY(check_count(entry, "step", param_name));
        if (!sw_optimizer_record_algorithm(record, param_name))
            return SW_FAIL(SW_ERR_INPUT, "%s: %s has no algorithm", name, param_name);
    }
    return SW_OK;
}

static const json_t *param_member(const json_t *record, const char *param_name, const char *key)
{
    return json_object_get(json_object_get(json_object_get(record, "params"), param_name), key);
}

const char *sw_optimizer_record_algorithm(const json_t *record, const char *param_name)
{
    return json_string_value(param_member(record, param_name, "algorithm"));
}

sw_status sw_optimizer_restore_progress(sw_optimizer *optimizer, const json_t *record)
{
    sw_optimizer_progress progress = optimizer->progress;
    progress.steps_taken = json_integer_value(json_object_get(record, "steps_taken"));
    progress.steps_since_scale_change =
        json_integer_value(json_object_get(record, "steps_since_scale_change"));
    const json_t *loss_scale = sw_json_member(record, "loss_scale");
    if (loss_scale) progress.loss_scale = json_number_value(loss_scale);
    return sw_optimizer_set_progress(optimizer, &progress);
}

sw_status sw_optimizer_restore_step_count(sw_optimizer *optimizer, int param, const json_t *record)
{
    const char *name = optimizer->model->site.layout->params[param].name;
    return sw_optimizer_set_step_count(optimizer, param,
                                       json_integer_value(param_member(record, name, "step")));
}
