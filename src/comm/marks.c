/* How far the borrowed device has come. See the note on devices in comm.h. */
#include "comm/state.h"

const sw_device *sw_comm_device(const sw_comm *comm)
{
    return comm->device;
}

sw_mark sw_comm_mark(const sw_comm *comm)
{
    return comm->device->mark(comm->device, SW_COMPUTE);
}

bool sw_comm_has_passed(sw_comm *comm, sw_mark mark)
{
    bool has_passed = comm->device->has_passed(comm->device, mark);
    comm->awaits_device |= !has_passed;
    return has_passed;
}

typedef struct awaited {
    sw_comm *comm;
    sw_mark mark;
} awaited;

static bool has_passed(void *context)
{
    const awaited *self = context;
    return sw_comm_has_passed(self->comm, self->mark);
}

sw_status sw_comm_catch_up(sw_comm *comm, const char *call)
{
    if (comm->device->is_host) return SW_OK;
    awaited end = {comm, sw_comm_mark(comm)};
    sw_comm_lock(comm);
    sw_status status = sw_comm_wait(comm, &(sw_wait){call, has_passed, NULL, &end});
    if (status == SW_OK) status = sw_cliques_confirm(comm, call);
    if (status == SW_OK) status = sw_comm_status(comm, call);
    sw_comm_unlock(comm);
    return status;
}
