#include "engine/placement.h"

#include "base/memory.h"

static void share_out_lists(sw_placement *self)
{
    const sw_layout *layout = self->layout;
    for (int param = 0; param < layout->param_count; param++)
        self->units[layout->params[param].unit].param_count++;
    for (int tie = 0; tie < layout->tie_count; tie++)
        self->units[layout->ties[tie].unit].home_count++;
    int *next = self->lists, flag_count = 0;
    for (int unit = 0; unit < layout->unit_count; unit++) {
        sw_unit_place *place = &self->units[unit];
        self->most_unit_params = (int)sw_max(self->most_unit_params, place->param_count);
        place->first_flag = flag_count;
        flag_count += place->param_count;
        place->params = next;
        place->homes = next + place->param_count;
        next = place->homes + place->home_count;
        place->param_count = place->home_count = 0;
    }
}

static void add_home(sw_unit_place *place, int home)
{
    for (int i = 0; i < place->home_count; i++)
        if (place->homes[i] == home) return;
    place->homes[place->home_count++] = home;
}

static bool has_master(const sw_layout *layout, int param)
{
    return !layout->is_masterless[param];
}

static bool is_trainable(const sw_layout *layout, int param)
{
    return !layout->params[param].frozen;
}

sw_status sw_placement_init(sw_placement *self, const sw_layout *layout,
                            const sw_topology *topology, sw_dtype compute_dtype)
{
    const sw_mesh *mesh = &topology->mesh;
    *self = (sw_placement){
        .layout = layout,
        .shard_count = mesh->shard_count,
        .replicate_count = mesh->replicate_count,
        .team_size = topology->team_size,
        .units = sw_calloc((size_t)layout->unit_count, sizeof *self->units),
        .param_positions = sw_calloc((size_t)layout->param_count, sizeof(int64_t)),
        .lists = sw_calloc((size_t)layout->param_count + (size_t)layout->tie_count, sizeof(int)),
    };
    if (!self->units || !self->param_positions || !self->lists) return SW_ERR_MEMORY;
    share_out_lists(self);

    for (int param = 0; param < layout->param_count; param++) {
        const sw_param_info *info = &layout->params[param];
        sw_unit_place *place = &self->units[info->unit];
        place->params[place->param_count++] = param;
        place->is_trainable |= !info->frozen;
        self->param_positions[param] = place->elem_count;
        place->elem_count += sw_round_up(info->elem_count, SW_BLOCK_ELEMS);
    }
    for (int tie = 0; tie < layout->tie_count; tie++) {
        int unit = layout->ties[tie].unit, home = layout->params[layout->ties[tie].param].unit;
        if (home != unit) add_home(&self->units[unit], home);
    }
    for (int unit = 0; unit < layout->unit_count; unit++) {
        sw_unit_place *place = &self->units[unit];
        place->shard_elems =
            sw_ceil_div(place->elem_count / SW_BLOCK_ELEMS, self->shard_count) * SW_BLOCK_ELEMS;
    }
    SW_TRY(sw_packing_init(&self->all, self, NULL));
    SW_TRY(sw_packing_init(&self->mastered, self, compute_dtype == SW_F32 ? NULL : has_master));
    return sw_packing_init(&self->trainable, self, is_trainable);
}

void sw_placement_free(sw_placement *self)
{
    sw_packing_free(&self->all);
    sw_packing_free(&self->mastered);
    sw_packing_free(&self->trainable);
    sw_free(self->units);
    sw_free(self->param_positions);
    sw_free(self->lists);
}

sw_range sw_param_range(const sw_placement *self, int param)
{
    int64_t start = self->param_positions[param];
    return (sw_range){start, start + self->layout->params[param].elem_count};
}

sw_range sw_shard_range(const sw_placement *self, int unit, int shard)
{
    int64_t size = self->units[unit].shard_elems;
    return (sw_range){size * shard, size * (shard + 1)};
}

/* `count` slices of a rank's shard, from number `first` on. */
static sw_range slices(const sw_placement *self, int unit, int rank, int64_t first, int64_t count)
{
    sw_range shard = sw_shard_range(self, unit, rank % self->shard_count);
    int64_t blocks = sw_range_size(shard) / SW_BLOCK_ELEMS;
    return (sw_range){shard.start + blocks * first / self->replicate_count * SW_BLOCK_ELEMS,
                      shard.start +
                          blocks * (first + count) / self->replicate_count * SW_BLOCK_ELEMS};
}

sw_range sw_slice_range(const sw_placement *self, int unit, int rank)
{
    return slices(self, unit, rank, rank / self->shard_count, 1);
}

static int64_t team_count(const sw_placement *self)
{
    return self->shard_count * self->replicate_count / self->team_size;
}

static int64_t first_slice_of_part(const sw_placement *self, int rank)
{
    return rank % self->team_size / self->shard_count * team_count(self);
}

sw_range sw_team_part_range(const sw_placement *self, int unit, int rank)
{
    if (self->team_size < self->shard_count) return (sw_range){0, self->units[unit].elem_count};
    return slices(self, unit, rank, first_slice_of_part(self, rank), team_count(self));
}

sw_range sw_summed_range(const sw_placement *self, int unit, int rank)
{
    if (self->team_size < self->shard_count) return sw_slice_range(self, unit, rank);
    return slices(self, unit, rank, first_slice_of_part(self, rank) + rank / self->team_size, 1);
}

sw_range sw_next_used_range(const sw_placement *self, int unit, const bool *is_used,
                            sw_range within, int *cursor)
{
    const sw_unit_place *place = &self->units[unit];
    sw_range found = {0, 0};
    for (; *cursor < place->param_count; ++*cursor) {
        sw_range tensor = sw_param_range(self, place->params[*cursor]);
        tensor.end = sw_round_up(tensor.end, SW_BLOCK_ELEMS);
        sw_range part = sw_range_meet(tensor, within);
        if (sw_range_size(part) == 0) continue;
        if (is_used[*cursor])
            found = (sw_range){sw_range_size(found) > 0 ? found.start : part.start, part.end};
        else if (sw_range_size(found) > 0)
            break;
    }
    return found;
}

sw_range sw_param_in_shard(const sw_placement *self, int param, int shard)
{
    return sw_range_meet(sw_param_range(self, param),
                         sw_shard_range(self, self->layout->params[param].unit, shard));
}

int64_t sw_largest_trainable_shard(const sw_placement *self)
{
    int64_t largest = 0;
    for (int unit = 0; unit < self->layout->unit_count; unit++)
        largest = sw_max(largest, self->trainable.units[unit].shard_elems);
    return largest;
}

int64_t sw_working_elems(const sw_placement *self, bool trainable_only, int unit_count,
                         int64_t least)
{
    const sw_packing *packing = trainable_only ? &self->trainable : &self->all;
    int64_t largest[SW_WORKING_UNITS] = {0}, total = 0, sum = 0;
    for (int unit = 0; unit < self->layout->unit_count; unit++) {
        int64_t size = packing->units[unit].elem_count;
        total += size;
        for (int i = 0; i < SW_WORKING_UNITS; i++) {
            int64_t smaller = sw_min(size, largest[i]);
            largest[i] = sw_max(size, largest[i]);
            size = smaller;
        }
    }
    for (int i = 0; i < unit_count; i++) sum += largest[i];
    /* The root is in use throughout, so a small one would take the place of a large unit. */
    int64_t root = packing->units[SW_ROOT_UNIT].elem_count;
    if (root < largest[unit_count - 1]) sum += root;
    return sw_min(total, sw_max(sum, least));
}
