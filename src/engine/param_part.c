#include "engine/param_part.h"

#include "device/halves.h"
#include "engine/model.h"

sw_status sw_param_read_part(sw_model *model, int param, int64_t first, int64_t count,
                             float *weights)
{
    const sw_site *site = &model->site;
    const sw_device *device = site->device;
    size_t size_bytes = (size_t)count * sizeof *weights;
    float *on_device = device->is_host ? weights : device->alloc(device, size_bytes);
    if (!on_device) return SW_ERR_MEMORY;
    const sw_param_info *info = &site->layout->params[param];
    bool is_masterless = site->layout->is_masterless[param];
    sw_sharded from = (is_masterless ? sw_store_rounded : sw_store_master)(&model->store);
    int64_t start = sw_param_range(&site->place, param).start + first;
    sw_comm_settle(site->comm);
    sw_comm_lock(site->comm);
    sw_status status = sw_writes_await(&model->writes, __func__);
    if (status == SW_OK)
        status = sw_sharded_fetch(from, info->unit, (sw_range){start, start + count}, on_device,
                                  __func__);
    sw_comm_unlock(site->comm);
    if (status == SW_OK && is_masterless)
        status = sw_download_widened(device, weights, on_device, site->dtype, count);
    if (device->is_host) return status;

    if (status == SW_OK && !is_masterless)
        status = device->download(device, weights, on_device, size_bytes);
    sw_comm_lock(site->comm);
    sw_comm_free_buffer(site->comm, on_device, size_bytes);
    sw_comm_unlock(site->comm);
    return status;
}
