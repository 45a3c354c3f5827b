/* A model's life, and what it tells about itself. */
#include "engine/model.h"

#include "base/config.h"
#include "base/memory.h"
#include "device/first_trial.h"
#include "device/halves.h"

/* Locked. */
static void free_model(sw_model *model)
{
    if (!model) return;
    sw_reduction_free(&model->reduction);
    sw_microbatches_free(&model->microbatches);
    sw_free(model->brackets);
    sw_writes_free(&model->writes);
    sw_cache_free(&model->cache);
    sw_vote_free(&model->shard_vote);
    sw_store_free(&model->store);
    sw_site_free(&model->site);
    sw_free(model);
}

static sw_status deliver(sw_endpoint *self, int from, const sw_note *note, const bool *flags)
{
    sw_model *model = (sw_model *)self;
    switch ((sw_note_kind)note->kind) {
    case SW_NOTE_WRITE_READY:
    case SW_NOTE_WRITE_DONE: sw_writes_receive(&model->writes, from, note, flags); return SW_OK;
    case SW_NOTE_WEIGHTS: return sw_all_gather_receive(&model->cache.gather, note);
    default: return sw_reduction_receive(&model->reduction, from, note, flags);
    }
}

static sw_status receive(sw_endpoint *self, int from, const void *message, size_t size_bytes)
{
    (void)size_bytes;
    const sw_note *note = message;
    return deliver(self, from, note, (const bool *)(note + 1));
}

static int *expect(sw_endpoint *self, int from, const void *message)
{
    sw_model *model = (sw_model *)self;
    const sw_note *note = message;
    return note->kind == SW_NOTE_WEIGHTS ? sw_all_gather_expect(&model->cache.gather, note)
                                         : sw_reduction_expect(&model->reduction, from, note);
}

static sw_status advance(sw_endpoint *self, bool *moved)
{
    sw_model *model = (sw_model *)self;
    sw_cache_advance(&model->cache, moved);
    sw_reduction_advance(&model->reduction, moved);
    return SW_OK;
}

static bool is_idle(sw_endpoint *self)
{
    const sw_model *model = (sw_model *)self;
    return sw_cache_is_idle(&model->cache) && sw_reduction_is_idle(&model->reduction);
}

static void destroy(sw_endpoint *self)
{
    free_model((sw_model *)self);
}

static const sw_endpoint_ops endpoint_ops = {receive, advance, is_idle, destroy, expect};

sw_model *sw_model_next(const sw_comm *comm, const sw_model *previous)
{
    sw_endpoint *next = previous ? previous->endpoint.next : sw_comm_endpoints(comm);
    while (next && (next->ops != &endpoint_ops || next->released)) next = next->next;
    return (sw_model *)next;
}

/* All that needs no other rank. */
static sw_status build(sw_comm *comm, const sw_layout *layout, const sw_model_config *config,
                       bool is_frozen, sw_model **out)
{
    sw_model *model = *out = sw_calloc(1, sizeof *model);
    if (!model) return SW_ERR_MEMORY;
    sw_site *site = &model->site;
    *site = (sw_site){&model->endpoint, deliver, .comm = comm};
    model->config = *config;
    SW_TRY(sw_site_init(site, layout, config, is_frozen));
    SW_TRY(sw_device_try_once(site->device));
    SW_TRY(sw_store_init(&model->store, site));
    SW_TRY(sw_vote_init(&model->shard_vote, comm, site->shard_group, sw_site_shard_vote_kind(site),
                        64));
    SW_TRY(sw_cache_init(&model->cache, &model->store, &model->shard_vote));
    SW_TRY(sw_writes_init(&model->writes, &model->cache));
    model->brackets = sw_calloc((size_t)layout->unit_count, sizeof *model->brackets);
    if (!model->brackets) return SW_ERR_MEMORY;
    SW_TRY(sw_microbatches_init(model));
    return sw_reduction_init(&model->reduction, site);
}

