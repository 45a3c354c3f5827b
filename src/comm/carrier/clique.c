#include <string.h>

#include "base/memory.h"
#include "comm/state.h"

bool sw_group_has_clique(const sw_comm *comm, sw_group group)
{
    return comm->nccl && group.count > 1 && comm->reached_size % (group.stride * group.count) != 0;
}

bool sw_cliques_are_free(const sw_comm *comm)
{
    return !comm->nccl || sw_nccl_link_is_free(comm->nccl);
}

static bool are_free(void *comm)
{
    return sw_cliques_are_free(comm);
}

sw_status sw_cliques_await(sw_comm *comm, const char *call)
{
    return sw_comm_wait(comm, &(sw_wait){call, are_free, NULL, comm});
}

sw_status sw_cliques_confirm(sw_comm *comm, const char *call)
{
    if (!comm->nccl) return SW_OK;
    SW_TRY(sw_cliques_await(comm, call));
    sw_nccl_link_ask(comm->nccl);
    return sw_cliques_await(comm, call);
}

/* As a ring would move them. */
static void count_bytes(sw_comm *comm, const sw_clique *clique, sw_collective collective)
{
    const sw_member_buffer *out = collective == SW_ALL_GATHER ? clique->received : clique->sent;
    const sw_member_buffer *in = collective == SW_REDUCE_SCATTER ? clique->sent : clique->received;
    for (int member = 0; member < clique->group.count; member++) {
        if (member == clique->member) continue;
        comm->stats.bytes_sent += (int64_t)out[member].size_bytes;
        comm->stats.bytes_received += (int64_t)in[member].size_bytes;
    }
    comm->stats.transfers_sent++;
}

void sw_clique_start(sw_comm *comm, sw_clique *clique, sw_collective collective)
{
    count_bytes(comm, clique, collective);
    sw_nccl_link_run(comm->nccl, clique, collective);
}

static sw_clique *find(const sw_comm *comm, sw_group group)
{
    sw_clique *clique = sw_nccl_link_cliques(comm->nccl);
    while (clique && !(clique->group.stride == group.stride && clique->group.count == group.count))
        clique = clique->next;
    return clique;
}

static sw_status create(sw_comm *comm, sw_group group, sw_nccl_id *id, sw_clique **out)
{
    sw_clique *self = *out =
        sw_calloc(1, sizeof *self + 2 * (size_t)group.count * sizeof(sw_member_buffer));
    if (!self) return SW_ERR_MEMORY;
    sw_member_buffer *pieces = (sw_member_buffer *)(self + 1);
    *self = (sw_clique){group, sw_group_member(group, comm->rank), pieces,
                        .received = pieces + group.count};
    return self->member == 0 ? sw_nccl_link_make_id(comm->nccl, id) : SW_OK;
}

sw_status sw_clique_open(sw_comm *comm, sw_call call, sw_group group, sw_clique **out)
{
    *out = NULL;
    if (!sw_group_has_clique(comm, group) || (*out = find(comm, group))) return SW_OK;
    sw_nccl_id id = {""};
    sw_clique *self;
    sw_status status = sw_agree(comm, call, create(comm, group, &id, &self));
    if (status == SW_OK) status = sw_exchange(comm, call, (sw_bytes){&id, sizeof id}, false);
    if (status != SW_OK) {
        sw_free(self);
        return status;
    }
    memcpy(&id, sw_exchanged(comm, group.first).data, sizeof id);
    sw_comm_lock(comm);
    sw_nccl_link_join(comm->nccl, self, &id);
    status = sw_cliques_await(comm, call.name);
    sw_comm_unlock(comm);
    if (status == SW_OK) status = sw_try_clique(comm, call, self);
    if (status == SW_OK) *out = self;
    /* It stays in the list, where a later model would take it for tried. */
    return status == SW_OK ? SW_OK : sw_comm_abort(comm, status);
}
