/* The public calls that read and write shards and whole tensors. */
#include "base/memory.h"
#include "device/halves.h"
#include "engine/model.h"
#include "engine/param_part.h"

sw_status sw_shard_view(const sw_model *model, int param, sw_shard *shard)
{
    SW_TRY(sw_model_check_param(shard ? model : NULL, param, __func__));
    *shard = sw_store_shard(&model->store, param);
    return SW_OK;
}

sw_status sw_shard_halves(const sw_model *model, int param, void **halves)
{
    SW_TRY(sw_model_check_param(halves ? model : NULL, param, __func__));
    *halves = sw_store_halves(&model->store, param);
    return SW_OK;
}

static sw_status widen_in_place(const sw_site *site, float *weights, int64_t count)
{
    const sw_device *device = site->device;
    if (device->is_host || count == 0)
        return sw_download_widened(device, weights, weights, site->dtype, count);
    size_t size_bytes = (size_t)count * sizeof(float);
    float *host = sw_pages_alloc(size_bytes);
    sw_status status =
        host ? sw_download_widened(device, host, weights, site->dtype, count) : SW_ERR_MEMORY;
    if (status == SW_OK) device->upload(device, weights, host, size_bytes);
    sw_pages_free(host, size_bytes);
    return status;
}

static sw_status read_to_device(sw_model *model, int param, int64_t first, int64_t count,
                                float *weights, const char *call)
{
    const sw_site *site = &model->site;
    int unit = site->layout->params[param].unit;
    int64_t start = sw_param_range(&site->place, param).start + first;
    bool is_masterless = site->layout->is_masterless[param];
    sw_sharded from = (is_masterless ? sw_store_rounded : sw_store_master)(&model->store);
    sw_comm_settle(site->comm);
    sw_comm_lock(site->comm);
    sw_status status = sw_writes_await(&model->writes, call);
    if (status == SW_OK)
        status = sw_sharded_fetch(from, unit, (sw_range){start, start + count}, weights, call);
    sw_comm_unlock(site->comm);
    return status == SW_OK && is_masterless ? widen_in_place(site, weights, count) : status;
}

sw_status sw_model_read_param(sw_model *model, int param, float *weights, const char *call)
{
    return read_to_device(model, param, 0, model->site.layout->params[param].elem_count, weights,
                          call);
}

sw_status sw_param_read_to_device(sw_model *model, int param, float *weights)
{
    SW_TRY(sw_model_check_param(weights ? model : NULL, param, __func__));
    return sw_model_read_param(model, param, weights, __func__);
}

static sw_status read_to_host(sw_model *model, int param, int64_t first, int64_t count,
                              float *weights, const char *call)
{
    const sw_device *device = model->site.device;
    if (device->is_host) return read_to_device(model, param, first, count, weights, call);
    size_t size_bytes = (size_t)count * sizeof(float);
    float *on_device = device->alloc(device, size_bytes);
    if (!on_device) return SW_ERR_MEMORY;
    sw_status status = read_to_device(model, param, first, count, on_device, call);
    if (status == SW_OK) status = device->download(device, weights, on_device, size_bytes);
    sw_comm_lock(model->site.comm);
    sw_comm_free_buffer(model->site.comm, on_device, size_bytes);
    sw_comm_unlock(model->site.comm);
    return status;
}

sw_status sw_param_read(sw_model *model, int param, float *weights)
{
    SW_TRY(sw_model_check_param(weights ? model : NULL, param, __func__));
    return read_to_host(model, param, 0, model->site.layout->params[param].elem_count, weights,
                        __func__);
}

sw_status sw_param_read_part(sw_model *model, int param, int64_t first, int64_t count,
                             float *weights)
{
    return read_to_host(model, param, first, count, weights, __func__);
}

sw_status sw_write_check(const sw_model *model, const char *call)
{
    if (model->summon_count > 0)
        return SW_FAIL(SW_ERR_STATE, "%s: the weights can't change during a summon", call);
    return sw_brackets_check_closed(model, call);
}

static void end_bare_write(void *writes)
{
    sw_write_end(writes);
}

sw_status sw_shard_edit(sw_model *model, int param, sw_shard *shard)
{
    SW_TRY(sw_model_check_param(shard ? model : NULL, param, __func__));
    sw_comm_settle(model->site.comm);
    if (model->writes.depth == 0) {
        SW_TRY(sw_write_check(model, __func__));
        SW_TRY(sw_write_begin(&model->writes, __func__));
        sw_comm_defer(model->site.comm, end_bare_write, &model->writes);
    }
    sw_write_mark(&model->writes, param, false);
    return sw_shard_view(model, param, shard);
}

sw_status sw_edit_begin(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    SW_TRY(sw_write_check(model, __func__));
    return sw_write_begin(&model->writes, __func__);
}

sw_status sw_edit_end(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    sw_comm_settle(model->site.comm);
    if (model->writes.depth == 0) return SW_FAIL(SW_ERR_STATE, "%s: no edit is open", __func__);
    sw_write_end(&model->writes);
    return SW_OK;
}
