#include "comm/handle.h"

#include <shardwright/recovery.h>

#include "base/config.h"
#include "base/memory.h"
#include "comm/state.h"

static void free_handle(sw_handle *self)
{
    sw_hardware_close(&self->hardware);
    sw_free(self);
}

static sw_status read_config(sw_comm_config *ours, const sw_comm_config *theirs)
{
    *ours = (sw_comm_config)SW_COMM_CONFIG_INIT;
    SW_TRY(sw_config_read(ours, theirs, "sw_comm_config"));
    if (ours->timeout_s > 0) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "the timeout must be above 0, not %g", ours->timeout_s);
}

static sw_status prepare(sw_handle *self, const sw_transport *transport,
                         const sw_membership *membership, const sw_comm_config *config)
{
    self->hardware = sw_hardware_bare();
    SW_TRY(read_config(&self->config, config));
    if (self->config.survives_losses && !membership)
        return SW_FAIL(
            SW_ERR_UNSUPPORTED,
            "these ranks weren't started so that they can survive a loss; start them "
            "with `shardwright run --survive-losses`, or sw_launch() with survives_losses");
    return sw_hardware_open(&self->hardware, &self->config,
                            membership ? membership->seat : transport->local_rank,
                            transport->local_size);
}

static sw_status start(sw_transport *transport, sw_membership *membership,
                       const sw_comm_config *config, sw_comm **out)
{
    sw_handle *self = sw_calloc(1, sizeof *self);
    if (!self) {
        transport->ops->destroy(transport, false);
        return SW_ERR_MEMORY;
    }
    sw_comm *comm = &self->comm;
    sw_status own = prepare(self, transport, membership, config);
    sw_status status =
        sw_comm_open(comm, transport, membership, self->hardware.device, &self->config, own);
    if (status != SW_OK && own == SW_OK && sw_comm_lost_rank(comm))
        status = sw_handle_regroup(self, "sw_comm_create");
    if (status == SW_OK) {
        *out = comm;
        return SW_OK;
    }
    sw_comm_free(comm, false);
    free_handle(self);
    return status;
}

sw_status sw_comm_start(sw_transport *transport, const sw_comm_config *config, sw_comm **out)
{
    return start(transport, NULL, config, out);
}

sw_status sw_comm_start_surviving(sw_membership *membership, const sw_comm_config *config,
                                  sw_comm **out)
{
    /* A bad config is refused once the ranks have met, on all of them. */
    sw_comm_config patience;
    if (read_config(&patience, config) != SW_OK) patience = (sw_comm_config)SW_COMM_CONFIG_INIT;
    sw_transport *transport = NULL;
    sw_status status = membership->ops->form(membership, &patience, false, &transport);
    if (status == SW_OK)
        status = transport ? start(transport, membership, config, out)
                           : SW_FAIL(SW_ERR_STATE, "sw_comm_create: the job has finished");
    if (status != SW_OK) membership->ops->destroy(membership, sw_last_error());
    return status;
}

sw_status sw_comm_destroy(sw_comm *comm)
{
    if (!comm) return SW_OK;
    sw_status status = sw_comm_close(comm, __func__);
    if (comm->membership)
        comm->membership->ops->destroy(comm->membership,
                                       status == SW_OK ? NULL : comm->failure_message);
    free_handle((sw_handle *)comm);
    return status;
}

const sw_hardware *sw_comm_hardware(const sw_comm *comm)
{
    return &((const sw_handle *)comm)->hardware;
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
