#include "train/saving/saver.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "checkpoint/save.h"
#include "comm/comm.h"
#include "train/saving/base_record.h"
#include "train/saving/export.h"
#include "train/saving/output.h"
#include "train/saving/recipe.h"

static sw_status set_json_file(sw_state *state, const char *name, const json_t *value)
{
    sw_buffer text = {0};
    sw_status status = sw_json_dump_file(value, &text);
    if (status == SW_OK) status = sw_state_set_file(state, name, text.data, text.size);
    sw_buffer_free(&text);
    return status;
}

sw_status sw_saver_add_weights(sw_state *state, const sw_source *source, sw_model *model,
                               bool is_ema)
{
    const bool *holds = source->adapter.holds;
    const char *part = holds ? (is_ema ? SW_PART_ADAPTER_EMA : SW_PART_ADAPTER)
                             : (is_ema ? SW_PART_EMA : SW_PART_MODEL);
    return sw_state_add_params(state, part, model, holds);
}

static sw_status make_state(const sw_job *job, sw_optimizer *optimizer, sw_model *ema,
                            sw_state **out)
{
    SW_TRY(sw_state_create(job->comm, out));
    SW_TRY(sw_saver_add_weights(*out, &job->source, job->model, false));
    SW_TRY(sw_state_add_optimizer(*out, SW_PART_OPTIMIZER, optimizer));
    return ema ? sw_saver_add_weights(*out, &job->source, ema, true) : SW_OK;
}

sw_status sw_saver_open(sw_saver *saver, const sw_job *job, const sw_settings *settings,
                        int64_t total_steps, sw_optimizer *optimizer, sw_model *ema,
                        const sw_observer *observer)
{
    *saver = (sw_saver){.settings = settings,
                        .observer = observer,
                        .comm = job->comm,
                        .arithmetic = job->arithmetic,
                        .sum_group = sw_model_sum_group(job->model)};
    SW_TRY(make_state(job, optimizer, ema, &saver->state));
    if (sw_comm_rank(job->comm) != 0) return SW_OK;

    SW_TRY(sw_export_prepare(&job->source, saver->state));
    return sw_recipe_create(job, settings, total_steps, &saver->recipe);
}

static sw_status share_recipe(sw_saver *saver)
{
    sw_buffer text = {0};
    sw_status status = saver->recipe ? sw_json_dump(saver->recipe, 0, &text) : SW_OK;
    status = sw_pass_on(saver->comm, (sw_call){"sharing the settings", 0}, status, &text);
    if (status == SW_OK && !saver->recipe)
        status = sw_json_parse(text.data, text.size, "the settings", &saver->recipe);
    sw_buffer_free(&text);
    return status;
}

static sw_status describe_model(sw_state *state, const sw_source *source)
{
    SW_TRY(set_json_file(state, SW_CONFIG_FILE, sw_arch_config(source->arch)));
    if (!source->adapter.holds) return SW_OK;
    json_t *base;
    sw_status status = sw_base_record_make(source, &base);
    if (status == SW_OK) status = set_json_file(state, SW_BASE_FILE, base);
    json_decref(base);
    return status;
}

sw_status sw_saver_open_kept(sw_saver *saver, const sw_job *job, sw_optimizer *optimizer,
                             sw_model *ema)
{
    sw_state *kept = NULL;
    sw_status status = share_recipe(saver);
    if (status == SW_OK) status = make_state(job, optimizer, ema, &kept);
    if (status == SW_OK) status = describe_model(kept, &job->source);
    if (status == SW_OK)
        saver->kept = kept;
    else
        sw_state_destroy(kept);
    return sw_comm_abort(saver->comm, status);
}

sw_status sw_saver_wait(sw_saver *saver)
{
    if (!saver->save) return SW_OK;
    sw_status status = sw_save_end(saver->save);
    saver->save = NULL;
    if (status == SW_OK) sw_observer_noticef(saver->observer, "Saved %s", saver->path.text);
    return status;
}

sw_status sw_saver_path(const sw_settings *settings, int64_t step, sw_path *out)
{
    return sw_path_format(out, "%s/" SW_OUTPUT_CHECKPOINTS "/step-%06" PRId64, settings->out, step);
}

static sw_status describe_place(const sw_saver *saver, sw_place place, sw_state *described)
{
    json_t *standing = sw_standing_to_json(&place.standing);
    if (place.standing.data && !standing) return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    json_t *state = json_pack(
        "{sI sI sI si ss so* si sO}", "step", (json_int_t)place.step, "epoch",
        (json_int_t)place.epoch, "sample", (json_int_t)place.sample, SW_SUM_GROUP_MEMBER,
        saver->sum_group, SW_ARITHMETIC_MEMBER, saver->arithmetic, SW_STANDING_MEMBER, standing,
        SW_RECIPE_VERSION_MEMBER, SW_RECIPE_VERSION, SW_RECIPE_MEMBER, saver->recipe);
    sw_status status = set_json_file(described, SW_STATE_FILE, state);
    json_decref(state);
    return status;
}

sw_status sw_saver_describe_kept(sw_saver *saver, sw_place place)
{
    return describe_place(saver, place, saver->kept);
}

static sw_status prepare(sw_saver *saver, sw_place place, sw_file *metrics)
{
    SW_TRY(sw_saver_path(saver->settings, place.step, &saver->path));
    if (!metrics) return SW_OK;
    SW_TRY(sw_file_commit(metrics));
    return describe_place(saver, place, saver->state);
}

sw_status sw_saver_save(sw_saver *saver, sw_place place, sw_file *metrics, bool waits)
{
    SW_TRY(sw_saver_wait(saver));
    SW_TRY(sw_comm_agree(saver->comm, prepare(saver, place, metrics)));
    SW_TRY(sw_save_begin(saver->state, saver->path.text, (int)saver->settings->keep_count,
                         waits ? 0 : SW_SAVE_LAZY, &saver->save));
    return waits ? sw_saver_wait(saver) : SW_OK;
}

bool sw_saver_is_busy(const sw_saver *saver)
{
    return saver->save && sw_save_is_busy(saver->save);
}

sw_status sw_saver_poll(sw_saver *saver)
{
    bool is_done = false;
    if (saver->save) SW_TRY(sw_save_poll(saver->save, &is_done));
    return is_done ? sw_saver_wait(saver) : SW_OK;
}

sw_status sw_saver_finish(sw_saver *saver, sw_status status)
{
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());
    sw_status ended = sw_saver_wait(saver);
    return status != SW_OK ? sw_set_error(status, message) : ended;
}

void sw_saver_close(sw_saver *saver)
{
    sw_state_destroy(saver->state);
    sw_state_destroy(saver->kept);
    json_decref(saver->recipe);
}
