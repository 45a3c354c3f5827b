#include <string.h>

#include "base/memory.h"
#include "engine/model.h"

int64_t sw_staging_arena_elems(const sw_mesh *mesh, int64_t working_elems)
{
    /* zero1 has a whole gradient on each rank: here, unless it accumulates in one. */
    return mesh->strategy == SW_ZERO1 && mesh->reduce == SW_REDUCE_EXACT ? 0 : working_elems;
}

sw_status sw_staging_init(sw_model *model)
{
    sw_staging *staging = &model->staging;
    int unit_count = model->layout->unit_count;
    int64_t room = sw_staging_arena_elems(&model->mesh, sw_model_working_elems(model, true));
    SW_TRY(sw_arena_init(&staging->arena, room, 2 * unit_count));
    staging->parcels = sw_calloc(3 * (size_t)unit_count, sizeof *staging->parcels);
    return staging->parcels ? SW_OK : SW_ERR_MEMORY;
}

void sw_staging_close(sw_model *model)
{
    sw_window_close(model->comm, &model->staging.window);
    sw_arena_free(&model->staging.arena);
    sw_free(model->staging.parcels);
}

static int parcel_index(const sw_staging *staging, int64_t number)
{
    int index = 0;
    while (index < staging->parcel_count && staging->parcels[index].number != number) index++;
    return index;
}

typedef struct awaited {
    sw_model *model;
    sw_parcel parcel;
} awaited;

static bool has_gone(void *context)
{
    const awaited *self = context;
    const sw_staging *staging = &self->model->staging;
    return parcel_index(staging, self->parcel.number) == staging->parcel_count;
}

static bool is_held_up_by(void *context, int rank)
{
    const awaited *self = context;
    return sw_reduction_is_held_up_by(self->model, self->parcel.unit, self->parcel.microbatch,
                                      rank);
}

/* The oldest parcel that is in the arena or in the unit's own place, or NULL. */
static const sw_parcel *oldest_in_the_way(const sw_staging *staging, int unit)
{
    for (int i = 0; i < staging->parcel_count; i++)
        if (staging->parcels[i].offset < staging->arena.size || staging->parcels[i].unit == unit)
            return &staging->parcels[i];
    return NULL;
}

sw_status sw_staging_take(sw_model *model, int unit, const char *call, int64_t *offset,
                          float **room)
{
    sw_staging *staging = &model->staging;
    int64_t count = model->place.units[unit].elem_count;
    while ((*offset = sw_arena_claim(&staging->arena, count)) < 0) {
        const sw_parcel *parcel = oldest_in_the_way(staging, unit);
        if (!parcel) {
            *offset = staging->arena.size + sw_buffer_offset(&model->place, unit, 0, true);
            SW_TRY(sw_window_claim(&staging->window, (size_t)*offset * sizeof(float),
                                   (size_t)count * sizeof(float)));
            break;
        }
        SW_TRY(sw_comm_wait(model->comm,
                            &(sw_wait){call, has_gone, is_held_up_by, &(awaited){model, *parcel}}));
    }
    model->device->wait(model->device, SW_COMPUTE, staging->vacated);
    *room = (float *)sw_window_at(model->comm, &staging->window, model->rank,
                                  (size_t)*offset * sizeof(float));
    return SW_OK;
}

int64_t sw_staging_hand_over(sw_model *model, int unit, int64_t microbatch, int64_t offset)
{
    sw_staging *staging = &model->staging;
    staging->parcels[staging->parcel_count++] =
        (sw_parcel){staging->sent_count, microbatch, offset, unit, model->team.count};
    return staging->sent_count++;
}

void sw_staging_receive(sw_model *model, int64_t number)
{
    sw_staging *staging = &model->staging;
    int index = parcel_index(staging, number);
    sw_parcel *parcel = &staging->parcels[index];
    if (--parcel->missing_receipts > 0) return;
    if (parcel->offset < staging->arena.size) sw_arena_return(&staging->arena, parcel->offset);
    memmove(parcel, parcel + 1, (size_t)(--staging->parcel_count - index) * sizeof *parcel);
}
