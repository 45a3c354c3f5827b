/* Loading first checks that everything fits, and only then changes anything. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/backup/holders.h"
#include "checkpoint/optimizer_record.h"
#include "checkpoint/reader.h"
#include "checkpoint/replicas.h"
#include "comm/handle.h"

typedef struct loader {
    const sw_checkpoint *checkpoint;
    const sw_manifest *manifest;
    const sw_state *state;
    sw_entries entries;
    bool is_partial;
} loader;

typedef struct tensor_text {
    char text[24 * (SW_MAX_DIMS + 1)];
} tensor_text;

static tensor_text describe(const char *dtype, int ndim, const int64_t *shape)
{
    tensor_text result;
    size_t length = (size_t)snprintf(result.text, sizeof result.text, "%.16s [", dtype);
    for (int dim = 0; dim < ndim; dim++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   dim ? ", " : "", shape[dim]);
    snprintf(result.text + length, sizeof result.text - length, "]");
    return result;
}

static const json_t *record_of(const loader *self, const sw_item *item)
{
    return json_object_get(self->manifest->optimizers, item->part);
}

/* Fails unless the checkpoint has all of the optimizer's state for a parameter in a group. */
static sw_status check_param_state(const loader *self, const sw_item *item, int param)
{
    const char *name = item->model->site.layout->params[param].name;
    const char *ours = sw_optimizer_algorithm_name(item->optimizer, param);
    const char *saved = sw_optimizer_record_algorithm(record_of(self, item), name);
    if (!saved) return SW_FAIL(SW_ERR_MISMATCH, "its %s has no state for %s", item->part, name);
    if (strcmp(saved, ours) != 0)
        return SW_FAIL(SW_ERR_MISMATCH, "its %s updates %s with %s, not %s", item->part, name,
                       saved, ours);
    sw_param_state state = SW_PARAM_STATE_INIT;
    SW_TRY(sw_optimizer_get_state(item->optimizer, param, &state));
    for (int slot = 0; slot < state.slot_count; slot++) {
        char part[128];
        snprintf(part, sizeof part, "%s.%s", item->part, sw_optimizer_slot_name(&state, slot));
        if (sw_manifest_find(self->manifest, part, name) < 0)
            return SW_FAIL(SW_ERR_MISMATCH, "it has no %s/%s", part, name);
    }
    return SW_OK;
}

static sw_status check_optimizer_is_there(const loader *self, const sw_item *item)
{
    if (!record_of(self, item))
        return SW_FAIL(SW_ERR_MISMATCH, "it has no optimizer named \"%s\"", item->part);
    for (int param = 0; param < item->model->site.layout->param_count; param++)
        if (sw_optimizer_algorithm_name(item->optimizer, param))
            SW_TRY(check_param_state(self, item, param));
    return SW_OK;
}

static sw_status check_no_weights_left(const loader *self, const sw_item *item)
{
    const json_t *ours = json_object_get(self->entries.parts, item->part);
    const char *name;
    json_t *entry;
    json_object_foreach (json_object_get(self->manifest->parts, item->part), name, entry)
        if (!json_object_get(ours, name))
            return SW_FAIL(SW_ERR_MISMATCH, "it has %s/%s, which the model doesn't", item->part,
                           name);
    return SW_OK;
}

/* The saved tensor that fills an entry, or -1. */
static int source_of(const loader *self, const sw_entry *entry)
{
    if (entry->item->optimizer && check_param_state(self, entry->item, entry->param) != SW_OK)
        return -1;
    return sw_manifest_find(self->manifest, entry->part, entry->whole.name);
}

static sw_status check_entry(const loader *self, const sw_entry *entry)
{
    const sw_stored_tensor *ours = &entry->whole;
    const sw_tensor_info *saved = sw_checkpoint_tensor(self->checkpoint, source_of(self, entry));
    if (!saved && (self->is_partial || entry->item->optimizer)) return SW_OK;
    if (!saved) return SW_FAIL(SW_ERR_MISMATCH, "it has no %s/%s", entry->part, ours->name);
    tensor_text has = describe(saved->dtype, saved->ndim, saved->shape);
    tensor_text wanted = describe(ours->dtype, ours->dim_count, ours->shape);
    if (strcmp(has.text, wanted.text) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_MISMATCH, "its %s/%s is %s, not %s", entry->part, ours->name, has.text,
                   wanted.text);
}

static sw_status check_fit(const loader *self)
{
    for (size_t i = 0; i < self->entries.count; i++)
        SW_TRY(check_entry(self, &self->entries.list[i]));
    for (size_t i = 0; i < self->state->item_count && !self->is_partial; i++) {
        const sw_item *item = &self->state->items[i];
        if (item->kind == SW_ITEM_MODEL) SW_TRY(check_no_weights_left(self, item));
        if (item->kind == SW_ITEM_OPTIMIZER) SW_TRY(check_optimizer_is_there(self, item));
    }
    return SW_OK;
}

