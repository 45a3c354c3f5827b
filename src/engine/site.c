#include "engine/site.h"

#include <xxhash.h>

/* A shard group is a run of ranks, so it stays on one host only if each host has such a run. */
static sw_status check_hosts(const sw_comm *comm, const sw_model_config *config)
{
    int rank = sw_comm_rank(comm), local_size = sw_comm_local_size(comm);
    if (config->strategy != SW_HSDP || config->replicate_count != 0 || config->shard_count != 0)
        return SW_OK;
    if (local_size * sw_comm_host_count(comm) == sw_comm_size(comm) &&
        sw_comm_local_rank(comm) == rank % local_size)
        return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT,
                   "hsdp shards within a host, so each host needs equally many consecutive ranks; "
                   "place them so (mpirun --map-by ppr:N:node, srun -m block), or give a mesh");
}

sw_status sw_site_init(sw_site *self, const sw_layout *layout, const sw_model_config *config,
                       bool is_frozen)
{
    sw_comm *comm = self->comm;
    sw_hosts hosts = sw_hosts_of(comm);
    self->device = sw_comm_device(comm);
    self->rank = sw_comm_rank(comm);
    self->dtype = config->compute_dtype;
    self->offloads_shards = config->offloads_shards && !self->device->is_host;
    SW_TRY(sw_layout_copy(layout, &self->layout));
    self->layout->is_in_model = true;
    for (int param = 0; param < layout->param_count; param++) {
        self->layout->params[param].frozen |= is_frozen;
        self->layout->is_masterless[param] &= self->dtype != SW_F32;
        self->is_trainable |= !self->layout->params[param].frozen;
    }
    SW_TRY(sw_topology_choose(config, hosts, &self->topology));
    SW_TRY(check_hosts(comm, config));

    sw_mesh *mesh = &self->topology.mesh;
    mesh->replica_index = self->rank / mesh->shard_count;
    mesh->shard_index = self->rank % mesh->shard_count;
    self->shard_group = sw_group_around(self->rank, mesh->shard_count);
    self->replica_group = sw_group_across(self->rank, mesh->shard_count, hosts.rank_count);
    self->team = sw_group_around(self->rank, self->topology.team_size);
    return sw_placement_init(&self->place, self->layout, &self->topology, self->dtype);
}

void sw_site_free(sw_site *self)
{
    sw_placement_free(&self->place);
    sw_layout_destroy(self->layout);
}

void sw_site_announce(const sw_site *self, sw_group to, sw_note note, sw_bytes flags)
{
    if (to.count > 1) {
        sw_endpoint_send_after(self->comm, self->endpoint, note.mark, to.first, to.count,
                               (sw_bytes){&note, sizeof note}, flags);
        return;
    }
    sw_status status = self->deliver(self->endpoint, self->rank, &note, flags.data);
    if (status != SW_OK) sw_comm_fail_locally(self->comm, status);
}

void sw_site_send(const sw_site *self, int to, sw_note note)
{
    sw_endpoint_send(self->comm, self->endpoint, to, (sw_bytes){&note, sizeof note}, (sw_bytes){0});
}

sw_vote_kind sw_site_vote_kind(const sw_site *self, sw_group group)
{
    bool votes = sw_run_votes(&self->topology, group.count, sw_comm_injects_delays(self->comm));
    return votes ? SW_VOTE_BREAKABLE : SW_VOTE_NEVER;
}

/* GPUs that reach each other pull what they need, so that an owner never has to do anything. */
sw_vote_kind sw_site_shard_vote_kind(const sw_site *self)
{
    bool pulls = sw_comm_reached_size(self->comm) % self->shard_group.count == 0;
    return pulls ? SW_VOTE_NEVER : sw_site_vote_kind(self, self->shard_group);
}

uint64_t sw_note_digest(sw_note note, sw_bytes flags)
{
    note.mark = 0;
    return XXH3_64bits_withSeed(&note, sizeof note, XXH3_64bits(flags.data, flags.size)) | 1;
}

sw_rooms sw_site_rooms(const sw_site *self, bool trainable_only, bool has_arena, bool is_padded)
{
    const sw_placement *place = &self->place;
    sw_rooms rooms = {trainable_only ? &place->trainable : &place->all, 0, 0};
    for (const sw_unit_place *unit = place->units;
         is_padded && unit < place->units + self->layout->unit_count; unit++)
        rooms.padding_elems =
            sw_max(rooms.padding_elems, unit->shard_elems * place->shard_count - unit->elem_count);
    int64_t least = sw_comm_injects_delays(self->comm) ? 0 : SW_LEAST_WORKING_ELEMS;
    if (has_arena)
        rooms.arena_elems = sw_working_elems(place, trainable_only, SW_WORKING_UNITS, least) +
                            (SW_WORKING_UNITS + 1) * rooms.padding_elems;
    return rooms;
}
