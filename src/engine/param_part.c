#include "engine/param_part.h"

#include "engine/model.h"

sw_status sw_param_read_part(sw_model *model, int param, int64_t first, int64_t count,
                             float *weights)
{
    const sw_device *device = model->device;
    size_t size_bytes = (size_t)count * sizeof *weights;
    float *on_device = device->is_host ? weights : device->alloc(device, size_bytes);
    if (!on_device) return SW_ERR_MEMORY;
    int64_t start = sw_param_range(&model->place, param).start + first;
    int pending = 0;
    sw_comm_settle(model->comm);
    sw_comm_lock(model->comm);
    sw_status status = sw_writes_await(model, __func__);
    if (status == SW_OK) {
        sw_model_read(model, sw_comm_mark(model->comm), SW_MASTER,
                      model->layout->params[param].unit, (sw_range){start, start + count},
                      on_device, &pending);
        status = sw_window_await(model->comm, __func__, &pending);
    }
    sw_comm_unlock(model->comm);
    if (device->is_host) return status;

    if (status == SW_OK) status = device->download(device, weights, on_device, size_bytes);
    sw_comm_lock(model->comm);
    sw_comm_free_buffer(model->comm, on_device, size_bytes);
    sw_comm_unlock(model->comm);
    return status;
}
