/* The public calls that read and write shards and whole tensors. */
#include "engine/model.h"

sw_status sw_shard_view(const sw_model *model, int param, sw_shard *shard)
{
    SW_TRY(sw_model_check_param(shard ? model : NULL, param, __func__));
    *shard = sw_store_shard(&model->store, param);
    return SW_OK;
}

static sw_status read_param(sw_model *model, int param, float *weights, const char *call)
{
    const sw_site *site = &model->site;
    sw_comm_settle(site->comm);
    sw_comm_lock(site->comm);
    sw_status status = sw_writes_await(&model->writes, call);
    if (status == SW_OK)
        status = sw_sharded_fetch(sw_store_master(&model->store), site->layout->params[param].unit,
                                  sw_param_range(&site->place, param), weights, call);
    sw_comm_unlock(site->comm);
    return status;
}

sw_status sw_param_read_to_device(sw_model *model, int param, float *weights)
{
    SW_TRY(sw_model_check_param(weights ? model : NULL, param, __func__));
    return read_param(model, param, weights, __func__);
}

sw_status sw_param_read(sw_model *model, int param, float *weights)
{
    SW_TRY(sw_model_check_param(weights ? model : NULL, param, __func__));
    const sw_device *device = model->site.device;
    if (device->is_host) return read_param(model, param, weights, __func__);
    size_t size_bytes = (size_t)model->site.layout->params[param].elem_count * sizeof(float);
    float *whole = device->alloc(device, size_bytes);
    if (!whole) return SW_ERR_MEMORY;
    sw_status status = read_param(model, param, whole, __func__);
    if (status == SW_OK) status = device->download(device, weights, whole, size_bytes);
    sw_comm_lock(model->site.comm);
    sw_comm_free_buffer(model->site.comm, whole, size_bytes);
    sw_comm_unlock(model->site.comm);
    return status;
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
