#include "checkpoint/state.h"

#include <string.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/save.h"
#include "optim/optimizer.h"
#include "safetensors/header.h"

/* Leaves room for the longest ending that an optimizer's parts get. */
#define MAX_OPTIMIZER_NAME_BYTES 80

static sw_status refuse_null(const char *call)
{
    return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", call);
}

static sw_status check_label(const char *label, const char *call)
{
    if (sw_is_label(label)) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT,
                   "%s: \"%s\" must be 1 to 100 letters, digits, dots, dashes and underscores, and "
                   "not start with a dot",
                   call, label);
}

sw_status sw_state_create(sw_comm *comm, sw_state **out)
{
    if (out) *out = NULL;
    if (!comm || !out) return refuse_null(__func__);
    sw_state *state = sw_calloc(1, sizeof *state);
    if (!state) return SW_ERR_MEMORY;
    *state = (sw_state){.comm = comm, .files = json_object()};
    if (!state->files) {
        sw_free(state);
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    }
    *out = state;
    return SW_OK;
}

static void free_item(sw_item *item)
{
    sw_free(item->part);
    sw_free((char *)item->whole.name);
    sw_free((char *)item->whole.dtype);
}

void sw_state_destroy(sw_state *state)
{
    if (!state) return;
    for (size_t i = 0; i < state->item_count; i++) free_item(&state->items[i]);
    sw_free(state->items);
    json_decref(state->files);
    sw_free(state);
}

/* Copies the strings. */
static sw_status add_item(sw_state *state, const char *part, sw_item item, const char *call)
{
    SW_TRY(check_label(part, call));
    if (item.model && item.model->site.comm != state->comm)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: the model is on another communicator", call);
    SW_TRY(sw_reserve(&state->items, &state->item_capacity, state->item_count + 1, sizeof item));
    bool is_whole = item.kind == SW_ITEM_TENSOR;
    item.part = sw_strdup(part);
    if (is_whole) item.whole.name = sw_strdup(item.whole.name);
    if (is_whole) item.whole.dtype = sw_strdup(item.whole.dtype);
    if (!item.part || (is_whole && (!item.whole.name || !item.whole.dtype))) {
        free_item(&item);
        return SW_ERR_MEMORY;
    }
    state->items[state->item_count++] = item;
    return SW_OK;
}

sw_status sw_state_add_model(sw_state *state, const char *part, sw_model *model)
{
    if (!state || !part || !model) return refuse_null(__func__);
    return add_item(state, part, (sw_item){.kind = SW_ITEM_MODEL, .model = model}, __func__);
}

sw_status sw_state_add_params(sw_state *state, const char *part, sw_model *model,
                              const bool *is_listed)
{
    sw_item item = {.kind = SW_ITEM_MODEL, .model = model, .is_listed = is_listed};
    return add_item(state, part, item, __func__);
}

sw_status sw_state_add_optimizer(sw_state *state, const char *name, sw_optimizer *optimizer)
{
    if (!state || !name || !optimizer) return refuse_null(__func__);
    if (strlen(name) > MAX_OPTIMIZER_NAME_BYTES)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: the name is longer than %d bytes", __func__,
                       MAX_OPTIMIZER_NAME_BYTES);
    sw_item item = {.kind = SW_ITEM_OPTIMIZER, .model = optimizer->model, .optimizer = optimizer};
    return add_item(state, name, item, __func__);
}

sw_status sw_state_add_shard(sw_state *state, const char *part, sw_model *model, int param,
                             float *data)
{
    if (!state || !part || !model) return refuse_null(__func__);
    sw_shard shard;
    SW_TRY(sw_model_check_param(model, param, __func__));
    SW_TRY(sw_shard_view(model, param, &shard));
    if (!data && shard.elem_count > 0) return refuse_null(__func__);
    sw_item item = {.kind = SW_ITEM_SHARD, .model = model, .param = param, .data = data};
    return add_item(state, part, item, __func__);
}

sw_status sw_state_add_tensor(sw_state *state, const char *part, const char *name,
                              const char *dtype, int ndim, const int64_t *shape, void *data)
{
    if (!state || !part || !name || !dtype || (ndim > 0 && !shape)) return refuse_null(__func__);
    if (ndim < 0 || ndim > SW_MAX_DIMS)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: %s has %d dimensions, and the limit is %d", __func__,
                       name, ndim, SW_MAX_DIMS);
    sw_item item = {.kind = SW_ITEM_TENSOR,
                    .data = data,
                    .whole = {.name = name, .dtype = dtype, .dim_count = ndim}};
    for (int dim = 0; dim < ndim; dim++) item.whole.shape[dim] = shape[dim];
    if (sw_stored_tensor_measure(&item.whole) != SW_OK)
        return SW_FAIL_WITHIN(SW_ERR_ARGUMENT, "%s", __func__);
    if (!data && item.whole.size_bytes > 0) return refuse_null(__func__);
    return add_item(state, part, item, __func__);
}

sw_status sw_state_set_file(sw_state *state, const char *name, const void *bytes, size_t size_bytes)
{
    if (!state || !name || (!bytes && size_bytes > 0)) return refuse_null(__func__);
    SW_TRY(check_label(name, __func__));
    if (strcmp(name, SW_MANIFEST_FILE) == 0 ||
        strncmp(name, SW_SHARD_FILE_PREFIX, strlen(SW_SHARD_FILE_PREFIX)) == 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: the name %s is the library's", __func__, name);
    if (size_bytes > SW_SMALL_FILE_LIMIT_BYTES)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: %s is larger than the limit of %d bytes", __func__,
                       name, SW_SMALL_FILE_LIMIT_BYTES);
    return sw_manifest_set(state->files, name,
                           json_stringn_nocheck(bytes ? bytes : "", size_bytes));
}
