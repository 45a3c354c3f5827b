/* From a state's items to its tensors. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/optimizer_record.h"
#include "checkpoint/state.h"
#include "checkpoint/transfer.h"
#include "safetensors/header.h"

#define ELEM_BYTES ((int64_t)sizeof(float))

sw_status sw_entries_add(sw_entries *self, sw_entry entry)
{
    sw_status status = SW_ERR_MEMORY;
    if (entry.part)
        status = sw_reserve(&self->list, &self->capacity, self->count + 1, sizeof entry);
    if (status != SW_OK) {
        sw_free(entry.part);
        return status;
    }
    self->list[self->count++] = entry;

    const sw_stored_tensor *whole = &entry.whole;
    if (!json_object_get(self->parts, entry.part))
        SW_TRY(sw_manifest_set(self->parts, entry.part, json_object()));
    json_t *tensors = json_object_get(self->parts, entry.part);
    if (json_object_get(tensors, whole->name))
        return SW_FAIL(SW_ERR_ARGUMENT, "the state has %s/%s twice", entry.part, whole->name);
    return sw_manifest_set(tensors, whole->name,
                           json_pack("{ss so s[]}", "dtype", whole->dtype, "shape",
                                     sw_safetensors_shape_json(whole->dim_count, whole->shape),
                                     "pieces"));
}

sw_status sw_entries_add_whole(sw_entries *entries, const sw_item *item)
{
    return sw_entries_add(entries, (sw_entry){.item = item,
                                              .part = sw_strdup(item->part),
                                              .whole = item->whole,
                                              .data = item->data,
                                              .held = {0, item->whole.size_bytes}});
}

static sw_status add_sharded(sw_entries *self, const sw_item *item, char *part, int param,
                             sw_shard shard, uint16_t *slot_halves)
{
    const sw_param_info *info = &item->model->site.layout->params[param];
    sw_entry entry = {
        .item = item,
        .param = param,
        .part = part,
        .whole = {.name = info->name,
                  .dtype = "F32",
                  .dim_count = info->ndim,
                  .elem_count = info->elem_count,
                  .size_bytes = info->elem_count * ELEM_BYTES},
        .data = (char *)shard.data,
        .held = {shard.offset * ELEM_BYTES, (shard.offset + shard.elem_count) * ELEM_BYTES}};
    if (item->kind == SW_ITEM_MODEL && item->model->site.layout->is_masterless[param]) {
        entry.data = sw_store_halves(&item->model->store, param);
        entry.dtype = item->model->site.dtype;
    } else if (slot_halves) {
        entry.data = (char *)slot_halves;
        entry.dtype = SW_BF16;
    }
    memcpy(entry.whole.shape, info->shape, sizeof info->shape);
    return sw_entries_add(self, entry);
}

static sw_status add_param(sw_entries *self, const sw_item *item, int param)
{
    if (item->is_listed && !item->is_listed[param]) return SW_OK;
    if (item->kind != SW_ITEM_OPTIMIZER) {
        sw_shard shard;
        SW_TRY(sw_shard_view(item->model, param, &shard));
        if (item->kind == SW_ITEM_SHARD) shard.data = item->data;
        return add_sharded(self, item, sw_strdup(item->part), param, shard, NULL);
    }
    sw_param_state state = SW_PARAM_STATE_INIT;
    SW_TRY(sw_optimizer_get_state(item->optimizer, param, &state));
    for (int slot = 0; slot < state.slot_count; slot++) {
        char *part = sw_format("%s.%s", item->part, sw_optimizer_slot_name(&state, slot));
        SW_TRY(add_sharded(self, item, part, param, state.slots[slot], state.halves[slot]));
    }
    return SW_OK;
}

static sw_status add_sharded_item(sw_entries *self, const sw_item *item)
{
    if (item->kind == SW_ITEM_SHARD) return add_param(self, item, item->param);
    for (int unit = 0; unit < item->model->site.layout->unit_count; unit++) {
        const sw_unit_place *place = &item->model->site.place.units[unit];
        for (int i = 0; i < place->param_count; i++)
            SW_TRY(add_param(self, item, place->params[i]));
    }
    return SW_OK;
}

/* Of the names in their order, and of the models that they are cut like. */
static sw_checksum_text digest_of(const sw_entries *self)
{
    uint64_t digest = 0;
    for (const sw_entry *entry = self->list; entry < self->list + self->count; entry++) {
        uint64_t terms[] = {digest, sw_checksum(entry->part, strlen(entry->part)),
                            (uint64_t)entry->item->model->endpoint.id, (uint64_t)entry->param};
        digest = sw_checksum(terms, sizeof terms);
    }
    return sw_checksum_format(digest);
}

static sw_status list_locally(sw_entries *self, const sw_state *state, sw_checksum_text *digest)
{
    for (size_t i = 0; i < state->item_count; i++)
        if (state->items[i].model) SW_TRY(add_sharded_item(self, &state->items[i]));
    if (self->count > 0) *digest = digest_of(self);
    for (size_t i = 0; i < state->item_count; i++)
        if (!state->items[i].model) SW_TRY(sw_entries_add_whole(self, &state->items[i]));
    return SW_OK;
}

sw_status sw_entries_list_own(const sw_state *state, sw_entries *entries)
{
    *entries = (sw_entries){.parts = json_object()};
    return list_locally(entries, state, &(sw_checksum_text){""});
}

sw_status sw_entries_list(const sw_state *state, sw_call call, sw_status status,
                          sw_entries *entries)
{
    *entries = (sw_entries){.parts = json_object()};
    sw_checksum_text digest = {"empty"};
    if (status == SW_OK) status = list_locally(entries, state, &digest);
    SW_TRY(sw_agree(state->comm, call, status));
    return sw_check_same(state->comm, call, "the list of models, optimizers and shards",
                         digest.text);
}

void sw_entries_free(sw_entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) sw_free(entries->list[i].part);
    sw_free(entries->list);
    json_decref(entries->parts);
    *entries = (sw_entries){0};
}

sw_range sw_entry_saved_range(const sw_entry *entry, int rank)
{
    const sw_model *model = entry->item->model;
    if (!model) return rank == entry->writer ? entry->held : (sw_range){0, 0};
    sw_range tensor = sw_param_range(&model->site.place, entry->param);
    int unit = model->site.layout->params[entry->param].unit;
    sw_range mine = sw_range_meet(tensor, sw_slice_range(&model->site.place, unit, rank));
    return (sw_range){(mine.start - tensor.start) * ELEM_BYTES,
                      (mine.end - tensor.start) * ELEM_BYTES};
}

const sw_device *sw_entry_device(const sw_entry *entry)
{
    return entry->item->model ? entry->item->model->site.device : NULL;
}

char *sw_entry_at(const sw_entry *entry, int64_t byte)
{
    return entry->data + sw_tensor_bytes(entry->dtype, byte - entry->held.start);
}
