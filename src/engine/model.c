/* A model's life, and what it tells about itself. */
#include "engine/model.h"

#include "base/config.h"
#include "base/memory.h"

void sw_model_free(sw_model *model)
{
    if (!model) return;
    sw_reduction_free(model);
    sw_staging_close(model);
    sw_microbatches_free(&model->microbatches);
    sw_cache_free(model);
    sw_writes_free(&model->writes);
    sw_window_close(model->comm, &model->compute_copy);
    sw_window_close(model->comm, &model->master);
    sw_free(model->brackets);
    sw_spans_free(model);
    sw_placement_free(&model->place);
    sw_layout_destroy(model->layout);
    sw_free(model);
}

int64_t sw_model_working_elems(const sw_model *model, bool trainable_only)
{
    /* Tests' small models are to run out of room as large ones do. */
    int64_t least = sw_comm_injects_delays(model->comm) ? 0 : SW_LEAST_WORKING_ELEMS;
    return sw_working_elems(&model->place, trainable_only, least);
}

/* A shard group is a run of ranks, so it stays on one host only if each host has such a run. */
static sw_status check_hosts(const sw_comm *comm, const sw_model_config *config)
{
    int rank = sw_comm_rank(comm), local_size = sw_comm_local_size(comm);
    if (config->strategy != SW_HSDP || config->replicate_count != 0 || config->shard_count != 0)
        return SW_OK;
    if (local_size * sw_comm_host_count(comm) == sw_comm_size(comm) &&
        sw_comm_local_rank(comm) == rank % local_size)
        return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT,
                   "hsdp shards within a host, so each host needs equally many consecutive ranks; "
                   "place them so (mpirun --map-by ppr:N:node, srun -m block), or give a mesh");
}

static sw_status find_place(sw_model *model, const sw_model_config *config)
{
    sw_mesh *mesh = &model->mesh;
    SW_TRY(
        sw_mesh_choose(config, sw_comm_size(model->comm), sw_comm_host_count(model->comm), mesh));
    SW_TRY(check_hosts(model->comm, config));
    model->rank = sw_comm_rank(model->comm);
    mesh->replica_index = model->rank / mesh->shard_count;
    mesh->shard_index = model->rank % mesh->shard_count;
    model->shard_group = sw_group_around(model->rank, mesh->shard_count);
    model->team = sw_group_around(model->rank, sw_mesh_team_size(mesh));
    int mapped_size = (int)sw_max(sw_comm_mapped_size(model->comm), 1);
    model->weights_are_whole = mapped_size % mesh->shard_count == 0;
    model->gradient_is_whole = sw_mesh_gradient_parts(mesh) == 1;
    model->dtype = config->compute_dtype;
    SW_TRY(sw_placement_init(&model->place, model->layout, mesh));
    for (int unit = 0; unit < model->layout->unit_count; unit++)
        model->is_trainable |= model->place.units[unit].is_trainable;
    return SW_OK;
}

/* All that needs no other rank. */
static sw_status build(sw_comm *comm, const sw_layout *layout, const sw_model_config *config,
                       bool is_frozen, sw_model **out)
{
    sw_model *model = *out = sw_calloc(1, sizeof *model);
    if (!model) return SW_ERR_MEMORY;
    model->comm = comm;
    model->device = sw_comm_device(comm);
    SW_TRY(sw_layout_copy(layout, &model->layout));
    for (int param = 0; param < layout->param_count; param++)
        model->layout->params[param].frozen |= is_frozen;
    SW_TRY(find_place(model, config));

    model->brackets = sw_calloc((size_t)layout->unit_count, sizeof *model->brackets);
    if (!model->brackets) return SW_ERR_MEMORY;
    SW_TRY(sw_spans_init(model));
    SW_TRY(sw_writes_init(model));
    SW_TRY(sw_cache_init(model));
    SW_TRY(sw_microbatches_init(model));
    SW_TRY(sw_staging_init(model));
    return sw_reduction_init(model);
}

