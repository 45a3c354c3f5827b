#include <math.h>
#include <shardwright/plan.h>

#include "base/config.h"
#include "engine/model.h"

/* The finish, the norm, and one of the caller's own. */
#define COLLECTIVES_A_STEP 3

typedef struct counts {
    int64_t all, mastered, trainable;
} counts;

/* Of one shard, or with a negative `shard` of the whole model. */
static counts count_elems(const sw_placement *place, int shard)
{
    counts result = {0};
    for (int param = 0; param < place->layout->param_count; param++) {
        const sw_param_info *info = &place->layout->params[param];
        int64_t count =
            shard < 0 ? info->elem_count : sw_range_size(sw_param_in_shard(place, param, shard));
        result.all += count;
        result.mastered += place->layout->is_masterless[param] ? 0 : count;
        result.trainable += info->frozen ? 0 : count;
    }
    return result;
}

typedef struct question {
    const sw_placement *place;
    const sw_topology *topology;
    const sw_mesh *mesh;
    const sw_plan_config *config;
    int64_t copy_bytes;  /* an element in the compute type */
    double microbatches; /* a rank and step */
    counts whole;
    bool offloads_shards;
} question;

static bool is_on_gpu(const question *self)
{
    return self->config->device != SW_DEVICE_CPU;
}

static bool has_cache(const question *self)
{
    return self->offloads_shards || !sw_run_is_mapped(self->topology, self->mesh->shard_count);
}

static bool team_votes(const question *self)
{
    return sw_run_votes(self->topology, self->topology->team_size, false);
}

static sw_scatter_shape shape_of(const question *self, bool is_between_teams)
{
    return sw_scatter_shape_of(self->place, self->topology, is_between_teams, !is_on_gpu(self),
                               false);
}

/* What has memory behind it. The host backs only the pages that are touched, and a GPU all. */
static counts count_stored(const question *self, int shard)
{
    if (!is_on_gpu(self)) return shard < 0 ? self->whole : count_elems(self->place, shard);
    const sw_placement *place = self->place;
    if (shard < 0)
        return (counts){place->all.whole_elems, place->mastered.whole_elems,
                        place->trainable.whole_elems};
    return (counts){place->all.local_elems, place->mastered.local_elems,
                    place->trainable.local_elems};
}

static void plan_state(const question *self, counts own, sw_plan *plan)
{
    counts whole = count_stored(self, -1);
    int64_t master_bytes = sizeof(float);
    plan->weight_bytes = own.all * self->copy_bytes +
                         (self->copy_bytes < master_bytes ? own.mastered * master_bytes : 0);
    int64_t shard_bytes = plan->weight_bytes;
    if (self->offloads_shards) plan->weight_bytes = 0;
    if (has_cache(self) && !sw_drops_weights(self->topology))
        plan->weight_bytes += whole.all * self->copy_bytes;
    /* An average's whole units are touched only when it is evaluated. A GPU must have the room. */
    if (self->config->ema) plan->ema_bytes = is_on_gpu(self) ? plan->weight_bytes : shard_bytes;

    int64_t gradient = sw_gradient_is_whole(self->topology) ? whole.trainable : own.trainable;
    if (self->offloads_shards) gradient = 0;
    if (sw_staging_is_whole(self->topology) && (self->config->rank_count > 1 || is_on_gpu(self)))
        gradient += whole.trainable;
    plan->gradient_bytes = gradient * master_bytes;
    plan->optimizer_bytes = own.trainable * self->config->optimizer_slots *
                            (int64_t)sw_dtype_size(self->config->state_dtype);
}

static int64_t state_bytes(const sw_plan *plan)
{
    return plan->weight_bytes + plan->gradient_bytes + plan->optimizer_bytes + plan->ema_bytes;
}

static int64_t adder_elems(const question *self)
{
    if (!is_on_gpu(self))
        return sw_min(SW_ADDER_SLOTS * SW_ADDER_CHUNK_ELEMS, self->whole.trainable);
    return SW_ADDER_SLOTS * sw_adder_gpu_chunk_elems(sw_largest_trainable_shard(self->place));
}

