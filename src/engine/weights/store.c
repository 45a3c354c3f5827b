#include "engine/weights/store.h"

#include "base/memory.h"
#include "comm/handle.h"

/* A GPU shares out a whole shard of a tensor by itself. */
#define SPAN_ELEMS ((int64_t)1 << 17)
#define GPU_SPAN_ELEMS ((int64_t)1 << 30)

int sw_store_worker_count(const sw_store *self)
{
    return self->site->device->is_host ? sw_comm_thread_count(self->site->comm) : 1;
}

static size_t worker_sums_bytes(const sw_store *self)
{
    return (size_t)sw_store_worker_count(self) * sizeof *self->worker_sums;
}

sw_status sw_store_init(sw_store *self, const sw_site *site)
{
    int param_count = site->layout->param_count;
    int64_t span_elems = site->device->is_host ? SPAN_ELEMS : GPU_SPAN_ELEMS;
    size_t capacity = (size_t)(site->place.all.local_elems / span_elems + param_count);
    self->site = site;
    self->is_whole =
        sw_run_is_mapped(&site->topology, site->shard_group.count) && !site->offloads_shards;
    self->spans = sw_calloc(capacity, sizeof *self->spans);
    self->worker_sums = site->device->alloc(site->device, worker_sums_bytes(self));
    if (!self->spans || !self->worker_sums) return SW_ERR_MEMORY;
    for (int param = 0; param < param_count; param++) {
        sw_range range = sw_param_in_shard(&site->place, param, site->topology.mesh.shard_index);
        for (int64_t start = range.start; start < range.end; start += span_elems)
            self->spans[self->span_count++] =
                (sw_span){param,
                          site->layout->params[param].unit,
                          {start, sw_min(start + span_elems, range.end)}};
    }
    return SW_OK;
}

static size_t buffer_bytes(sw_sharded buffer)
{
    const sw_packing *packing = buffer.packing;
    return (size_t)(buffer.is_whole ? packing->whole_elems : packing->local_elems) *
           buffer.elem_bytes;
}

static sw_status open_window(const sw_store *self, sw_call call, sw_sharded buffer,
                             sw_window *window)
{
    const sw_site *site = self->site;
    if (site->offloads_shards)
        return sw_window_open_pinned(site->comm, call, buffer_bytes(buffer), window);
    return sw_window_open(site->comm, call, buffer_bytes(buffer),
                          self->is_whole ? site->shard_group.count : 1, window);
}

sw_status sw_store_open(sw_store *self, sw_call call)
{
    SW_TRY(open_window(self, call, sw_store_master(self), &self->master));
    if (self->site->dtype == SW_F32) return SW_OK;
    return open_window(self, call, sw_store_rounded(self), &self->compute_copy);
}

void sw_store_free(sw_store *self)
{
    const sw_site *site = self->site;
    if (!site) return;
    sw_window_close(site->comm, &self->compute_copy);
    sw_window_close(site->comm, &self->master);
    sw_free(self->spans);
    if (self->worker_sums)
        site->device->free(site->device, self->worker_sums, worker_sums_bytes(self));
}

void sw_store_run_spans(const sw_store *self, sw_task_fn run, void *context)
{
    if (self->site->device->is_host)
        sw_pool_run(sw_comm_hardware(self->site->comm)->pool, self->span_count, run, context);
    else
        for (int64_t span = 0; span < self->span_count; span++) run(context, span, 0);
}

sw_weights sw_store_at(const sw_store *self, int unit, int64_t position)
{
    const sw_placement *place = &self->site->place;
    sw_weights weights = {(float *)self->master.memory +
                              sw_buffer_offset(&place->mastered, unit, position, self->is_whole),
                          NULL, self->site->dtype};
    if (self->compute_copy.memory)
        weights.copy = (uint16_t *)self->compute_copy.memory +
                       sw_buffer_offset(&place->all, unit, position, self->is_whole);
    return weights;
}

sw_shard sw_shard_in(const sw_site *site, const sw_packing *packing, int param, float *buffer,
                     bool is_whole)
{
    sw_range range = sw_param_in_shard(&site->place, param, site->topology.mesh.shard_index);
    int unit = site->layout->params[param].unit;
    return (sw_shard){buffer + sw_buffer_offset(packing, unit, range.start, is_whole),
                      range.start - site->place.param_positions[param], sw_range_size(range)};
}

sw_shard sw_store_shard(const sw_store *self, int param)
{
    const sw_site *site = self->site;
    sw_shard shard = sw_shard_in(site, &site->place.mastered, param, (float *)self->master.memory,
                                 self->is_whole);
    if (site->layout->is_masterless[param]) shard.data = NULL;
    return shard;
}

void *sw_store_halves(const sw_store *self, int param)
{
    const sw_site *site = self->site;
    const sw_param_info *info = &site->layout->params[param];
    sw_range range = sw_param_in_shard(&site->place, param, site->topology.mesh.shard_index);
    return site->layout->is_masterless[param] ? sw_store_at(self, info->unit, range.start).copy
                                              : NULL;
}

typedef struct refresh {
    const sw_store *store;
    const bool *params;
} refresh;

static void refresh_span(void *context, int64_t task, int worker)
{
    (void)worker;
    const refresh *self = context;
    const sw_device *device = self->store->site->device;
    const sw_span *span = &self->store->spans[task];
    if (self->params && !self->params[span->param]) return;
    if (self->store->site->layout->is_masterless[span->param]) return;
    sw_weights weights = sw_store_at(self->store, span->unit, span->range.start);
    device->cast(device, weights.copy, weights.copy_dtype, weights.master,
                 sw_range_size(span->range));
}

void sw_store_refresh_copy(const sw_store *self, const bool *params)
{
    if (self->site->dtype != SW_F32)
        sw_store_run_spans(self, refresh_span, &(refresh){self, params});
}

sw_sharded sw_store_master(const sw_store *self)
{
    return (sw_sharded){self->site, &self->site->place.mastered, &self->master, sizeof(float),
                        self->is_whole};
}

sw_sharded sw_store_rounded(const sw_store *self)
{
    sw_dtype dtype = self->site->dtype;
    if (dtype == SW_F32) return sw_store_master(self);
    return (sw_sharded){self->site, &self->site->place.all, &self->compute_copy,
                        sw_dtype_size(dtype), self->is_whole};
}

void sw_sharded_read(sw_sharded from, int unit, sw_range range, bool skips_own, sw_mark mark,
                     void *to, int *pending)
{
    const sw_site *site = from.site;
    const sw_mesh *mesh = &site->topology.mesh;
    /* Each rank starts with its neighbour, so that no owner is asked by all at once. */
    for (int step = 1; step <= mesh->shard_count - skips_own; step++) {
        int shard = (mesh->shard_index + step) % mesh->shard_count;
        sw_range part = sw_range_meet(range, sw_shard_range(&site->place, unit, shard));
        if (sw_range_size(part) == 0) continue;
        int64_t offset = sw_buffer_offset(from.packing, unit, part.start, from.is_whole);
        sw_window_read_after(
            site->comm, mark, from.window, sw_group_rank(site->shard_group, shard),
            (size_t)offset * from.elem_bytes, (size_t)sw_range_size(part) * from.elem_bytes,
            (char *)to + (size_t)(part.start - range.start) * from.elem_bytes, pending);
    }
}

sw_status sw_sharded_fetch(sw_sharded from, int unit, sw_range range, void *to, const char *call)
{
    int pending = 0;
    sw_sharded_read(from, unit, range, false, sw_comm_mark(from.site->comm), to, &pending);
    return sw_window_await(from.site->comm, call, &pending);
}