static sw_status open_windows(sw_model *model, sw_call call)
{
    sw_comm *comm = model->comm;
    size_t whole = (size_t)sw_model_whole_elems(model), local = (size_t)model->place.local_elems;
    size_t weights = model->weights_are_whole ? whole : local;
    int sharers = model->weights_are_whole ? model->mesh.shard_count : 1;
    SW_TRY(sw_window_open(comm, call, weights * sizeof(float), sharers, &model->master));
    if (model->dtype != SW_F32)
        SW_TRY(sw_window_open(comm, call, weights * sw_dtype_size(model->dtype), sharers,
                              &model->compute_copy));
    /* Pages that are never touched, such as those of frozen tensors, take no memory. */
    size_t sum = model->gradient_is_whole ? whole : local;
    size_t staging = model->is_trainable ? (size_t)model->staging.arena.size + whole : 0;
    size_t used_sum = model->is_trainable ? sum : 0;
    size_t used_staging =
        model->staging.arena.size > 0 ? (size_t)model->staging.arena.size : staging;
    bool sum_stays =
        model->mesh.replicate_count == 1 && model->team.count == model->mesh.shard_count;
    SW_TRY(sw_window_reserve(comm, call, sum * sizeof(float), used_sum * sizeof(float), sum_stays,
                             &model->reduction.window));
    return sw_window_reserve(comm, call, staging * sizeof(float), used_staging * sizeof(float),
                             false, &model->staging.window);
}

static sw_status copy_shard(void *context, int param, const sw_shard *shard)
{
    const sw_model *model = context;
    sw_shard source;
    SW_TRY(sw_shard_view(model, param, &source));
    model->device->copy(model->device, SW_COMPUTE, shard->data, source.data,
                        (size_t)source.elem_count * sizeof(float));
    return SW_OK;
}

static sw_status fill_shard(const sw_device *device, sw_init_fn init, void *user, int param,
                            sw_shard shard)
{
    if (device->is_host || init == copy_shard) return init(user, param, &shard);
    size_t size_bytes = (size_t)shard.elem_count * sizeof(float);
    sw_shard on_host = {sw_pages_alloc(size_bytes), shard.offset, shard.elem_count};
    sw_status status = on_host.data ? init(user, param, &on_host) : SW_ERR_MEMORY;
    if (status == SW_OK) device->upload(device, shard.data, on_host.data, size_bytes);
    sw_pages_free(on_host.data, size_bytes);
    return status;
}

static sw_status fill_shards(sw_model *model, sw_init_fn init, void *user)
{
    for (int param = 0; param < model->layout->param_count; param++) {
        sw_shard shard;
        SW_TRY(sw_shard_view(model, param, &shard));
        if (shard.elem_count > 0) SW_TRY(fill_shard(model->device, init, user, param, shard));
    }
    return SW_OK;
}

static sw_status copy_first_replica(sw_model *model, const char *call)
{
    int pending = 0, shard = model->mesh.shard_index;
    sw_comm_lock(model->comm);
    for (int unit = 0; unit < model->layout->unit_count; unit++) {
        sw_range range = sw_shard_range(&model->place, unit, shard);
        size_t offset_bytes =
            (size_t)sw_buffer_offset(&model->place, unit, range.start, model->weights_are_whole) *
            sizeof(float);
        sw_window_read(model->comm, &model->master, shard, offset_bytes,
                       (size_t)sw_range_size(range) * sizeof(float),
                       model->master.memory + offset_bytes, &pending);
    }
    sw_status status = sw_window_await(model->comm, call, &pending);
    sw_comm_unlock(model->comm);
    return status;
}

static sw_status initialise(sw_model *model, sw_call call, const sw_model_config *config)
{
    bool is_first = model->mesh.replica_index == 0;
    bool fills = is_first && config->init;
    sw_status status = fills ? fill_shards(model, config->init, config->init_user) : SW_OK;
    if (status == SW_OK) status = sw_comm_catch_up(model->comm, call.name);
    SW_TRY(sw_agree(model->comm, call, status));
    if (!is_first) SW_TRY(copy_first_replica(model, call.name));
    sw_model_refresh_copy(model, NULL);
    SW_TRY(sw_comm_catch_up(model->comm, call.name));
    return sw_rendezvous(model->comm, call);
}