static int64_t cache_elems(const question *self)
{
    if (!has_cache(self) || !sw_drops_weights(self->topology)) return 0;
    return sw_working_elems(self->place, false, SW_WORKING_UNITS, SW_LEAST_WORKING_ELEMS);
}

static int64_t buffer_bytes(const question *self)
{
    const sw_topology *topology = self->topology;
    bool is_pooled = sw_sum_is_pooled(topology, !is_on_gpu(self));
    int64_t elems = 0;
    if (!sw_staging_is_whole(topology) &&
        (topology->team_size > 1 || self->microbatches > 1 || is_on_gpu(self)))
        elems += sw_working_elems(self->place, true,
                                  is_pooled ? SW_POOLED_WORKING_UNITS : SW_WORKING_UNITS,
                                  SW_LEAST_WORKING_ELEMS);
    /* The first rank then stages nothing. All share one host's memory, so the mean is what counts.
     */
    if (is_pooled) elems -= elems / topology->team_size;
    if (!sw_run_is_mapped(topology, self->config->rank_count)) elems += adder_elems(self);
    if (self->whole.trainable > 0) {
        elems += shape_of(self, false).inbox_elems;
        if (sw_team_count(topology) > 1) elems += shape_of(self, true).inbox_elems;
        if (sw_sum_needs_spare(topology) && !self->offloads_shards)
            elems += self->place->trainable.slice_elems;
    }
    int cache_count = self->config->ema && is_on_gpu(self) ? 2 : 1;
    return cache_count * cache_elems(self) * self->copy_bytes + elems * (int64_t)sizeof(float);
}

static int64_t traffic_bytes(const question *self)
{
    const sw_mesh *mesh = self->mesh;
    double fetched = sw_drops_weights(self->topology)
                         ? 2 * self->microbatches * (double)self->whole.all
                         : (double)self->whole.trainable;
    double weights =
        fetched * (double)self->copy_bytes * (mesh->shard_count - 1) / mesh->shard_count;
    double gradients = sw_gradient_traffic(self->topology, self->microbatches) *
                       (double)self->whole.trainable * sizeof(float);
    return (int64_t)(weights + gradients + 0.5);
}

/* The regular schedule. */

typedef struct fetches {
    double count, elems;
} fetches;

/* In a step. The root stays in the cache, and so do the units at which a pass turns round. */
static fetches count_fetches(const question *self)
{
    const sw_placement *place = self->place;
    bool drops = sw_drops_weights(self->topology);
    int64_t room = cache_elems(self) - place->units[SW_ROOT_UNIT].elem_count;
    fetches all = {0, 0};
    for (int unit = place->layout->unit_count - 1; has_cache(self) && unit >= 0; unit--) {
        const sw_unit_place *each = &place->units[unit];
        room -= each->elem_count;
        bool stays = !drops || unit == SW_ROOT_UNIT || room >= 0;
        double times = stays ? each->is_trainable : 2 * ceil(self->microbatches);
        all.count += each->elem_count > 0 ? times : 0;
        all.elems += times * (double)each->elem_count;
    }
    return all;
}

/* What a wave of ballots and verdicts costs the rank with the most neighbours. */
static int wave_messages(int member_count)
{
    return member_count <= SW_MOST_CHILDREN + 1 ? member_count - 1 : 3;
}

static int64_t count_stripes(const question *self, bool is_between_teams)
{
    sw_scatter_shape shape = shape_of(self, is_between_teams);
    int64_t count = 0;
    for (int unit = 0; unit < self->place->layout->unit_count; unit++)
        if (self->place->units[unit].is_trainable)
            count += sw_stripe_count(self->place, &shape, unit, is_between_teams);
    return count;
}

