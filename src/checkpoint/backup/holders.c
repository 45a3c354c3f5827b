#include "checkpoint/backup/holders.h"

#include "base/memory.h"
#include "checkpoint/backup/fetches.h"
#include "checkpoint/transfer.h"

sw_status sw_holders_check(const sw_checkpoint *checkpoint, const sw_comm *comm)
{
    const sw_holders *self = checkpoint->holders;
    if (self->comm != comm)
        return SW_FAIL(SW_ERR_ARGUMENT, "the backup was opened on another communicator");
    if (self->change_count != self->backup->change_count)
        return SW_FAIL(SW_ERR_STATE, "the backup has changed since it was opened; open it again");
    return SW_OK;
}

void sw_cover_start(sw_cover *cover, int tensor, sw_range bytes)
{
    const sw_holders *holders = cover->checkpoint->holders;
    const sw_tensor_info *info = sw_checkpoint_tensor(cover->checkpoint, tensor);
    const json_t *tensors = json_object_get(cover->checkpoint->manifest.parts, info->part);
    int64_t start =
        json_integer_value(json_object_get(json_object_get(tensors, info->name), SW_RUN_START_KEY));
    size_t low = 0, high = holders->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (holders->list[middle].in_run.start < start)
            low = middle + 1;
        else
            high = middle;
    }
    cover->tensor_start = start;
    cover->left = (sw_range){start + bytes.start, start + bytes.end};
    cover->first = low;
}

static bool is_better(const sw_cover *self, const sw_held *piece, const sw_held *best)
{
    if (!best || piece->holder == self->taker) return true;
    if (best->holder == self->taker) return false;
    int64_t lead = self->given_bytes[piece->holder] - self->given_bytes[best->holder];
    /* Each taker starts with its neighbour, so that no holder is asked by all at once. */
    return lead < 0 || (lead == 0 && best->holder < self->taker && piece->holder > self->taker);
}

bool sw_cover_next(sw_cover *cover, sw_held *part)
{
    const sw_holders *holders = cover->checkpoint->holders;
    sw_range due = cover->left;
    if (sw_range_size(due) == 0) return false;
    while (holders->list[cover->first].in_run.end <= due.start) cover->first++;
    const sw_held *best = NULL;
    for (size_t i = cover->first; i < holders->count && holders->list[i].in_run.start < due.end;
         i++) {
        const sw_held *piece = &holders->list[i];
        if (piece->in_run.start <= due.start) {
            if (piece->in_run.end > due.start && is_better(cover, piece, best)) best = piece;
        } else if (piece->holder == cover->taker) {
            due.end = piece->in_run.start;
        } else if (!best || piece->in_run.start >= best->in_run.end) {
            break;
        }
    }
    if (!best) return false; /* sw_backup_open() has ruled that out */
    due.end = sw_min(due.end, best->in_run.end);
    cover->left.start = due.end;
    cover->given_bytes[best->holder] += sw_range_size(due);
    *part = (sw_held){{due.start - cover->tensor_start, due.end - cover->tensor_start},
                      best->holder,
                      best->dtype,
                      best->at + sw_tensor_bytes(best->dtype, due.start - best->in_run.start)};
    return true;
}

static sw_status list_fetches(sw_cover *cover, const sw_entry *entry, sw_fetches *fetches)
{
    sw_cover_start(cover, sw_checkpoint_find(cover->checkpoint, entry->part, entry->whole.name),
                   entry->held);
    for (sw_held part; sw_cover_next(cover, &part);) {
        sw_move move = {
            .from = {NULL, part.at, part.dtype},
            .to = {sw_entry_device(entry), sw_entry_at(entry, part.in_run.start), entry->dtype},
            .size_bytes = sw_tensor_bytes(part.dtype, sw_range_size(part.in_run)),
            .may_round = entry->item->kind == SW_ITEM_OPTIMIZER};
        SW_TRY(sw_fetches_add(fetches, (sw_fetch){part.holder, move}));
    }
    return SW_OK;
}

sw_status sw_holders_fill(const sw_checkpoint *checkpoint, const sw_entries *entries, sw_call call)
{
    sw_comm *comm = checkpoint->holders->comm;
    sw_fetches fetches = {0};
    sw_cover cover = {checkpoint, sw_comm_rank(comm),
                      .given_bytes = sw_calloc((size_t)sw_comm_size(comm), sizeof(int64_t))};
    sw_status status = cover.given_bytes ? SW_OK : SW_ERR_MEMORY;
    for (size_t i = 0; status == SW_OK && i < entries->count; i++)
        if (entries->list[i].is_loaded) status = list_fetches(&cover, &entries->list[i], &fetches);
    sw_free(cover.given_bytes);
    return sw_fetches_finish(&fetches, comm, call, status);
}
