#include <shardwright/plan.h>

#include "base/config.h"
#include "engine/model.h"

typedef struct counts {
    int64_t all, trainable;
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
        result.trainable += info->frozen ? 0 : count;
    }
    return result;
}

typedef struct question {
    const sw_placement *place;
    const sw_mesh *mesh;
    const sw_plan_config *config;
    int64_t copy_bytes;  /* an element in the compute type */
    double microbatches; /* a rank and step */
    counts whole;
} question;

static bool is_on_gpu(const question *self)
{
    return self->config->device != SW_DEVICE_CPU;
}

/* What has memory behind it. The host backs only the pages that are touched, and a GPU all. */
static counts count_stored(const question *self, int shard)
{
    if (!is_on_gpu(self)) return shard < 0 ? self->whole : count_elems(self->place, shard);
    int64_t all = self->place->local_elems * (shard < 0 ? self->mesh->shard_count : 1);
    return (counts){all, self->whole.trainable > 0 ? all : 0};
}

static void plan_state(const question *self, counts own, sw_plan *plan)
{
    const sw_mesh *mesh = self->mesh;
    counts whole = count_stored(self, -1);
    int64_t master_bytes = sizeof(float);
    plan->weight_bytes =
        own.all * (master_bytes + (self->copy_bytes < master_bytes ? self->copy_bytes : 0));
    int64_t shard_bytes = plan->weight_bytes;
    if (!self->config->maps_memory && mesh->shard_count > 1 && !sw_mesh_drops_weights(mesh))
        plan->weight_bytes += whole.all * self->copy_bytes;
    /* An average's whole units are touched only when it is evaluated. A GPU must have the room. */
    if (self->config->ema) plan->ema_bytes = is_on_gpu(self) ? plan->weight_bytes : shard_bytes;

    int64_t gradient = sw_mesh_gradient_parts(mesh) == 1 ? whole.trainable : own.trainable;
    if (sw_staging_arena_elems(mesh, 1) == 0 && (sw_mesh_size(mesh) > 1 || is_on_gpu(self)))
        gradient += whole.trainable;
    plan->gradient_bytes = gradient * master_bytes;
    plan->optimizer_bytes = own.trainable * master_bytes * self->config->optimizer_slots;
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

static int64_t buffer_bytes(const question *self)
{
    const sw_mesh *mesh = self->mesh;
    int64_t elems = 0, bytes = 0;
    if (sw_mesh_team_size(mesh) > 1 || self->microbatches > 1 || is_on_gpu(self))
        elems = sw_staging_arena_elems(mesh,
                                       sw_working_elems(self->place, true, SW_LEAST_WORKING_ELEMS));
    if (!self->config->maps_memory && sw_mesh_size(mesh) > 1) {
        elems += adder_elems(self);
        if (mesh->shard_count > 1 && sw_mesh_drops_weights(mesh))
            bytes = sw_working_elems(self->place, false, SW_LEAST_WORKING_ELEMS) * self->copy_bytes;
        if (self->config->ema && is_on_gpu(self)) bytes *= 2;
    }
    return bytes + elems * (int64_t)sizeof(float);
}

static int64_t traffic_bytes(const question *self)
{
    const sw_mesh *mesh = self->mesh;
    double fetched = sw_mesh_drops_weights(mesh) ? 2 * self->microbatches * (double)self->whole.all
                                                 : (double)self->whole.trainable;
    double weights =
        fetched * (double)self->copy_bytes * (mesh->shard_count - 1) / mesh->shard_count;
    double gradients = sw_mesh_gradient_traffic(mesh, self->microbatches, 1) *
                       (double)self->whole.trainable * sizeof(float);
    return (int64_t)(weights + gradients + 0.5);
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
    if (ours.device != SW_DEVICE_CPU) ours.maps_memory = false;
    int host_count =
        ours.ranks_per_host ? (int)sw_ceil_div(ours.rank_count, ours.ranks_per_host) : 1;
    sw_mesh mesh;
    SW_TRY(sw_mesh_choose(&model, ours.rank_count, host_count, &mesh));

    sw_placement place;
    sw_status status = sw_placement_init(&place, layout, &mesh);
    if (status == SW_OK) {
        int microbatch_count = model.microbatches_per_step;
        sw_plan result = answer(
            &(question){&place, &mesh, &ours, (int64_t)sw_dtype_size(model.compute_dtype),
                        microbatch_count > 0 ? (double)microbatch_count / ours.rank_count : 1,
                        count_elems(&place, -1)});
        sw_config_write(plan, &result);
    }
    sw_placement_free(&place);
    return status;
}
