/* Work on whole gradients, shared out among the ranks a tensor each. The staging is idle after a
 * finish and has room for any unit's gradient, so the tensors go there. */
#include "engine/model.h"

static sw_status collect(sw_model *model, const char *call, int param)
{
    sw_comm_lock(model->site.comm);
    sw_status status = sw_sharded_fetch(
        sw_sum_sharded(&model->reduction.sum), model->site.layout->params[param].unit,
        sw_param_range(&model->site.place, param), model->reduction.staging.window.memory, call);
    sw_comm_unlock(model->site.comm);
    return status;
}

static sw_status take_back(sw_model *model, const char *call, const int *params, int count)
{
    int pending = 0;
    sw_comm_lock(model->site.comm);
    for (int rank = 0; rank < count; rank++) {
        sw_shard shard = sw_sum_shard(&model->reduction.sum, params[rank]);
        sw_window_read(model->site.comm, &model->reduction.staging.window, rank,
                       (size_t)shard.offset * sizeof(float),
                       (size_t)shard.elem_count * sizeof(float), shard.data, &pending);
    }
    sw_status status = sw_window_await(model->site.comm, call, &pending);
    sw_comm_unlock(model->site.comm);
    return status;
}

sw_status sw_model_transform_gradients(sw_model *model, const char *name, const int *params,
                                       int count, sw_transform_fn transform, void *context)
{
    sw_call call = sw_model_call(model, name);
    int size = sw_comm_size(model->site.comm);
    SW_TRY(sw_comm_catch_up(model->site.comm, name));
    SW_TRY(sw_rendezvous(model->site.comm, call));
    for (int first = 0; first < count; first += size) {
        sw_status status = SW_OK;
        if (first + model->site.rank < count) {
            int param = params[first + model->site.rank];
            SW_TRY(collect(model, name, param));
            status = transform(context, param, (float *)model->reduction.staging.window.memory);
        }
        if (status == SW_OK) status = sw_comm_catch_up(model->site.comm, name);
        SW_TRY(sw_agree(model->site.comm, call, status));
        SW_TRY(take_back(model, name, params + first, (int)sw_min(size, count - first)));
        SW_TRY(sw_rendezvous(model->site.comm, call));
    }
    return SW_OK;
}
