#include "train/saving/saver.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/json.h"
#include "checkpoint/save.h"
#include "train/saving/export.h"
#include "train/saving/output.h"
#include "train/saving/recipe.h"

static sw_status set_json_file(sw_state *state, const char *name, const json_t *value)
{
    sw_buffer text = {0};
    sw_status status = sw_json_dump(value, JSON_INDENT(2), &text);
    if (status == SW_OK) status = sw_buffer_append_text(&text, "\n");
    if (status == SW_OK) status = sw_state_set_file(state, name, text.data, text.size);
    sw_buffer_free(&text);
    return status;
}

sw_status sw_saver_open(sw_saver *saver, const sw_job *job, const sw_settings *settings,
                        int64_t total_steps, sw_optimizer *optimizer, sw_model *ema,
                        const sw_observer *observer)
{
    *saver = (sw_saver){.settings = settings,
                        .observer = observer,
                        .comm = job->comm,
                        .sum_group = sw_model_sum_group(job->model)};
    SW_TRY(sw_state_create(job->comm, &saver->state));
    SW_TRY(sw_state_add_model(saver->state, SW_PART_MODEL, job->model));
    SW_TRY(sw_state_add_optimizer(saver->state, SW_PART_OPTIMIZER, optimizer));
    if (ema) SW_TRY(sw_state_add_model(saver->state, SW_PART_EMA, ema));
    if (sw_comm_rank(job->comm) != 0) return SW_OK;

    SW_TRY(sw_export_prepare(&job->source, saver->state));
    return sw_recipe_create(job, settings, total_steps, &saver->recipe);
}

sw_status sw_saver_wait(sw_saver *saver)
{
    if (!saver->save) return SW_OK;
    sw_status status = sw_save_end(saver->save);
    saver->save = NULL;
    if (status == SW_OK) sw_observer_noticef(saver->observer, "Saved %s", saver->path.text);
    return status;
}

static sw_status describe_place(sw_saver *saver, sw_place place, sw_file *metrics)
{
    SW_TRY(sw_path_format(&saver->path, "%s/" SW_OUTPUT_CHECKPOINTS "/step-%06" PRId64,
                          saver->settings->out, place.step));
    if (!metrics) return SW_OK;
    SW_TRY(sw_file_commit(metrics));
    json_t *state = json_pack("{sI sI sI si si sO}", "step", (json_int_t)place.step, "epoch",
                              (json_int_t)place.epoch, "sample", (json_int_t)place.sample,
                              SW_SUM_GROUP_MEMBER, saver->sum_group, SW_RECIPE_VERSION_MEMBER,
                              SW_RECIPE_VERSION, SW_RECIPE_MEMBER, saver->recipe);
    sw_status status = set_json_file(saver->state, SW_STATE_FILE, state);
    json_decref(state);
    return status;
}

sw_status sw_saver_save(sw_saver *saver, sw_place place, sw_file *metrics, bool waits)
{
    SW_TRY(sw_saver_wait(saver));
    SW_TRY(sw_comm_agree(saver->comm, describe_place(saver, place, metrics)));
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

sw_status sw_saver_close(sw_saver *saver, sw_status status)
{
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());
    sw_status ended = sw_saver_wait(saver);
    sw_state_destroy(saver->state);
    json_decref(saver->recipe);
    return status != SW_OK ? sw_set_error(status, message) : ended;
}
