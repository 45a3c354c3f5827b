/* Work on whole gradients, shared out among the ranks a tensor each. The staging is idle after a
 * finish and has room for any unit, so the tensors go there. */
#include "engine/model.h"

static sw_status collect(sw_model *model, const char *call, int param)
{
    int pending = 0;
    sw_comm_lock(model->comm);
    sw_model_read(model, sw_comm_mark(model->comm), SW_GRADIENT, model->layout->params[param].unit,
                  sw_param_range(&model->place, param), model->staging.window.memory, &pending);
    sw_status status = sw_window_await(model->comm, call, &pending);
    sw_comm_unlock(model->comm);
    return status;
}

static sw_status take_back(sw_model *model, const char *call, const int *params, int count)
{
    int pending = 0;
    sw_comm_lock(model->comm);
    for (int rank = 0; rank < count; rank++) {
        sw_shard shard = sw_model_shard_in(
            model, params[rank], (float *)model->reduction.window.memory, model->gradient_is_whole);
        sw_window_read(model->comm, &model->staging.window, rank,
                       (size_t)shard.offset * sizeof(float),
                       (size_t)shard.elem_count * sizeof(float), shard.data, &pending);
    }
    sw_status status = sw_window_await(model->comm, call, &pending);
    sw_comm_unlock(model->comm);
    return status;
}

sw_status sw_model_transform_gradients(sw_model *model, const char *name, const int *params,
                                       int count, sw_transform_fn transform, void *context)
{
    sw_call call = sw_model_call(model, name);
    int size = sw_mesh_size(&model->mesh);
    SW_TRY(sw_comm_catch_up(model->comm, name));
    SW_TRY(sw_rendezvous(model->comm, call));
    for (int first = 0; first < count; first += size) {
        sw_status status = SW_OK;
        if (first + model->rank < count) {
            int param = params[first + model->rank];
            SW_TRY(collect(model, name, param));
            status = transform(context, param, (float *)model->staging.window.memory);
        }
        if (status == SW_OK) status = sw_comm_catch_up(model->comm, name);
        SW_TRY(sw_agree(model->comm, call, status));
        SW_TRY(take_back(model, name, params + first, (int)sw_min(size, count - first)));
        SW_TRY(sw_rendezvous(model->comm, call));
    }
    return SW_OK;
}
