/* A broadcast of any size. Small ones are a sweep. Large ones stay off the control channel: each
 * rank reads the bytes from a neighbour that has them, and the ranks that have them double with
 * each round. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "comm/state.h"

#define SWEPT_BYTES ((size_t)64 << 10)

static sw_status by_sweeps(sw_comm *comm, sw_call call, char *data, size_t size_bytes, int root)
{
    for (size_t at = 0; at < size_bytes; at += SWEPT_BYTES) {
        size_t length = (size_t)sw_min((int64_t)(size_bytes - at), SWEPT_BYTES);
        sw_bytes mine = {data + at, comm->rank == root ? length : 0};
        SW_TRY(sw_sweep_run(comm, &(sw_sweep){.call = call, .head = mine}));
        memcpy(data + at, comm->sweeps.result.data, length);
    }
    return SW_OK;
}

static sw_status double_up(sw_comm *comm, sw_call call, const sw_window *window, size_t size_bytes,
                           int root)
{
    int place = (comm->rank - root + comm->size) % comm->size;
    for (int holders = 1; holders < comm->size; holders *= 2) {
        SW_TRY(sw_rendezvous(comm, call));
        if (place < holders || place >= 2 * holders) continue;
        int pending = 0;
        sw_comm_lock(comm);
        sw_window_read(comm, window, (comm->rank - holders + comm->size) % comm->size, 0,
                       size_bytes, window->memory, &pending);
        sw_status status = sw_window_await(comm, call.name, &pending);
        sw_comm_unlock(comm);
        SW_TRY(status);
    }
    return sw_rendezvous(comm, call);
}

/* Through a window, since a transfer that fails may outlast the caller's memory. */
static sw_status by_transfers(sw_comm *comm, sw_call call, char *data, size_t size_bytes, int root)
{
    const size_t most_bytes = (size_t)16 << 20;
    sw_window window;
    sw_status status = sw_window_reserve(comm, call, most_bytes, most_bytes, true, &window);
    for (size_t at = 0; status == SW_OK && at < size_bytes; at += most_bytes) {
        size_t length = (size_t)sw_min((int64_t)(size_bytes - at), (int64_t)most_bytes);
        if (comm->rank == root) memcpy(window.memory, data + at, length);
        status = double_up(comm, call, &window, length, root);
        if (status == SW_OK && comm->rank != root) memcpy(data + at, window.memory, length);
    }
    sw_comm_lock(comm);
    sw_window_close(comm, &window);
    sw_comm_unlock(comm);
    return status;
}

sw_status sw_comm_broadcast(sw_comm *comm, void *data, size_t size_bytes, int root)
{
    sw_call call = {__func__, 0};
    char arguments[64];
    snprintf(arguments, sizeof arguments, "%zu bytes from rank %d", size_bytes, root);
    SW_TRY(sw_check_same(comm, call, "the request", arguments));
    if (root < 0 || root >= comm->size)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no rank %d", call.name, root);
    if (comm->size == 1) return SW_OK;
    /* A GPU's windows and transfers are the device's. */
    bool is_bulk = size_bytes > SWEPT_BYTES && comm->device->is_host;
    return (is_bulk ? by_transfers : by_sweeps)(comm, call, data, size_bytes, root);
}