static sw_status check_loadable(const loader *self, sw_call call)
{
    if (self->checkpoint->holders) SW_TRY(sw_holders_check(self->checkpoint, self->state->comm));
    for (size_t i = 0; i < self->state->item_count; i++)
        if (self->state->items[i].kind == SW_ITEM_MODEL)
            SW_TRY(sw_write_check(self->state->items[i].model, call.name));
    sw_status status = check_fit(self);
    if (status == SW_OK) return SW_OK;
    return SW_FAIL_WITHIN(status, "%s doesn't fit", self->checkpoint->path.text);
}

/* Replicas read a part each, and sw_replicas_share() completes it. */
static sw_status list_reads(const loader *self, sw_reads *reads)
{
    for (size_t i = 0; i < self->entries.count; i++) {
        sw_entry *entry = &self->entries.list[i];
        int source = source_of(self, entry);
        if (source < 0) continue;
        sw_shard shard;
        if (entry->item->kind == SW_ITEM_MODEL)
            SW_TRY(sw_shard_edit(entry->item->model, entry->param, &shard));
        sw_range part = entry->item->model
                            ? sw_entry_saved_range(entry, sw_comm_rank(self->state->comm))
                            : entry->held;
        entry->is_loaded = true;
        if (sw_range_size(part) == 0 || self->checkpoint->holders) continue;
        sw_read into = {.device = sw_entry_device(entry),
                        .to = sw_entry_at(entry, part.start),
                        .dtype = entry->dtype,
                        .may_round = entry->item->kind == SW_ITEM_OPTIMIZER};
        SW_TRY(sw_reads_add_tensor(reads, source, part, into));
    }
    return SW_OK;
}

/* Collective. */
static sw_status read_tensors(const loader *self, sw_call call)
{
    const sw_item *items = self->state->items;
    sw_status status = SW_OK;
    size_t opened_count = 0;
    while (status == SW_OK && opened_count < self->state->item_count) {
        if (items[opened_count].kind == SW_ITEM_MODEL)
            status = sw_edit_begin(items[opened_count].model);
        if (status == SW_OK) opened_count++;
    }
    sw_reads reads = {.checkpoint = self->checkpoint, .is_read_once = true};
    if (status == SW_OK) status = list_reads(self, &reads);
    status = sw_reads_finish(&reads, sw_comm_hardware(self->state->comm)->pool, status);
    status = sw_agree(self->state->comm, call, status);
    if (status == SW_OK)
        status = self->checkpoint->holders ? sw_holders_fill(self->checkpoint, &self->entries, call)
                                           : sw_replicas_share(self->state, &self->entries, call);
    for (size_t i = 0; i < opened_count; i++) {
        sw_model *model = items[i].model;
        if (items[i].kind == SW_ITEM_MODEL) (void)sw_edit_end(model);
        if (model && status == SW_OK) status = model->site.device->status(model->site.device);
    }
    return status;
}

static sw_status restore_optimizers(const loader *self)
{
    for (size_t i = 0; i < self->state->item_count; i++) {
        const sw_item *item = &self->state->items[i];
        const json_t *record = item->optimizer ? record_of(self, item) : NULL;
        if (!record) continue;
        SW_TRY(sw_optimizer_restore_progress(item->optimizer, record));
        for (int param = 0; param < item->model->site.layout->param_count; param++)
            if (sw_optimizer_algorithm_name(item->optimizer, param) &&
                check_param_state(self, item, param) == SW_OK)
                SW_TRY(sw_optimizer_restore_step_count(item->optimizer, param, record));
    }
    return SW_OK;
}

static sw_status load(loader *self, sw_call call)
{
    sw_comm *comm = self->state->comm;
    SW_TRY(sw_entries_list(self->state, call, SW_OK, &self->entries));
    SW_TRY(sw_checkpoint_check_same(self->checkpoint, comm, call));
    SW_TRY(sw_agree(comm, call, check_loadable(self, call)));
    sw_status status = read_tensors(self, call);
    return sw_agree(comm, call, status == SW_OK ? restore_optimizers(self) : status);
}

sw_status sw_checkpoint_load(const sw_checkpoint *checkpoint, const sw_state *state, unsigned flags)
{
    if (!checkpoint || !state) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    if (flags & ~(unsigned)SW_LOAD_PARTIAL)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: a flag is unknown", __func__);
    loader self = {.checkpoint = checkpoint,
                   .manifest = &checkpoint->manifest,
                   .state = state,
                   .is_partial = flags & SW_LOAD_PARTIAL};
    sw_status status = load(&self, (sw_call){__func__, 0});
    sw_entries_free(&self.entries);
    return status;
}
