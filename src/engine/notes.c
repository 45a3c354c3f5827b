#include "engine/model.h"

static sw_status handle(sw_model *model, int from, const sw_note *note, const bool *flags)
{
    switch ((sw_note_kind)note->kind) {
    case SW_NOTE_WRITE_READY:
    case SW_NOTE_WRITE_DONE: sw_writes_receive(model, from, note, flags); return SW_OK;
    case SW_NOTE_RECEIPT: sw_staging_receive(model, note->number); return SW_OK;
    default: return sw_reduction_receive(model, from, note, flags);
    }
}

void sw_note_send(sw_model *model, sw_group to, sw_note note, sw_bytes flags)
{
    note.mark = sw_comm_mark(model->comm);
    if (to.count > 1) {
        sw_endpoint_send_after(model->comm, &model->endpoint, note.mark, to.first, to.count,
                               (sw_bytes){&note, sizeof note}, flags);
        return;
    }
    sw_status status = handle(model, model->rank, &note, flags.data);
    if (status != SW_OK) sw_comm_fail_locally(model->comm, status);
}

void sw_note_send_receipt(sw_model *model, int to, int64_t number)
{
    sw_note note = {.kind = SW_NOTE_RECEIPT, .number = number};
    if (to != model->rank) {
        sw_endpoint_send(model->comm, &model->endpoint, to, (sw_bytes){&note, sizeof note},
                         (sw_bytes){0});
        return;
    }
    /* Another rank's term has been copied by now, but this rank's is added where it lies. */
    model->staging.vacated = model->device->mark(model->device, SW_REDUCE);
    sw_staging_receive(model, number);
}

static sw_status receive(sw_endpoint *self, int from, const void *message, size_t size_bytes)
{
    (void)size_bytes;
    const sw_note *note = message;
    return handle((sw_model *)self, from, note, (const bool *)(note + 1));
}

static sw_status advance(sw_endpoint *self, bool *moved)
{
    return sw_reduction_advance((sw_model *)self, moved);
}

static bool is_idle(sw_endpoint *self)
{
    sw_model *model = (sw_model *)self;
    return !sw_adder_is_reading(&model->reduction.adder) && sw_cache_is_idle(model);
}

static void destroy(sw_endpoint *self)
{
    sw_model_free((sw_model *)self);
}

const sw_endpoint_ops sw_model_endpoint_ops = {receive, advance, is_idle, destroy};
