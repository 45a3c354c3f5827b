/* What decides a run's bits, and must outlast its first ranks. */
#include <xxhash.h>

#include "base/json.h"
#include "train/recovery/recovery.h"
#include "train/saving/recipe.h"

/* Of all that a new set of ranks reads again. */
static sw_status digest_inputs(const sw_job *job, const json_t *recipe, uint64_t *out)
{
    sw_buffer text = {0};
    uint64_t held_out = job->eval_data ? sw_feed_info(job->eval_data)->digest : 0;
    sw_status status = sw_json_dump(recipe, JSON_COMPACT, &text);
    if (status == SW_OK)
        status = sw_json_dump(sw_arch_config(job->source.arch), JSON_COMPACT, &text);
    if (status == SW_OK) *out = XXH3_64bits_withSeed(text.data, text.size, held_out);
    sw_buffer_free(&text);
    return status;
}

sw_status sw_recovery_keep_choices(sw_run *run)
{
    sw_history *history = &run->survival->history;
    SW_TRY(sw_comm_abort(run->job.comm,
                         digest_inputs(&run->job, run->saver.recipe, &history->input_digest)));
    history->sum_group = sw_model_sum_group(run->job.model);
    history->precision = (int)sw_model_compute_dtype(run->job.model);
    history->has_choices = true;
    return SW_OK;
}

/* A resume compares too, but a new beginning doesn't, nor --allow-changes. */
static sw_status check_inputs(const sw_run *run)
{
    json_t *recipe = NULL;
    uint64_t digest = 0;
    sw_status status = sw_recipe_create(&run->job, run->settings, run->total_steps, &recipe);
    if (status == SW_OK) status = digest_inputs(&run->job, recipe, &digest);
    json_decref(recipe);
    if (status != SW_OK || digest == run->survival->history.input_digest) return status;
    return SW_FAIL(SW_ERR_INPUT, "the files of the model or the data have changed during the run");
}

static sw_status take_first_sum_group(sw_run *run)
{
    const sw_survival *survival = run->survival;
    sw_settings first = *run->settings;
    first.mesh[0] = survival->given->mesh[0];
    first.mesh[1] = survival->given->mesh[1];
    sw_model_config config = sw_settings_model_config(&first);
    sw_topology topology;
    SW_TRY(sw_topology_choose(&config, survival->history.first_hosts, &topology));
    run->settings->sum_group = topology.sum_group;
    return SW_OK;
}

sw_status sw_recovery_hold_to_choices(sw_run *run)
{
    const sw_history *history = &run->survival->history;
    sw_comm *comm = run->job.comm;
    if (history->has_choices)
        return sw_comm_agree(comm, sw_comm_rank(comm) == 0 ? check_inputs(run) : SW_OK);
    return sw_comm_agree(comm, history->first_hosts.rank_count ? take_first_sum_group(run) : SW_OK);
}
