#include "train/saving/resume.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "train/saving/base_record.h"
#include "train/saving/output.h"
#include "train/saving/recipe.h"
#include "train/source/masters.h"

#define MAX_COUNT ((int64_t)1 << 53)

/* What rank 0 reads and decides for all. */
typedef struct decision {
    sw_place place;
    int64_t warmup_steps, sum_group;
} decision;

typedef struct comparison {
    sw_checkpoint *checkpoint;
    const sw_observer *observer;
    json_t *state, *config, *saved_recipe; /* the checkpoint's */
    json_t *recipe;                        /* this run's */
    sw_buffer differences;
} comparison;

static sw_status read_json(sw_checkpoint *checkpoint, const char *name, json_t **out)
{
    const char *text;
    size_t size;
    SW_TRY(sw_checkpoint_file(checkpoint, name, &text, &size));
    if (!text) return SW_FAIL(SW_ERR_INPUT, "it has no %s", name);
    return sw_json_parse(text, size, name, out);
}

static sw_status read_count(const json_t *object, const char *key, int64_t *out)
{
    SW_TRY(sw_json_require(object, key, SW_STATE_FILE));
    return sw_json_get_int(object, key, SW_STATE_FILE, 0, MAX_COUNT, out);
}

static sw_status read_saved(comparison *self, decision *out)
{
    SW_TRY(read_json(self->checkpoint, SW_STATE_FILE, &self->state));
    SW_TRY(read_json(self->checkpoint, SW_CONFIG_FILE, &self->config));
    SW_TRY(read_count(self->state, "step", &out->place.step));
    SW_TRY(read_count(self->state, "epoch", &out->place.epoch));
    SW_TRY(read_count(self->state, "sample", &out->place.sample));
    SW_TRY(sw_json_get_int(self->state, SW_SUM_GROUP_MEMBER, SW_STATE_FILE, 0, INT32_MAX,
                           &out->sum_group));
    SW_TRY(sw_standing_from_json(sw_json_member(self->state, SW_STANDING_MEMBER), SW_STATE_FILE,
                                 &out->place.standing));
    SW_TRY(sw_recipe_read(self->state, &self->saved_recipe));
    return read_count(self->saved_recipe, SW_RECIPE_WARMUP, &out->warmup_steps);
}

static sw_status note_item(comparison *self, const char *key, const json_t *was, const json_t *is)
{
    int64_t old_count = json_integer_value(was), new_count = json_integer_value(is);
    if (was && strcmp(key, SW_RECIPE_STEPS) == 0 && new_count > old_count)
        sw_observer_noticef(self->observer,
                            "The run is now %" PRId64 " steps long, not %" PRId64
                            ", and the schedule follows that",
                            new_count, old_count);
    else if (was && strcmp(key, SW_RECIPE_MICROBATCH) == 0)
        sw_observer_noticef(self->observer,
                            "%s was %" PRId64 ", so sums are rounded differently from here on",
                            sw_recipe_title(key), old_count);
    else
        return sw_note_difference(&self->differences, sw_recipe_title(key), was, is);
    return SW_OK;
}

static sw_status list_differences(comparison *self, const sw_job *job, decision *out)
{
    const char *key;
    json_t *was, *is;
    json_object_foreach (self->recipe, key, is) {
        was = json_object_get(self->saved_recipe, key);
        if (json_equal(was, is)) continue;
        SW_TRY(note_item(self, key, was, is));
        if (strcmp(key, SW_RECIPE_DATA) == 0) out->place.sample = 0;
    }
    json_object_foreach (self->saved_recipe, key, was)
        if (!json_object_get(self->recipe, key)) SW_TRY(note_item(self, key, was, NULL));
    return sw_note_config_differences(&self->differences, self->config,
                                      sw_arch_config(job->source.arch));
}

