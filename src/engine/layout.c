#include "engine/layout.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

/* Far above any model, and low enough that sums of bytes over ranks stay within 64 bits. */
#define MAX_ELEMS ((int64_t)1 << 46)

sw_status sw_layout_check_unit(const sw_layout *layout, int unit, const char *call)
{
    if (!layout) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", call);
    if (unit >= 0 && unit < layout->unit_count) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no unit %d among %d", call, unit,
                   layout->unit_count);
}

sw_status sw_layout_check_param(const sw_layout *layout, int param, const char *call)
{
    if (!layout) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", call);
    if (param >= 0 && param < layout->param_count) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no parameter %d among %d", call, param,
                   layout->param_count);
}

/* The entry for `text`, or the empty one where it would go. */
static sw_name *name_entry(sw_name *names, size_t capacity, const char *text)
{
    size_t at = XXH3_64bits(text, strlen(text)) % capacity;
    while (names[at].text && strcmp(names[at].text, text) != 0) at = (at + 1) % capacity;
    return &names[at];
}

static sw_status grow_names(sw_layout *layout)
{
    size_t capacity = 2 * layout->name_capacity + 16;
    sw_name *names = sw_calloc(capacity, sizeof *names);
    if (!names) return SW_ERR_MEMORY;
    for (size_t i = 0; i < layout->name_capacity; i++)
        if (layout->names[i].text)
            *name_entry(names, capacity, layout->names[i].text) = layout->names[i];
    sw_free(layout->names);
    layout->names = names;
    layout->name_capacity = capacity;
    return SW_OK;
}

static sw_status add_name(sw_layout *layout, const char *text, int param, const char **stored)
{
    if (2 * layout->name_count >= layout->name_capacity) SW_TRY(grow_names(layout));
    sw_name *entry = name_entry(layout->names, layout->name_capacity, text);
    if (entry->text) return SW_FAIL(SW_ERR_ARGUMENT, "two parameters are named %s", text);
    *entry = (sw_name){sw_strdup(text), param};
    if (!entry->text) return SW_ERR_MEMORY;
    layout->name_count++;
    if (stored) *stored = entry->text;
    return SW_OK;
}

static sw_status append_unit(sw_layout *layout, int parent, const char *name)
{
    SW_TRY(sw_reserve(&layout->units, &layout->unit_capacity, (size_t)layout->unit_count + 1,
                      sizeof *layout->units));
    sw_layout_unit unit = {sw_strdup(name), parent,
                           parent < 0 ? 0 : layout->units[parent].depth + 1};
    if (!unit.name) return SW_ERR_MEMORY;
    layout->units[layout->unit_count++] = unit;
    return SW_OK;
}

sw_status sw_layout_create(sw_layout **out)
{
    if (!out) return SW_FAIL(SW_ERR_ARGUMENT, "%s: out is NULL", __func__);
    *out = sw_calloc(1, sizeof **out);
    if (*out && append_unit(*out, -1, "root") == SW_OK) return SW_OK;
    sw_layout_destroy(*out);
    *out = NULL;
    return SW_ERR_MEMORY;
}

void sw_layout_destroy(sw_layout *layout)
{
    if (!layout) return;
    for (int unit = 0; unit < layout->unit_count; unit++) sw_free(layout->units[unit].name);
    for (size_t i = 0; i < layout->name_capacity; i++) sw_free(layout->names[i].text);
    sw_free(layout->units);
    sw_free(layout->params);
    sw_free(layout->is_masterless);
    sw_free(layout->ties);
    sw_free(layout->names);
    sw_free(layout);
}

sw_status sw_layout_add_unit(sw_layout *layout, int parent, const char *name, int *unit)
{
    SW_TRY(sw_layout_check_unit(name && unit ? layout : NULL, parent, __func__));
    SW_TRY(append_unit(layout, parent, name));
    *unit = layout->unit_count - 1;
    return SW_OK;
}

static sw_status measure(const sw_layout *layout, const char *name, const int64_t *shape,
                         sw_param_info *info)
{
    if (info->ndim < 0 || info->ndim > SW_MAX_DIMS || (info->ndim > 0 && !shape))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s needs a shape of 0 to %d dimensions, not %d", name,
                       SW_MAX_DIMS, info->ndim);
    info->elem_count = 1;
    for (int dim = 0; dim < info->ndim; dim++) {
        info->shape[dim] = shape[dim];
        if (shape[dim] < 0)
            return SW_FAIL(SW_ERR_ARGUMENT, "%s has a dimension of %" PRId64, name, shape[dim]);
        if (__builtin_mul_overflow(info->elem_count, shape[dim], &info->elem_count) ||
            info->elem_count > MAX_ELEMS - layout->elem_count)
            return SW_FAIL(SW_ERR_ARGUMENT, "%s takes the model past 2^46 elements", name);
    }
    return SW_OK;
}

