/* A shard group's broken vote restarts at a write, and a teacher or a reference model is never
 * written. So the ranks give it an empty write when they meet to finish another model's round. */
#include "engine/model.h"

static bool needs_restart(const sw_model *model)
{
    return model->shard_vote.kind == SW_VOTE_BREAKABLE && sw_vote_is_broken(&model->shard_vote);
}

int sw_model_find_broken_vote(const sw_model *besides)
{
    int newest = 0;
    sw_comm_lock(besides->site.comm);
    for (sw_model *model = sw_model_next(besides->site.comm, NULL); model && newest == 0;
         model = sw_model_next(besides->site.comm, model))
        if (model != besides && needs_restart(model)) newest = model->endpoint.id;
    sw_comm_unlock(besides->site.comm);
    return newest;
}

static bool is_in_use(const sw_model *model)
{
    for (int unit = 0; unit < model->site.layout->unit_count; unit++)
        if (model->brackets[unit].reader_count > 0) return true;
    return model->summon_count > 0 || model->writes.depth > 0;
}

sw_status sw_model_restart_vote(sw_comm *comm, sw_call call, int id)
{
    sw_comm_lock(comm);
    sw_model *model = sw_model_next(comm, NULL);
    while (model && model->endpoint.id != id) model = sw_model_next(comm, model);
    sw_comm_unlock(comm);
    bool must_wait = !model || is_in_use(model);
    SW_TRY(sw_any(comm, call, &must_wait));
    if (must_wait || !model) return SW_OK;
    SW_TRY(sw_write_begin(&model->writes, call.name));
    sw_write_end(&model->writes);
    return SW_OK;
}