/* The same share of a longer run would start the warm-up again. */
static bool keeps_warmup_share(const comparison *self, const sw_settings *settings)
{
    if (settings->warmup_steps != SW_AUTO) return false;
    if (settings->warmup_ratio == SW_AUTO) return settings->warmup_fraction > 0;
    const json_t *saved = json_object_get(self->saved_recipe, SW_RECIPE_WARMUP_RATIO);
    return json_is_number(saved) && json_number_value(saved) == settings->warmup_ratio;
}

static void warn_of_arithmetic(const comparison *self, const sw_job *job)
{
    const char *saved = json_string_value(json_object_get(self->state, SW_ARITHMETIC_MEMBER));
    if (saved && strcmp(saved, job->arithmetic) != 0)
        sw_observer_noticef(self->observer,
                            "warning: the arithmetic was %s and is now %s, so the last bits will "
                            "differ from those of an unbroken run",
                            saved, job->arithmetic);
}

static sw_status decide(comparison *self, const sw_job *job, sw_settings settings,
                        int64_t total_steps, decision *out)
{
    const char *path = sw_checkpoint_path(self->checkpoint);
    sw_status status = read_saved(self, out);
    if (status == SW_ERR_UNSUPPORTED) return SW_FAIL_WITHIN(status, "%s", path);
    if (status != SW_OK)
        return SW_FAIL_WITHIN(status, "%s is not a checkpoint of shardwright train", path);
    if (keeps_warmup_share(self, &settings)) settings.warmup_steps = out->warmup_steps;
    out->warmup_steps = settings.warmup_steps;
    if (!sw_settings_compare_losses(&settings) ||
        out->place.standing.data != sw_standing_data(job->eval_data))
        out->place.standing = (sw_standing){0};
    SW_TRY(sw_recipe_create(job, &settings, total_steps, &self->recipe));
    SW_TRY(list_differences(self, job, out));

    const char *differences = self->differences.data;
    if (differences && !settings.allow_changes)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s is of a run with other settings, so --resume needs --allow-changes: %s",
                       path, differences);
    if (out->place.step > total_steps)
        return SW_FAIL(SW_ERR_INPUT, "%s is past the end of a run of %" PRId64 " steps", path,
                       total_steps);
    if (out->place.sample >= sw_feed_info(job->data)->sample_count)
        return SW_FAIL(SW_ERR_INPUT, "%s has a place past the end of --data", path);
    if (differences) sw_observer_noticef(self->observer, "warning: %s", differences);
    warn_of_arithmetic(self, job);
    return SW_OK;
}

static sw_status keep_sum_group(const sw_job *job, sw_settings *settings, int64_t saved,
                                const sw_observer *observer)
{
    if (saved == 0) return SW_OK;
    if (settings->sum_group == 0 && settings->reduce != SW_REDUCE_FAST) settings->sum_group = saved;
    sw_topology topology;
    SW_TRY(sw_job_topology(job, settings, &topology));
    if (topology.sum_group != saved)
        sw_observer_noticef(observer,
                            "--sum-group was %" PRId64
                            ", so the bits will differ from those of an unbroken run",
                            saved);
    return SW_OK;
}

static sw_status keep_masters(const sw_job *job, const sw_settings *settings,
                              const sw_checkpoint *checkpoint)
{
    SW_TRY(sw_masters_keep_needed(job->comm, &job->source, settings, checkpoint, SW_PART_MODEL));
    if (settings->ema_decay == SW_AUTO) return SW_OK;
    return sw_masters_keep_needed(job->comm, &job->source, settings, checkpoint, SW_PART_EMA);
}

/* A backup's frozen weights are those of the checkpoint that its run resumed, if any. */
static sw_status keep_masters_of_newest(const sw_job *job, const sw_settings *settings,
                                        const char *folder)
{
    if (settings->freeze.count == 0) return SW_OK;
    sw_checkpoint *newest = NULL;
    sw_status status = sw_checkpoint_open_newest(job->comm, folder, &newest);
    if (status == SW_ERR_INPUT) return SW_OK; /* loading refuses a backup that needed masters */
    if (status == SW_OK && newest) status = keep_masters(job, settings, newest);
    sw_checkpoint_close(newest);
    return status;
}

