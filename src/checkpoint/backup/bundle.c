#include "checkpoint/backup/bundle.h"

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/optimizer_record.h"
#include "checkpoint/transfer.h"
#include "comm/handle.h"
#include "optim/optimizer.h"

#define PIECE_ALIGN_BYTES 64

static bool is_stepped(const sw_state *state, const sw_item *item)
{
    for (size_t i = 0; item->kind == SW_ITEM_MODEL && i < state->item_count; i++) {
        const sw_optimizer *optimizer = state->items[i].optimizer;
        if (optimizer && (item->model == optimizer->model || item->model == optimizer->average))
            return true;
    }
    return item->kind == SW_ITEM_OPTIMIZER;
}

static sw_range packed_range(const sw_state *state, const sw_entry *entry, unsigned flags)
{
    if ((flags & SW_BUNDLE_ONLY_STEPPED) && !is_stepped(state, entry->item))
        return (sw_range){0, 0};
    if (!entry->item->model) return flags & SW_BUNDLE_DESCRIBES ? entry->held : (sw_range){0, 0};
    if (flags & SW_BUNDLE_SKIPS_REPLICAS)
        return sw_entry_saved_range(entry, sw_comm_rank(state->comm));
    return entry->held;
}

static uint64_t digest_with(uint64_t digest, const char *text, int64_t number)
{
    uint64_t terms[] = {digest, sw_checksum(text, strlen(text)), (uint64_t)number};
    return sw_checksum(terms, sizeof terms);
}

static void list_pieces(sw_bundle_plan *self, unsigned flags)
{
    sw_bundle *head = self->head;
    int64_t start = 0;
    for (size_t i = 0; i < self->entries->count; i++) {
        const sw_entry *entry = &self->entries->list[i];
        sw_range range = packed_range(self->state, entry, flags);
        if (sw_range_size(range) > 0) {
            bool stays = (flags & SW_BUNDLE_LEAVES_SLOTS) && entry->item->optimizer;
            self->sources[head->piece_count] =
                (sw_spot){sw_entry_device(entry), sw_entry_at(entry, range.start), entry->dtype};
            head->pieces[head->piece_count++] =
                (sw_bundle_piece){.in_run = {start + range.start, start + range.end},
                                  .dtype = entry->dtype,
                                  .elsewhere = stays ? sw_entry_at(entry, range.start) : NULL};
        }
        start += entry->whole.size_bytes;
        if (!entry->item->model) continue;
        head->sharded_bytes = start;
        head->digest = digest_with(digest_with(head->digest, entry->part, start), entry->whole.name,
                                   entry->whole.dim_count);
    }
}

static sw_status add_records(sw_bundle_plan *self, json_t *records)
{
    for (size_t i = 0; i < self->state->item_count; i++) {
        const sw_item *item = &self->state->items[i];
        if (item->optimizer) SW_TRY(sw_optimizer_record_add(records, item->part, item->optimizer));
    }
    sw_buffer text = {0};
    sw_status status = sw_json_dump(records, JSON_COMPACT, &text);
    if (status == SW_OK) self->head->digest = digest_with(self->head->digest, text.data, 0);
    sw_buffer_free(&text);
    return status;
}

static sw_status describe(sw_bundle_plan *self, const json_t *root)
{
    int64_t start = 0;
    for (size_t i = 0; i < self->entries->count; i++) {
        const sw_entry *entry = &self->entries->list[i];
        const json_t *tensors = json_object_get(self->entries->parts, entry->part);
        SW_TRY(sw_manifest_set(json_object_get(tensors, entry->whole.name), SW_RUN_START_KEY,
                               json_integer(start)));
        start += entry->whole.size_bytes;
    }
    const char *name;
    json_t *contents;
    json_object_foreach (self->state->files, name, contents)
        SW_TRY(sw_manifest_set(json_object_get(root, "files"), name,
                               json_integer((json_int_t)json_string_length(contents))));
    SW_TRY(sw_json_dump(root, JSON_COMPACT, &self->description));
    SW_TRY(sw_buffer_append(&self->description, "", 1));
    json_object_foreach (self->state->files, name, contents)
        SW_TRY(sw_buffer_append(&self->description, json_string_value(contents),
                                json_string_length(contents)));
    return SW_OK;
}

static int64_t stored_bytes(const sw_bundle_piece *piece)
{
    return piece->elsewhere ? 0 : sw_tensor_bytes(piece->dtype, sw_range_size(piece->in_run));
}

static void place_pieces(sw_bundle *head)
{
    head->size_bytes = (int64_t)sw_bundle_head_bytes(head) + head->description_bytes;
    for (sw_bundle_piece *piece = head->pieces; piece < head->pieces + head->piece_count; piece++) {
        piece->offset_bytes = sw_round_up(head->size_bytes, PIECE_ALIGN_BYTES);
        head->size_bytes = piece->offset_bytes + stored_bytes(piece);
    }
}

sw_status sw_bundle_plan_make(sw_bundle_plan *plan, const sw_state *state,
                              const sw_entries *entries, int64_t step, unsigned flags)
{
    plan->state = state;
    plan->entries = entries;
    plan->head = sw_calloc(1, sizeof(sw_bundle) + entries->count * sizeof(sw_bundle_piece));
    plan->sources = sw_calloc(entries->count, sizeof *plan->sources);
    if (!plan->head || !plan->sources) return SW_ERR_MEMORY;
    plan->head->step = step;
    plan->head->origin = sw_comm_rank(state->comm);
    list_pieces(plan, flags);

    json_t *root = json_pack("{sO s{} s{}}", "tensors", entries->parts, "optimizers", "files");
    if (!root) return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    sw_status status = add_records(plan, json_object_get(root, "optimizers"));
    if (status == SW_OK && (flags & SW_BUNDLE_DESCRIBES)) status = describe(plan, root);
    json_decref(root);
    plan->head->description_bytes = (int64_t)plan->description.size;
    place_pieces(plan->head);
    return status;
}

sw_status sw_bundle_pack(const sw_bundle_plan *plan, char *memory)
{
    const sw_bundle *head = plan->head;
    memcpy(memory, head, sw_bundle_head_bytes(head));
    if (plan->description.size > 0)
        memcpy(memory + sw_bundle_head_bytes(head), plan->description.data, plan->description.size);
    sw_moves moves = {.pool = sw_comm_hardware(plan->state->comm)->pool};
    sw_status status = SW_OK;
    for (int64_t i = 0; status == SW_OK && i < head->piece_count; i++) {
        const sw_bundle_piece *piece = &head->pieces[i];
        status =
            sw_moves_add(&moves, (sw_move){.from = plan->sources[i],
                                           .to = {NULL, memory + piece->offset_bytes, piece->dtype},
                                           .size_bytes = stored_bytes(piece)});
    }
    return sw_moves_finish(&moves, status);
}

void sw_bundle_plan_free(sw_bundle_plan *plan)
{
    sw_free(plan->head);
    sw_free(plan->sources);
    sw_buffer_free(&plan->description);
}
