/* Where the elements lie in a buffer that leaves some tensors out. See placement.h. */
#include "base/memory.h"
#include "engine/placement.h"

int64_t sw_packed_position(const sw_packing *self, int unit, int64_t position)
{
    const sw_unit_place *place = &self->place->units[unit];
    int64_t end = self->units[unit].elem_count;
    if (end == place->elem_count || end == 0) return sw_min(position, end);
    int low = 0, high = place->param_count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        *(self->place->param_positions[place->params[middle]] <= position ? &low : &high) = middle;
    }
    if (high < place->param_count) end = self->param_positions[place->params[high]];
    int param = place->params[low];
    return sw_min(self->param_positions[param] + position - self->place->param_positions[param],
                  end);
}

sw_range sw_packed_range(const sw_packing *self, int unit, sw_range range)
{
    return (sw_range){sw_packed_position(self, unit, range.start),
                      sw_packed_position(self, unit, range.end)};
}

int64_t sw_buffer_offset(const sw_packing *self, int unit, int64_t position, bool is_whole)
{
    int64_t packed = sw_packed_position(self, unit, position);
    if (is_whole) return self->units[unit].whole_offset + packed;
    int64_t shard_elems = self->place->units[unit].shard_elems;
    int64_t shard_start = shard_elems ? position - position % shard_elems : 0;
    return self->units[unit].local_offset + packed - sw_packed_position(self, unit, shard_start);
}

static int64_t fullest(const sw_packing *self, int unit, int count,
                       sw_range (*range_of)(const sw_placement *, int, int))
{
    int64_t most = 0;
    for (int i = 0; i < count; i++)
        most = sw_max(most,
                      sw_range_size(sw_packed_range(self, unit, range_of(self->place, unit, i))));
    return most;
}

sw_status sw_packing_init(sw_packing *self, const sw_placement *place,
                          bool (*holds)(const sw_layout *layout, int param))
{
    const sw_layout *layout = place->layout;
    *self =
        (sw_packing){.place = place,
                     .units = sw_calloc((size_t)layout->unit_count, sizeof *self->units),
                     .param_positions = sw_calloc((size_t)layout->param_count, sizeof(int64_t))};
    if (!self->units || !self->param_positions) return SW_ERR_MEMORY;
    for (int param = 0; param < layout->param_count; param++) {
        const sw_param_info *info = &layout->params[param];
        self->param_positions[param] = self->units[info->unit].elem_count;
        if (!holds || holds(layout, param))
            self->units[info->unit].elem_count += sw_round_up(info->elem_count, SW_BLOCK_ELEMS);
    }
    for (int unit = 0; unit < layout->unit_count; unit++) {
        sw_packed_unit *packed = &self->units[unit];
        packed->shard_elems = fullest(self, unit, place->shard_count, sw_shard_range);
        packed->whole_offset = self->whole_elems;
        packed->local_offset = self->local_elems;
        packed->slice_offset = self->slice_elems;
        self->whole_elems += packed->elem_count;
        self->local_elems += packed->shard_elems;
        self->slice_elems +=
            fullest(self, unit, place->shard_count * place->replicate_count, sw_slice_range);
    }
    return SW_OK;
}

void sw_packing_free(sw_packing *self)
{
    sw_free(self->units);
    sw_free(self->param_positions);
}