/* `status` is that of the caller's own checks, on which the ranks have yet to agree. */
static sw_status create(sw_comm *comm, sw_call call, sw_status status, const sw_layout *layout,
                        const sw_model_config *config, bool is_frozen, sw_model **out)
{
    sw_model *model = NULL;
    if (status == SW_OK) status = build(comm, layout, config, is_frozen, &model);
    sw_status agreed = sw_agree(comm, call, status);
    if (agreed == SW_OK && status == SW_OK) agreed = sw_model_check_same(model, call);
    if (agreed != SW_OK || status != SW_OK) {
        sw_comm_lock(comm);
        sw_model_free(model);
        sw_comm_unlock(comm);
        return agreed;
    }
    sw_endpoint_open(comm, &model->endpoint, &sw_model_endpoint_ops);
    status = open_windows(model, call);
    if (status == SW_OK) status = initialise(model, call, config);
    if (status == SW_OK)
        *out = model;
    else
        sw_model_destroy(model);
    return status;
}

sw_status sw_model_create(sw_comm *comm, const sw_layout *layout, const sw_model_config *config,
                          sw_model **out)
{
    if (out) *out = NULL;
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", __func__);
    sw_model_config ours = SW_MODEL_CONFIG_INIT;
    sw_status status = layout && out
                           ? sw_config_read(&ours, config, "sw_model_config")
                           : SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    return create(comm, (sw_call){__func__, 0}, status, layout, &ours, false, out);
}

sw_status sw_model_clone(sw_model *model, sw_model **out)
{
    if (out) *out = NULL;
    SW_TRY(sw_model_check(out ? model : NULL, __func__));
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = model->mesh.strategy;
    config.replicate_count = model->mesh.replicate_count;
    config.shard_count = model->mesh.shard_count;
    config.reduce = model->mesh.reduce;
    config.compute_dtype = model->dtype;
    config.init = copy_shard;
    config.init_user = model;
    return create(model->comm, sw_model_call(model, __func__), SW_OK, model->layout, &config, true,
                  out);
}

void sw_model_destroy(sw_model *model)
{
    if (!model) return;
    sw_comm_settle(model->comm);
    while (model->writes.depth > 0) sw_write_end(model);
    for (int unit = 0; unit < model->layout->unit_count; unit++) {
        sw_unit_copy *copy = model->brackets[unit].reading;
        if (copy) copy->is_in_bracket = false;
        sw_unit_copy_drop(model, copy);
    }
    sw_endpoint_release(model->comm, &model->endpoint);
}

sw_status sw_model_check(const sw_model *model, const char *call)
{
    return model ? SW_OK : SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", call);
}

sw_status sw_model_check_unit(const sw_model *model, int unit, const char *call)
{
    SW_TRY(sw_model_check(model, call));
    return sw_layout_check_unit(model->layout, unit, call);
}

sw_status sw_model_check_param(const sw_model *model, int param, const char *call)
{
    SW_TRY(sw_model_check(model, call));
    return sw_layout_check_param(model->layout, param, call);
}

sw_comm *sw_model_comm(const sw_model *model)
{
    return model->comm;
}

const sw_layout *sw_model_layout(const sw_model *model)
{
    return model->layout;
}

const sw_mesh *sw_model_mesh(const sw_model *model)
{
    return &model->mesh;
}

sw_dtype sw_model_compute_dtype(const sw_model *model)
{
    return model->dtype;
}

sw_status sw_model_groups(const sw_model *model, int rank, int *shard_group, int *replica_group)
{
    SW_TRY(sw_model_check(model, __func__));
    const sw_mesh *mesh = &model->mesh;
    if (rank < 0 || rank >= sw_mesh_size(mesh))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no rank %d", __func__, rank);
    for (int shard = 0; shard_group && shard < mesh->shard_count; shard++)
        shard_group[shard] = sw_group_around(rank, mesh->shard_count).first + shard;
    for (int replica = 0; replica_group && replica < mesh->replicate_count; replica++)
        replica_group[replica] = replica * mesh->shard_count + rank % mesh->shard_count;
    return SW_OK;
}
