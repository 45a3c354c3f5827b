/* A communicator's device. */
#include "comm/state.h"

const sw_device *sw_comm_device(const sw_comm *comm)
{
    return comm->device;
}

sw_device_kind sw_comm_device_kind(const sw_comm *comm)
{
    return comm->device->kind;
}

int sw_comm_device_index(const sw_comm *comm)
{
    return comm->device->index;
}

void *sw_comm_stream(const sw_comm *comm)
{
    return comm->device->native_stream(comm->device, SW_COMPUTE);
}

sw_status sw_comm_set_stream(sw_comm *comm, void *stream)
{
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", __func__);
    comm->device->set_compute_stream(comm->device, stream);
    return comm->device->status(comm->device);
}

sw_status sw_comm_upload(sw_comm *comm, void *to, const void *host, size_t size_bytes)
{
    if (!comm || (size_bytes > 0 && (!to || !host)))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    comm->device->upload(comm->device, to, host, size_bytes);
    return comm->device->status(comm->device);
}

sw_status sw_comm_download(sw_comm *comm, void *host, const void *from, size_t size_bytes)
{
    if (!comm || (size_bytes > 0 && (!host || !from)))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    return comm->device->download(comm->device, host, from, size_bytes);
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
    if (status == SW_OK) status = sw_comm_status(comm, call);
    sw_comm_unlock(comm);
    return status;
}
