/* Saving an opened backup. Each rank writes pieces that it holds, from where they lie. */
#include <string.h>

#include "base/memory.h"
#include "checkpoint/backup/holders.h"
#include "checkpoint/draft.h"
#include "safetensors/header.h"

static const sw_item host_item = {.kind = SW_ITEM_TENSOR};

static sw_status add_tensor(sw_cover *cover, int tensor, sw_entries *entries)
{
    const sw_tensor_info *info = sw_checkpoint_tensor(cover->checkpoint, tensor);
    sw_entry entry = {.item = &host_item,
                      .whole = {.name = info->name, .dtype = info->dtype, .dim_count = info->ndim}};
    memcpy(entry.whole.shape, info->shape, sizeof info->shape);
    SW_TRY(sw_stored_tensor_measure(&entry.whole));
    entry.part = sw_strdup(info->part);
    SW_TRY(sw_entries_add(entries, entry)); /* declares the tensor, and has none of its bytes */
    sw_cover_start(cover, tensor, (sw_range){0, info->size_bytes});
    for (sw_held part; sw_cover_next(cover, &part);) {
        SW_TRY(sw_reserve(&entries->list, &entries->capacity, entries->count + 1, sizeof entry));
        entry.part = sw_strdup(info->part);
        if (!entry.part) return SW_ERR_MEMORY;
        entry.data = part.at;
        entry.held = part.in_run;
        entry.dtype = part.dtype;
        entry.writer = part.holder;
        entries->list[entries->count++] = entry;
    }
    return SW_OK;
}

static sw_status add_held(const sw_checkpoint *checkpoint, sw_state *state, sw_entries *entries)
{
    sw_cover cover = {checkpoint, -1,
                      .given_bytes = sw_calloc((size_t)sw_comm_size(state->comm), sizeof(int64_t))};
    sw_status status = cover.given_bytes ? SW_OK : SW_ERR_MEMORY;
    for (int tensor = 0; status == SW_OK && tensor < checkpoint->manifest.tensor_count; tensor++)
        status = add_tensor(&cover, tensor, entries);
    sw_free(cover.given_bytes);
    for (int i = 0; status == SW_OK && i < checkpoint->manifest.file_count; i++) {
        const sw_saved_file *file = &checkpoint->manifest.files[i];
        status =
            sw_state_set_file(state, file->name, checkpoint->contents[i], (size_t)file->size_bytes);
    }
    return status;
}

static sw_status add_extras(const sw_checkpoint *checkpoint, const sw_state *extras,
                            sw_state *state, sw_entries *entries)
{
    for (const sw_item *item = extras->items; item < extras->items + extras->item_count; item++) {
        if (item->model)
            return SW_FAIL(SW_ERR_ARGUMENT, "the extras may have only files and whole tensors");
        if (sw_checkpoint_find(checkpoint, item->part, item->whole.name) < 0)
            SW_TRY(sw_entries_add_whole(entries, item));
    }
    if (json_object_update(state->files, extras->files) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_MEMORY, "out of memory");
}

sw_status sw_backup_save(const sw_checkpoint *checkpoint, const sw_state *extras, const char *path,
                         int keep_count)
{
    if (!checkpoint || !checkpoint->holders || !path || keep_count < 0)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "%s: it takes a checkpoint from sw_backup_open, a path, and a keep_count "
                       "that isn't negative",
                       __func__);
    sw_state state = {.comm = checkpoint->holders->comm,
                      .files = json_object(),
                      .records = checkpoint->manifest.optimizers};
    sw_entries entries = {.parts = json_object()};
    sw_status status = sw_holders_check(checkpoint, extras ? extras->comm : state.comm);
    if (status == SW_OK) status = add_held(checkpoint, &state, &entries);
    if (status == SW_OK && extras) status = add_extras(checkpoint, extras, &state, &entries);
    sw_call call = {__func__, 0};
    status = sw_agree(state.comm, call, status);
    if (status == SW_OK) status = sw_save_entries(&state, &entries, path, keep_count, call);
    sw_entries_free(&entries);
    json_decref(state.files);
    return status;
}
