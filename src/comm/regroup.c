/* A communicator's passage from one world to the next. See the notes in membership.h. */
#include <shardwright/recovery.h>
#include <stdio.h>
#include <string.h>

#include "comm/state.h"

bool sw_comm_lost_rank(sw_comm *comm)
{
    if (!comm) return false;
    sw_comm_lock(comm);
    bool is_loss = comm->is_loss;
    sw_comm_unlock(comm);
    return is_loss;
}

bool sw_comm_has_newcomer(sw_comm *comm)
{
    sw_membership *membership = comm ? comm->membership : NULL;
    if (!membership || !membership->ops->has_newcomer || comm->is_retired) return false;
    sw_comm_lock(comm);
    bool has_newcomer = membership->ops->has_newcomer(membership);
    sw_comm_unlock(comm);
    return has_newcomer;
}

int sw_comm_generation(const sw_comm *comm)
{
    return comm->generation;
}

bool sw_comm_is_newcomer(const sw_comm *comm)
{
    return comm->membership && comm->membership->is_newcomer;
}

bool sw_comm_is_outvoted(const sw_comm *comm)
{
    return comm->membership && comm->membership->is_outvoted;
}

const char *sw_comm_last_loss(const sw_comm *comm)
{
    return ((const sw_handle *)comm)->last_loss;
}

/* Leaves a communicator that has failed for good, and by no loss, so that no caller tries again. */
static sw_status give_up(sw_comm *comm, sw_status status)
{
    sw_service_stop(comm);
    if (comm->peers) sw_comm_abort(comm, status);
    comm->failure = status;
    comm->is_loss = false;
    comm->is_retired = comm->failed_here = true;
    snprintf(comm->failure_message, sizeof comm->failure_message, "%s", sw_last_error());
    return status;
}

/* `*is_cut_short` says that the new world has failed by a loss alone. */
static sw_status move_to(sw_handle *self, sw_transport *transport, bool *is_cut_short)
{
    sw_comm *comm = &self->comm;
    sw_membership *membership = comm->membership;
    sw_peers_free(comm, true);
    sw_comm_free(comm, comm->has_left);
    memset(comm, 0, sizeof *comm);
    sw_status own = sw_hardware_share(&self->hardware, &self->config, transport->local_size);
    sw_status status =
        sw_comm_open(comm, transport, membership, self->hardware.device, &self->config, own);
    *is_cut_short = status != SW_OK && own == SW_OK && sw_comm_lost_rank(comm);
    return status;
}

static sw_status regroup_once(sw_handle *self, const char *call, bool *is_cut_short)
{
    sw_comm *comm = &self->comm;
    *is_cut_short = false;
    sw_status status = sw_comm_retire(comm, call);
    if (status != SW_OK && !comm->is_loss) return status;
    if (comm->is_loss && !self->last_loss[0])
        memcpy(self->last_loss, comm->failure_message, sizeof self->last_loss);

    sw_peers_unmap_all(comm);
    sw_transport *transport = NULL;
    status =
        comm->membership->ops->form(comm->membership, &self->config, comm->has_left, &transport);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", call);
    if (transport) return move_to(self, transport, is_cut_short);
    comm->is_finished = true;
    return SW_FAIL(SW_ERR_STATE, "%s: the job has finished", call);
}

sw_status sw_handle_regroup(sw_handle *self, const char *call)
{
    sw_status status;
    bool is_cut_short;
    self->last_loss[0] = 0;
    do status = regroup_once(self, call, &is_cut_short);
    while (is_cut_short);
    return status == SW_OK ? SW_OK : give_up(&self->comm, status);
}

static bool is_in_use(sw_comm *comm)
{
    bool is_used = false;
    sw_comm_lock(comm);
    for (const sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        is_used |= !endpoint->released;
    sw_comm_unlock(comm);
    return is_used;
}

sw_status sw_comm_regroup(sw_comm *comm, bool *is_finished)
{
    if (is_finished) *is_finished = false;
    if (!comm || !is_finished) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    if (!comm->membership)
        return SW_FAIL(SW_ERR_STATE, "%s: the communicator was made without survives_losses",
                       __func__);
    *is_finished = comm->is_finished;
    if (comm->is_finished) return SW_OK;
    if (comm->is_retired) return sw_comm_status(comm, __func__);
    if (is_in_use(comm))
        return give_up(
            comm, SW_FAIL(SW_ERR_STATE, "%s: destroy the optimizers and models first", __func__));

    /* The caller may have yet to show the message of the loss. */
    char earlier[SW_ERROR_CAPACITY];
    snprintf(earlier, sizeof earlier, "%s", sw_last_error());
    sw_status status = sw_handle_regroup((sw_handle *)comm, __func__);
    *is_finished = comm->is_finished;
    if (status != SW_OK && !*is_finished) return status;
    sw_error_format("%s", earlier);
    return SW_OK;
}

sw_status sw_comm_finish(sw_comm *comm)
{
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", __func__);
    if (comm->is_finished) return SW_OK;
    SW_TRY(sw_comm_catch_up(comm, __func__));
    SW_TRY(sw_rendezvous(comm, (sw_call){__func__, 0}));
    if (!comm->membership) return SW_OK;
    sw_comm_lock(comm);
    sw_status status = comm->membership->ops->finish(comm->membership);
    comm->is_finished = status == SW_OK;
    if (status != SW_OK) {
        sw_comm_fail_locally(comm, status);
        status = sw_comm_status(comm, __func__);
    }
    sw_comm_unlock(comm);
    return status;
}