static sw_status open_parts(sw_model *model, sw_call call)
{
    sw_endpoint_open(model->site.comm, &model->endpoint, &endpoint_ops);
    sw_vote_open(&model->shard_vote, &model->endpoint);
    SW_TRY(sw_store_open(&model->store, call));
    SW_TRY(sw_cache_open(&model->cache, call));
    SW_TRY(sw_reduction_open(&model->reduction, call));
    sw_endpoint_start(model->site.comm, &model->endpoint);
    return SW_OK;
}

/* Gets the place of a masterless tensor's halves as the shard's data. */
static sw_status copy_shard(void *context, int param, const sw_shard *shard)
{
    const sw_model *model = context;
    const void *halves = sw_store_halves(&model->store, param);
    model->site.device->copy(model->site.device, SW_COMPUTE, shard->data,
                             halves ? halves : sw_store_shard(&model->store, param).data,
                             (size_t)shard->elem_count *
                                 sw_dtype_size(halves ? model->site.dtype : SW_F32));
    return SW_OK;
}

static sw_status fill_shard(const sw_model *model, sw_init_fn init, void *user, int param)
{
    const sw_device *device = model->site.device;
    sw_shard shard = sw_store_shard(&model->store, param);
    void *halves = sw_store_halves(&model->store, param);
    if (shard.elem_count == 0) return SW_OK;
    if (init == copy_shard && halves) shard.data = halves;
    if ((device->is_host && !halves) || init == copy_shard) return init(user, param, &shard);
    size_t size_bytes = (size_t)shard.elem_count * sizeof(float);
    sw_shard on_host = {sw_pages_alloc(size_bytes), shard.offset, shard.elem_count};
    sw_status status = on_host.data ? init(user, param, &on_host) : SW_ERR_MEMORY;
    if (status == SW_OK && halves)
        sw_upload_rounded(device, halves, model->site.dtype, on_host.data, shard.elem_count);
    else if (status == SW_OK)
        device->upload(device, shard.data, on_host.data, size_bytes);
    sw_pages_free(on_host.data, size_bytes);
    return status;
}

static sw_status fill_shards(const sw_model *model, sw_init_fn init, void *user)
{
    for (int param = 0; param < model->site.layout->param_count; param++)
        SW_TRY(fill_shard(model, init, user, param));
    return SW_OK;
}

static void read_shard(sw_sharded buffer, int rank, int unit, sw_range range, int *pending)
{
    const sw_site *site = buffer.site;
    size_t offset_bytes =
        (size_t)sw_buffer_offset(buffer.packing, unit, range.start, buffer.is_whole) *
        buffer.elem_bytes;
    size_t count = (size_t)sw_range_size(sw_packed_range(buffer.packing, unit, range));
    if (count > 0)
        sw_window_read(site->comm, buffer.window, rank, offset_bytes, count * buffer.elem_bytes,
                       buffer.window->memory + offset_bytes, pending);
}

static sw_status copy_replica(sw_model *model, int replica, const char *call)
{
    const sw_site *site = &model->site;
    int pending = 0, shard = site->topology.mesh.shard_index;
    int rank = replica * site->topology.mesh.shard_count + shard;
    sw_comm_lock(site->comm);
    for (int unit = 0; unit < site->layout->unit_count; unit++)
        read_shard(sw_store_master(&model->store), rank, unit,
                   sw_shard_range(&site->place, unit, shard), &pending);
    for (int param = 0; param < site->layout->param_count; param++)
        if (site->layout->is_masterless[param])
            read_shard(sw_store_rounded(&model->store), rank, site->layout->params[param].unit,
                       sw_param_in_shard(&site->place, param, shard), &pending);
    sw_status status = sw_window_await(site->comm, call, &pending);
    sw_comm_unlock(site->comm);
    return status;
}

/* The replicas that have the weights double in each round, so no link carries them more than once
 * a round. */