sw_status sw_resume_open(const sw_job *job, sw_settings *settings, int64_t total_steps,
                         const sw_observer *observer, bool is_backup, sw_place *place,
                         sw_checkpoint **out)
{
    sw_comm *comm = job->comm;
    sw_path folder;
    SW_TRY(
        sw_comm_agree(comm, sw_path_format(&folder, "%s/" SW_OUTPUT_CHECKPOINTS, settings->out)));
    if (!*out) SW_TRY(sw_checkpoint_open_newest(comm, folder.text, out));
    if (!*out) {
        sw_observer_noticef(observer, "%s has no checkpoint, so the run starts at the beginning",
                            settings->out);
        return SW_OK;
    }
    decision decided = {0};
    comparison self = {.checkpoint = *out, .observer = observer};
    sw_status status =
        sw_comm_rank(comm) == 0 ? decide(&self, job, *settings, total_steps, &decided) : SW_OK;
    json_decref(self.state);
    json_decref(self.config);
    json_decref(self.saved_recipe);
    json_decref(self.recipe);
    sw_buffer_free(&self.differences);
    SW_TRY(sw_comm_agree(comm, status));
    SW_TRY(sw_comm_broadcast(comm, &decided, sizeof decided, 0));

    SW_TRY(is_backup ? keep_masters_of_newest(job, settings, folder.text)
                     : keep_masters(job, settings, *out));
    *place = decided.place;
    settings->warmup_steps = decided.warmup_steps;
    settings->skips_weights = true;
    if (is_backup)
        sw_observer_noticef(observer, "Going on after step %" PRId64 ", from the ranks' memory",
                            place->step);
    else
        sw_observer_noticef(observer, "Resuming from %s", sw_checkpoint_path(*out));
    return keep_sum_group(job, settings, decided.sum_group, observer);
}

/* Releases `state`. A checkpoint that doesn't fit is the user's input, not a fault of the ranks. */
static sw_status load(const sw_checkpoint *checkpoint, sw_comm *comm, sw_state *state,
                      sw_status status, unsigned flags)
{
    status = sw_comm_agree(comm, status);
    if (status == SW_OK) status = sw_checkpoint_load(checkpoint, state, flags);
    sw_state_destroy(state);
    return status == SW_ERR_MISMATCH ? SW_ERR_INPUT : status;
}

static sw_status check_base(sw_checkpoint *checkpoint, const sw_source *source)
{
    sw_base_record base;
    sw_status status = sw_base_record_read(checkpoint, &base);
    if (status == SW_OK && (base.json != NULL) != (source->adapter.holds != NULL))
        status =
            SW_FAIL(SW_ERR_INPUT,
                    "%s is of a run %s LoRA, which a resume can't change; export it, and start "
                    "a new run from that",
                    sw_checkpoint_path(checkpoint), base.json ? "with" : "without");
    if (status == SW_OK && base.json)
        status = sw_base_record_check(&base, source->folder.text, &source->adapter.base_digest);
    json_decref(base.json);
    return status;
}

sw_status sw_resume_weights(sw_checkpoint *checkpoint, const sw_job *job)
{
    sw_state *state;
    sw_status status = sw_state_create(job->comm, &state);
    if (status == SW_OK && sw_comm_rank(job->comm) == 0)
        status = check_base(checkpoint, &job->source);
    if (status == SW_OK) status = sw_saver_add_weights(state, &job->source, job->model, false);
    return load(checkpoint, job->comm, state, status, 0);
}

sw_status sw_resume_optimizer(const sw_checkpoint *checkpoint, const sw_job *job,
                              const sw_settings *settings, sw_optimizer *optimizer, sw_model *ema)
{
    sw_state *state;
    sw_status status = sw_state_create(job->comm, &state);
    if (status == SW_OK) status = sw_state_add_optimizer(state, SW_PART_OPTIMIZER, optimizer);
    if (status == SW_OK && ema) status = sw_saver_add_weights(state, &job->source, ema, true);
    return load(checkpoint, job->comm, state, status,
                settings->allow_changes ? SW_LOAD_PARTIAL : 0);
}
