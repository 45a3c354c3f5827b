#include "engine/gradients/all_reduce.h"

#include "base/memory.h"

static const bool *summed_tensors(const sw_all_reduce *self, int unit)
{
    return self->sum->is_summed + self->sum->site->place.units[unit].first_flag;
}

static void gather_on_clique(sw_all_reduce *self, int unit)
{
    const sw_site *site = self->sum->site;
    sw_clique *clique = self->clique;
    float *start = (float *)(void *)self->sum->window.memory;
    for (int member = 0; member < clique->group.count; member++) {
        sw_range slice = sw_packed_range(
            &site->place.trainable, unit,
            sw_summed_range(&site->place, unit, sw_group_rank(clique->group, member)));
        clique->sent[member] = clique->received[member] =
            (sw_member_buffer){(char *)(start + (sw_sum_base(self->sum, unit) + slice.start)),
                               (size_t)sw_range_size(slice) * sizeof(float)};
    }
    sw_clique_start(site->comm, clique, SW_ALL_GATHER);
}

static void gather_slices(sw_all_reduce *self, int unit)
{
    if (!self->replicas.site) return;
    if (self->is_on_clique) {
        gather_on_clique(self, unit);
        return;
    }
    self->jobs[unit] =
        (sw_gather_job){unit, sw_sum_base(self->sum, unit), .is_used = summed_tensors(self, unit)};
    sw_all_gather_start(&self->replicas, &self->jobs[unit]);
}

static void teams_have_added(void *context, const sw_scatter_job *job)
{
    gather_slices(context, job->unit);
}

sw_status sw_all_reduce_init(sw_all_reduce *self, sw_sum *sum)
{
    const sw_site *site = sum->site;
    self->sum = sum;
    sw_all_reduce_reset(self);
    if (!site->is_trainable || !sw_all_reduce_is_needed(&site->topology)) return SW_OK;
    self->jobs = sw_calloc((size_t)site->layout->unit_count, sizeof *self->jobs);
    self->added = sw_calloc((size_t)site->layout->unit_count, sizeof *self->added);
    if (!self->jobs || !self->added) return SW_ERR_MEMORY;
    if (sw_team_count(&site->topology) > 1) {
        self->teams = (sw_reduce_scatter){sum, &sum->window, true, .finished = teams_have_added,
                                          .context = self};
        SW_TRY(sw_reduce_scatter_init(&self->teams));
    }
    if (site->replica_group.count == 1) return SW_OK;
    self->replicas = (sw_all_gather){site,         SW_NOTE_SLICES, site->replica_group,
                                     &sum->window, sizeof(float),  .range_of = sw_summed_range};
    return sw_all_gather_init(&self->replicas);
}

sw_status sw_all_reduce_open(sw_all_reduce *self, sw_call call)
{
    const sw_site *site = self->sum->site;
    SW_TRY(sw_reduce_scatter_open(&self->teams, call));
    if (self->replicas.site)
        SW_TRY(sw_clique_open(site->comm, call, site->replica_group, &self->clique));
    sw_comm_lock(site->comm);
    sw_all_reduce_reset(self);
    sw_comm_unlock(site->comm);
    return SW_OK;
}

void sw_all_reduce_free(sw_all_reduce *self)
{
    sw_reduce_scatter_free(&self->teams);
    sw_all_gather_free(&self->replicas);
    sw_free(self->jobs);
    sw_free(self->added);
}

void sw_all_reduce_reset(sw_all_reduce *self)
{
    self->taken_unit = self->marked_unit = self->started_unit = self->sum->site->layout->unit_count;
    self->may_start = !self->clique && !self->teams.clique;
}

/* The next one below `unit` that has a gradient, or -1. */
static int trainable_below(const sw_all_reduce *self, int unit)
{
    do unit--;
    while (unit >= 0 && !self->sum->site->place.units[unit].is_trainable);
    return unit;
}

int sw_all_reduce_next(sw_all_reduce *self)
{
    return trainable_below(self, self->taken_unit);
}

static void note_added(const sw_milestone *milestone)
{
    sw_all_reduce *self = milestone->context;
    const sw_device *device = self->sum->site->device;
    self->marked_unit = (int)milestone->number;
    self->added[self->marked_unit] = device->mark(device, SW_REDUCE);
}

void sw_all_reduce_take(sw_all_reduce *self)
{
    int unit = self->taken_unit = sw_all_reduce_next(self);
    sw_sum_close_unit(self->sum, unit);
    if (self->jobs)
        sw_adder_push_milestone(&self->sum->adder,
                                (sw_milestone){note_added, self, .number = unit});
    else
        self->marked_unit = self->started_unit = unit;
}

void sw_all_reduce_take_rest(sw_all_reduce *self, bool are_teams_alike)
{
    while (sw_all_reduce_next(self) >= 0) sw_all_reduce_take(self);
    self->is_on_clique = self->clique && are_teams_alike;
    self->teams.is_on_clique = self->teams.clique && are_teams_alike;
    self->may_start = true;
}

void sw_all_reduce_advance(sw_all_reduce *self, bool *moved)
{
    while (self->may_start && self->started_unit > self->marked_unit &&
           sw_cliques_are_free(self->sum->site->comm)) {
        int unit = trainable_below(self, self->started_unit);
        if (!sw_comm_has_passed(self->sum->site->comm, self->added[unit])) break;
        self->started_unit = unit;
        if (self->teams.sum)
            sw_reduce_scatter_push(&self->teams,
                                   (sw_scatter_job){unit, .base = sw_sum_base(self->sum, unit)},
                                   summed_tensors(self, unit));
        else
            gather_slices(self, unit);
        *moved = true;
    }
    sw_reduce_scatter_advance(&self->teams, moved);
    sw_all_gather_advance(&self->replicas, moved);
}

bool sw_all_reduce_is_moving(const sw_all_reduce *self)
{
    return sw_reduce_scatter_is_moving(&self->teams) || sw_all_gather_is_moving(&self->replicas);
}

bool sw_all_reduce_is_finished(const sw_all_reduce *self)
{
    return trainable_below(self, self->started_unit) < 0 && self->teams.jobs.count == 0 &&
           !self->replicas.jobs && sw_cliques_are_free(self->sum->site->comm);
}