sw_status sw_layout_add_param(sw_layout *layout, int unit, const char *name, int ndim,
                              const int64_t *shape, int *param)
{
    SW_TRY(sw_layout_check_unit(name ? layout : NULL, unit, __func__));
    sw_param_info info = {.unit = unit, .ndim = ndim};
    SW_TRY(measure(layout, name, shape, &info));
    SW_TRY(sw_reserve(&layout->params, &layout->param_capacity, (size_t)layout->param_count + 1,
                      sizeof info));
    SW_TRY(sw_reserve(&layout->is_masterless, &layout->masterless_capacity,
                      (size_t)layout->param_count + 1, sizeof(bool)));
    SW_TRY(add_name(layout, name, layout->param_count, &info.name));
    if (param) *param = layout->param_count;
    layout->is_masterless[layout->param_count] = false;
    layout->params[layout->param_count++] = info;
    layout->elem_count += info.elem_count;
    return SW_OK;
}

static int enclosing_unit(const sw_layout *layout, int a, int b)
{
    while (a != b) {
        if (layout->units[a].depth > layout->units[b].depth)
            a = layout->units[a].parent;
        else
            b = layout->units[b].parent;
    }
    return a;
}

sw_status sw_layout_tie(sw_layout *layout, int unit, const char *alias, int param)
{
    SW_TRY(sw_layout_check_unit(layout, unit, __func__));
    SW_TRY(sw_layout_check_param(layout, param, __func__));
    SW_TRY(sw_reserve(&layout->ties, &layout->tie_capacity, (size_t)layout->tie_count + 2,
                      sizeof *layout->ties));
    if (alias) SW_TRY(add_name(layout, alias, param, NULL));
    sw_param_info *info = &layout->params[param];
    layout->ties[layout->tie_count++] = (sw_tie){info->unit, param};
    layout->ties[layout->tie_count++] = (sw_tie){unit, param};
    info->unit = enclosing_unit(layout, info->unit, unit);
    return SW_OK;
}

/* A model's buffers were cut to these flags. */
static sw_status check_storage_stays(const sw_layout *layout, int param, bool masterless,
                                     const char *call)
{
    if (!layout->is_in_model || layout->is_masterless[param] == masterless) return SW_OK;
    return SW_FAIL(
        SW_ERR_STATE,
        "%s: a model can't gain or lose the master of %s; change the layout that it was made from, "
        "make a new model, and fill that with sw_param_read or from a checkpoint",
        call, layout->params[param].name);
}

sw_status sw_layout_set_frozen(sw_layout *layout, int param, bool frozen)
{
    SW_TRY(sw_layout_check_param(layout, param, __func__));
    if (!frozen) SW_TRY(check_storage_stays(layout, param, false, __func__));
    layout->params[param].frozen = frozen;
    layout->is_masterless[param] &= frozen;
    return SW_OK;
}

sw_status sw_layout_set_masterless(sw_layout *layout, int param, bool masterless)
{
    SW_TRY(sw_layout_check_param(layout, param, __func__));
    SW_TRY(check_storage_stays(layout, param, masterless, __func__));
    layout->is_masterless[param] = masterless;
    layout->params[param].frozen |= masterless;
    return SW_OK;
}

bool sw_layout_is_masterless(const sw_layout *layout, int param)
{
    return sw_layout_param(layout, param) && layout->is_masterless[param];
}

static sw_status copy_into(sw_layout *copy, const sw_layout *layout)
{
    for (int unit = 1; unit < layout->unit_count; unit++)
        SW_TRY(append_unit(copy, layout->units[unit].parent, layout->units[unit].name));
    for (int param = 0; param < layout->param_count; param++) {
        const sw_param_info *info = &layout->params[param];
        SW_TRY(sw_layout_add_param(copy, info->unit, info->name, info->ndim, info->shape, NULL));
        copy->params[param].frozen = info->frozen;
        copy->is_masterless[param] = layout->is_masterless[param];
    }
    for (size_t i = 0; i < layout->name_capacity; i++) {
        const sw_name *name = &layout->names[i];
        if (name->text && name->text != layout->params[name->param].name)
            SW_TRY(add_name(copy, name->text, name->param, NULL));
    }
    SW_TRY(sw_reserve(&copy->ties, &copy->tie_capacity, (size_t)layout->tie_count + 1,
                      sizeof *copy->ties));
    for (; copy->tie_count < layout->tie_count; copy->tie_count++)
        copy->ties[copy->tie_count] = layout->ties[copy->tie_count];
    return SW_OK;
}

sw_status sw_layout_copy(const sw_layout *layout, sw_layout **out)
{
    SW_TRY(sw_layout_create(out));
    sw_status status = copy_into(*out, layout);
    if (status != SW_OK) {
        sw_layout_destroy(*out);
        *out = NULL;
    }
    return status;
}

int sw_layout_unit_count(const sw_layout *layout)
{
    return layout->unit_count;
}

const char *sw_layout_unit_name(const sw_layout *layout, int unit)
{
    return unit >= 0 && unit < layout->unit_count ? layout->units[unit].name : NULL;
}

int sw_layout_param_count(const sw_layout *layout)
{
    return layout->param_count;
}

const sw_param_info *sw_layout_param(const sw_layout *layout, int param)
{
    return param >= 0 && param < layout->param_count ? &layout->params[param] : NULL;
}

int sw_layout_find(const sw_layout *layout, const char *name)
{
    if (!name || layout->name_count == 0) return -1;
    const sw_name *entry = name_entry(layout->names, layout->name_capacity, name);
    return entry->text ? entry->param : -1;
}
