#include "comm/handle.h"

#include "base/config.h"
#include "base/memory.h"
#include "comm/state.h"

typedef struct handle {
    sw_comm comm; /* first, so that each can be cast to the other */
    sw_hardware hardware;
} handle;

static void free_handle(handle *self)
{
    sw_hardware_close(&self->hardware);
    sw_free(self);
}

static sw_status read_config(sw_comm_config *ours, const sw_comm_config *theirs)
{
    SW_TRY(sw_config_read(ours, theirs, "sw_comm_config"));
    if (ours->timeout_s > 0) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "the timeout must be above 0, not %g", ours->timeout_s);
}

sw_status sw_comm_start(sw_transport *transport, const sw_comm_config *config, sw_comm **out)
{
    handle *self = sw_calloc(1, sizeof *self);
    if (!self) {
        transport->ops->destroy(transport, false);
        return SW_ERR_MEMORY;
    }
    self->hardware = sw_hardware_bare();
    sw_comm_config ours = SW_COMM_CONFIG_INIT;
    sw_status status = read_config(&ours, config);
    if (status == SW_OK)
        status =
            sw_hardware_open(&self->hardware, &ours, transport->local_rank, transport->local_size);
    status = sw_comm_open(&self->comm, transport, self->hardware.device, &ours, status);
    if (status == SW_OK)
        *out = &self->comm;
    else
        free_handle(self);
    return status;
}

sw_status sw_comm_destroy(sw_comm *comm)
{
    if (!comm) return SW_OK;
    sw_status status = sw_comm_close(comm, __func__);
    free_handle((handle *)comm);
    return status;
}

const sw_hardware *sw_comm_hardware(const sw_comm *comm)
{
    return &((const handle *)comm)->hardware;
}

int sw_comm_thread_count(const sw_comm *comm)
{
    return sw_pool_thread_count(sw_comm_hardware(comm)->pool);
}

sw_device_kind sw_comm_device_kind(const sw_comm *comm)
{
    return sw_comm_hardware(comm)->device->kind;
}

int sw_comm_device_index(const sw_comm *comm)
{
    return sw_comm_hardware(comm)->device->index;
}

void *sw_comm_stream(const sw_comm *comm)
{
    const sw_device *device = sw_comm_hardware(comm)->device;
    return device->native_stream(device, SW_COMPUTE);
}

sw_status sw_comm_set_stream(sw_comm *comm, void *stream)
{
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", __func__);
    const sw_device *device = sw_comm_hardware(comm)->device;
    device->set_compute_stream(device, stream);
    return device->status(device);
}

sw_status sw_comm_upload(sw_comm *comm, void *to, const void *host, size_t size_bytes)
{
    if (!comm || (size_bytes > 0 && (!to || !host)))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    const sw_device *device = sw_comm_hardware(comm)->device;
    device->upload(device, to, host, size_bytes);
    return device->status(device);
}

sw_status sw_comm_download(sw_comm *comm, void *host, const void *from, size_t size_bytes)
{
    if (!comm || (size_bytes > 0 && (!host || !from)))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    const sw_device *device = sw_comm_hardware(comm)->device;
    return device->download(device, host, from, size_bytes);
}
