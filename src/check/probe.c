#include "check/probe.h"

#include "base/memory.h"
#include "check/pattern.h"

static const sw_call call = {"check", 0};

sw_status sw_probe_open(sw_probe *probe, sw_comm *comm, size_t size_bytes)
{
    const sw_device *device = sw_comm_device(comm);
    *probe = (sw_probe){comm, size_bytes, .landing = device->alloc(device, size_bytes),
                        .host = sw_calloc(size_bytes, 1)};
    SW_TRY(sw_comm_agree(comm, probe->landing && probe->host ? SW_OK : SW_ERR_MEMORY));
    SW_TRY(sw_window_open(comm, call, size_bytes, 1, &probe->window));
    sw_pattern_fill(probe->host, sw_comm_rank(comm), 0, (int64_t)(size_bytes / sizeof(float)));
    device->upload(device, probe->window.memory, probe->host, size_bytes);
    device->upload(device, probe->landing, probe->host, size_bytes); /* so that it has its pages */
    SW_TRY(sw_comm_catch_up(comm, call.name));
    return sw_comm_barrier(comm);
}

void sw_probe_close(sw_probe *probe)
{
    sw_comm_barrier(probe->comm); /* until then another rank may be reading */
    sw_comm_lock(probe->comm);
    sw_window_close(probe->comm, &probe->window);
    if (probe->landing) sw_comm_free_buffer(probe->comm, probe->landing, probe->size_bytes);
    sw_comm_unlock(probe->comm);
    sw_free(probe->host);
}

sw_status sw_probe_read(sw_probe *probe, int rank, size_t size_bytes)
{
    sw_comm_lock(probe->comm);
    sw_window_read(probe->comm, &probe->window, rank, 0, size_bytes, probe->landing,
                   &probe->pending);
    sw_status status = sw_window_await(probe->comm, call.name, &probe->pending);
    sw_comm_unlock(probe->comm);
    return status == SW_OK ? sw_comm_catch_up(probe->comm, call.name) : status;
}