static sw_status spread_first_replica(sw_model *model, sw_call call)
{
    const sw_mesh *mesh = &model->site.topology.mesh;
    for (int filled = 1; filled < mesh->replicate_count; filled *= 2) {
        if (filled > 1) {
            SW_TRY(sw_comm_catch_up(model->site.comm, call.name));
            SW_TRY(sw_rendezvous(model->site.comm, call));
        }
        int from = mesh->replica_index - filled;
        if (from >= 0 && from < filled) SW_TRY(copy_replica(model, from, call.name));
    }
    return SW_OK;
}

static sw_status initialise(sw_model *model, sw_call call, const sw_model_config *config)
{
    bool is_first = model->site.topology.mesh.replica_index == 0;
    bool fills = is_first && config->init;
    sw_status status = fills ? fill_shards(model, config->init, config->init_user) : SW_OK;
    if (status == SW_OK) status = sw_comm_catch_up(model->site.comm, call.name);
    SW_TRY(sw_agree(model->site.comm, call, status));
    SW_TRY(spread_first_replica(model, call));
    sw_store_refresh_copy(&model->store, NULL);
    SW_TRY(sw_comm_catch_up(model->site.comm, call.name));
    return sw_rendezvous(model->site.comm, call);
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
        free_model(model);
        sw_comm_unlock(comm);
        return agreed;
    }
    status = open_parts(model, call);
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
    sw_model_config config = model->config;
    config.init = copy_shard;
    config.init_user = model;
    return create(model->site.comm, sw_model_call(model, __func__), SW_OK, model->site.layout,
                  &config, true, out);
}

void sw_model_destroy(sw_model *model)
{
    if (!model) return;
    sw_comm_settle(model->site.comm);
    while (model->writes.depth > 0) sw_write_end(&model->writes);
    for (int unit = 0; unit < model->site.layout->unit_count; unit++) {
        sw_unit_copy *copy = model->brackets[unit].reading;
        if (copy) copy->is_in_bracket = false;
        sw_unit_copy_drop(model, copy);
    }
    sw_endpoint_release(model->site.comm, &model->endpoint);
}

sw_status sw_model_check(const sw_model *model, const char *call)
{
    return model ? SW_OK : SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", call);
}

sw_status sw_model_check_unit(const sw_model *model, int unit, const char *call)
{
    SW_TRY(sw_model_check(model, call));
    return sw_layout_check_unit(model->site.layout, unit, call);
}

sw_status sw_model_check_param(const sw_model *model, int param, const char *call)
{
    SW_TRY(sw_model_check(model, call));
    return sw_layout_check_param(model->site.layout, param, call);
}

sw_comm *sw_model_comm(const sw_model *model)
{
    return model->site.comm;
}

const sw_layout *sw_model_layout(const sw_model *model)
{
    return model->site.layout;
}

const sw_mesh *sw_model_mesh(const sw_model *model)
{
    return &model->site.topology.mesh;
}

int sw_model_sum_group(const sw_model *model)
{
    return model->site.topology.sum_group;
}

sw_dtype sw_model_compute_dtype(const sw_model *model)
{
    return model->site.dtype;
}

sw_status sw_model_groups(const sw_model *model, int rank, int *shard_group, int *replica_group)
{
    SW_TRY(sw_model_check(model, __func__));
    const sw_mesh *mesh = &model->site.topology.mesh;
    if (rank < 0 || rank >= sw_comm_size(model->site.comm))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no rank %d", __func__, rank);
    for (int shard = 0; shard_group && shard < mesh->shard_count; shard++)
        shard_group[shard] = sw_group_around(rank, mesh->shard_count).first + shard;
    for (int replica = 0; replica_group && replica < mesh->replicate_count; replica++)
        replica_group[replica] = replica * mesh->shard_count + rank % mesh->shard_count;
    return SW_OK;
}
