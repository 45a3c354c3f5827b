/* What decides a run's bits, and must outlast its first ranks. */
#include <xxhash.h>

#include "base/json.h"
#include "train/recovery/recovery.h"
#include "train/saving/recipe.h"

static sw_status digest_recipe(const json_t *recipe, uint64_t *out)
{
    sw_buffer text = {0};
    sw_status status = sw_json_dump(recipe, JSON_COMPACT, &text);
    if (status == SW_OK) *out = XXH3_64bits(text.data, text.size);
    sw_buffer_free(&text);
    return status;
}

sw_status sw_recovery_keep_choices(sw_run *run)
{
    sw_history *history = &run->survival->history;
    SW_TRY(sw_comm_abort(run->job.comm, digest_recipe(run->saver.recipe, &history->recipe_digest)));
    history->sum_group = sw_model_sum_group(run->job.model);
    history->precision = (int)sw_model_compute_dtype(run->job.model);
    history->has_choices = true;
    return SW_OK;
}

/* A resume compares too, but a new beginning doesn't, nor --allow-changes. */
static sw_status check_recipe(const sw_run *run)
{
    json_t *recipe = NULL;
    uint64_t digest = 0;
    sw_status status = sw_recipe_create(&run->job, run->settings, run->total_steps, &recipe);
    if (status == SW_OK) status = digest_recipe(recipe, &digest);
    json_decref(recipe);
    if (status != SW_OK || digest == run->survival->history.recipe_digest) return status;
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
        return sw_comm_agree(comm, sw_comm_rank(comm) == 0 ? check_recipe(run) : SW_OK);
    return sw_comm_agree(comm, history->first_hosts.rank_count ? take_first_sum_group(run) : SW_OK);
}