static void plan_schedule(const question *self, sw_plan *plan)
{
    const sw_topology *topology = self->topology;
    int shards = self->mesh->shard_count, replicas = self->mesh->replicate_count;
    int team = topology->team_size, teams = sw_team_count(topology);
    int near_shards = sw_members_per_host(topology, 1, shards);
    double rounds = ceil(self->microbatches), units = 0;
    for (int unit = 0; unit < self->place->layout->unit_count; unit++)
        units += self->place->units[unit].is_trainable;

    fetches weights = count_fetches(self);
    double host_share =
        (double)sw_ceil_div(self->config->rank_count, topology->hosts.host_count) / shards;
    int far_hosts = shards / near_shards - 1;
    plan->link_bytes = (int64_t)(weights.elems * (double)self->copy_bytes * host_share * far_hosts +
                                 sw_gradient_link_traffic(topology, self->microbatches) *
                                     (double)self->whole.trainable * sizeof(float));

    double gather_steps =
        weights.count * sw_all_gather_step_count(shards, near_shards) +
        units * sw_all_gather_step_count(replicas, sw_members_per_host(topology, shards, replicas));
    double stripes = team_votes(self) ? rounds * (double)count_stripes(self, false) : 0;
    double team_stripes = teams > 1 ? (double)count_stripes(self, true) : 0;
    double team_waves =
        team_votes(self) ? rounds * units + stripes + 1 : rounds * (2 * units + 1) + 2;
    /* Each collective on host data also casts a ballot in two votes. */
    plan->message_count =
        (int64_t)(gather_steps + (weights.count + 2) * wave_messages(shards) +
                  team_waves * wave_messages(team) + team_stripes * wave_messages(teams) +
                  COLLECTIVES_A_STEP * (wave_messages(self->config->rank_count) + 2));
    int near_team =
        topology->hosts.mapped_size > 0 ? (int)sw_min(topology->hosts.mapped_size, team) : 1;
    int far_owners = (team - near_team) / sw_presummed_count(topology);
    plan->transfer_count =
        (int64_t)(gather_steps + stripes * far_owners + team_stripes * (teams - 1));
}

static sw_plan answer(const question *self)
{
    sw_plan plan = SW_PLAN_INIT;
    for (int shard = 0; shard < self->mesh->shard_count; shard++) {
        sw_plan candidate = SW_PLAN_INIT;
        plan_state(self, count_stored(self, shard), &candidate);
        if (state_bytes(&candidate) > state_bytes(&plan)) plan = candidate;
    }
    plan.replicate_count = self->mesh->replicate_count;
    plan.shard_count = self->mesh->shard_count;
    plan.reduce = self->mesh->reduce;
    plan.buffer_bytes = buffer_bytes(self);
    plan.traffic_bytes = traffic_bytes(self);
    plan.sum_group = self->topology->sum_group;
    plan_schedule(self, &plan);
    return plan;
}

sw_status sw_plan_compute(const sw_layout *layout, const sw_model_config *model_config,
                          const sw_plan_config *config, sw_plan *plan)
{
    sw_model_config model = SW_MODEL_CONFIG_INIT;
    sw_plan_config ours = SW_PLAN_CONFIG_INIT;
    if (!layout || !plan) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    SW_TRY(sw_config_read(&model, model_config, "sw_model_config"));
    SW_TRY(sw_config_read(&ours, config, "sw_plan_config"));
    if (ours.rank_count < 1 || ours.ranks_per_host < 0 || ours.optimizer_slots < 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: a count is below its least value", __func__);
    if (ours.state_dtype != SW_F32 && ours.state_dtype != SW_BF16)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: state_dtype must be SW_F32 or SW_BF16", __func__);
    int per_host =
        ours.ranks_per_host ? (int)sw_min(ours.ranks_per_host, ours.rank_count) : ours.rank_count;
    sw_hosts hosts = {ours.rank_count, (int)sw_ceil_div(ours.rank_count, per_host),
                      ours.rank_count % per_host == 0 ? per_host : 1, 0};
    if (ours.maps_memory && ours.device == SW_DEVICE_CPU) hosts.mapped_size = hosts.host_size;
    sw_topology topology;
    SW_TRY(sw_topology_choose(&model, hosts, &topology));

    sw_placement place;
    sw_status status = sw_placement_init(&place, layout, &topology, model.compute_dtype);
    if (status == SW_OK) {
        int microbatch_count = model.microbatches_per_step;
        sw_plan result = answer(&(question){
            &place, &topology, &topology.mesh, &ours, (int64_t)sw_dtype_size(model.compute_dtype),
            microbatch_count > 0 ? (double)microbatch_count / ours.rank_count : 1,
            count_elems(&place, -1), model.offloads_shards && ours.device != SW_DEVICE_CPU});
        sw_config_write(plan, &result);
    }
    sw_placement_free(&place);
    return status;
}
