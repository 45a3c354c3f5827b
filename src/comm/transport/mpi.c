/* Ranks on any hosts, over MPI's point-to-point calls on a communicator of our own. */
#include "comm/transport/transport.h"

#ifndef SW_HAVE_MPI

sw_status sw_transport_mpi_create(const void *mpi_comm, sw_transport **out)
{
    (void)mpi_comm;
    (void)out;
    return SW_FAIL(SW_ERR_UNSUPPORTED,
                   "this build has no MPI; install it (libopenmpi-dev) and build again");
}

#else

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define CONTROL_TAG 1
#define DATA_TAG 2
#define FAREWELL_LIMIT_S 10.0

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "a request is kept in sw_transfer");

/* One control message at a time is on its way in each direction. */
typedef struct control_link {
    MPI_Request send;
    char outgoing[SW_CONTROL_CHUNK_BYTES], incoming[SW_CONTROL_CHUNK_BYTES];
} control_link;

typedef struct mpi_transport {
    sw_transport base;
    sw_doorbell doorbell;
    MPI_Comm world;
    control_link *links;
    MPI_Request *receives;
    int farewell_count; /* an empty control message is a peer's last */
} mpi_transport;

/* MPI can be started only once in a process, so it is ended at exit and not with a communicator.
 * Ending it waits for all ranks, and is left out unless each communicator was closed by all. */
static _Atomic int unclosed_count;

static void finalize_at_exit(void)
{
    int finalized = 1;
    MPI_Finalized(&finalized);
    if (!finalized && unclosed_count == 0) MPI_Finalize();
}

static sw_status check(int code, const char *call)
{
    if (code == MPI_SUCCESS) return SW_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return SW_FAIL(SW_ERR_PEER, "%s failed: %s", call, text);
}

#define MPI_TRY(function, ...) SW_TRY(check(function(__VA_ARGS__), #function))

/* Requests outlive the function that makes them, which the analyzer can't follow. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

static sw_status try_send_control(mpi_transport *self, int peer, const void *data,
                                  size_t size_bytes, bool *sent)
{
    control_link *link = &self->links[peer];
    int idle;
    MPI_TRY(MPI_Test, &link->send, &idle, MPI_STATUS_IGNORE);
    *sent = idle;
    if (!idle) return SW_OK;
    memcpy(link->outgoing, data, size_bytes);
    MPI_TRY(MPI_Isend, link->outgoing, (int)size_bytes, MPI_BYTE, peer, CONTROL_TAG, self->world,
            &link->send);
    return SW_OK;
}

static sw_status mpi_write_control(sw_transport *base, int peer, const void *data,
                                   size_t size_bytes, size_t *taken_bytes)
{
    if (size_bytes > SW_CONTROL_CHUNK_BYTES) size_bytes = SW_CONTROL_CHUNK_BYTES;
    bool sent;
    SW_TRY(try_send_control((mpi_transport *)base, peer, data, size_bytes, &sent));
    *taken_bytes = sent ? size_bytes : 0;
    return SW_OK;
}

static sw_status listen_to(mpi_transport *self, int peer)
{
    MPI_TRY(MPI_Irecv, self->links[peer].incoming, SW_CONTROL_CHUNK_BYTES, MPI_BYTE, peer,
            CONTROL_TAG, self->world, &self->receives[peer]);
    return SW_OK;
}

/* Each peer has a receive of its own. A probe and a blocking receive would hang on a sender that
 * has stopped in the middle of a message. */
static sw_status mpi_read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    mpi_transport *self = (mpi_transport *)base;
    int found = 0, count;
    MPI_Status status;
    *size_bytes = 0;
    /* Open MPI looks at the network only after a test has missed. */
    for (int attempt = 0; attempt < 2 && !found; attempt++)
        MPI_TRY(MPI_Testany, base->size, self->receives, peer, &found, &status);
    if (!found || *peer == MPI_UNDEFINED) return SW_OK;
    MPI_TRY(MPI_Get_count, &status, MPI_BYTE, &count);
    self->farewell_count += count == 0;
    if (count == 0) return SW_OK;
    *size_bytes = (size_t)count;
    memcpy(chunk, self->links[*peer].incoming, *size_bytes);
    return listen_to(self, *peer);
}

static sw_status mpi_start(sw_transport *base, sw_transfer *transfer)
{
    MPI_Comm world = ((mpi_transport *)base)->world;
    MPI_Request request;
    int count = (int)transfer->size_bytes;
    if (transfer->is_send)
        MPI_TRY(MPI_Isend, transfer->data, count, MPI_BYTE, transfer->peer, DATA_TAG, world,
                &request);
    else
        MPI_TRY(MPI_Irecv, transfer->data, count, MPI_BYTE, transfer->peer, DATA_TAG, world,
                &request);
    memcpy(&transfer->progress, &request, sizeof(MPI_Request));
    return SW_OK;
}

static sw_status mpi_advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    (void)base;
    MPI_Request request;
    int complete;
    memcpy(&request, &transfer->progress, sizeof(MPI_Request));
    MPI_TRY(MPI_Test, &request, &complete, MPI_STATUS_IGNORE);
    *moved = *done = complete;
    return SW_OK;
}

/* MPI wants every message received before it ends, so read on until each peer's last one. */
static sw_status say_farewell(mpi_transport *self)
{
    int size = self->base.size, told = 0, flushed = 0;
    for (double end = sw_now_s() + FAREWELL_LIMIT_S; sw_now_s() < end;) {
        char chunk[SW_CONTROL_CHUNK_BYTES];
        size_t size_bytes;
        int peer, idle = 0;
        bool sent = false;
        if (told < size)
            SW_TRY(try_send_control(self, told, "", 0, &sent));
        else if (flushed < size)
            MPI_TRY(MPI_Test, &self->links[flushed].send, &idle, MPI_STATUS_IGNORE);
        else if (self->farewell_count == size)
            return SW_OK;
        told += sent;
        flushed += idle;
        int heard = self->farewell_count;
        SW_TRY(mpi_read_control(&self->base, &peer, chunk, &size_bytes));
        if (!sent && !idle && heard == self->farewell_count) sw_sleep_s(100e-6);
    }
    return SW_ERR_TIMEOUT;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void mpi_destroy(sw_transport *base, bool clean)
{
    mpi_transport *self = (mpi_transport *)base;
    /* Otherwise MPI may still use the buffers of unfinished messages, so they stay. */
    if (clean && say_farewell(self) == SW_OK) {
        MPI_Comm_free(&self->world);
        sw_free(self->links);
        unclosed_count--;
    }
    sw_free(self->receives);
    sw_free(self);
}

static const sw_transport_ops mpi_ops = {
    .name = "mpi",
    .write_control = mpi_write_control,
    .read_control = mpi_read_control,
    .start = mpi_start,
    .advance = mpi_advance,
    .destroy = mpi_destroy,
};

static sw_status start_mpi(void)
{
    int started, finalized, level;
    MPI_TRY(MPI_Initialized, &started);
    MPI_TRY(MPI_Finalized, &finalized);
    if (finalized) return SW_FAIL(SW_ERR_STATE, "MPI_Finalize has been called already");
    if (started) {
        MPI_TRY(MPI_Query_thread, &level);
    } else {
        MPI_TRY(MPI_Init_thread, NULL, NULL, MPI_THREAD_MULTIPLE, &level);
        if (atexit(finalize_at_exit) != 0) return SW_FAIL(SW_ERR_SYSTEM, "atexit failed");
    }
    if (level == MPI_THREAD_MULTIPLE) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "a thread of ours serves the other ranks, so MPI must be "
                                       "started by MPI_Init_thread with MPI_THREAD_MULTIPLE");
}

static sw_status find_hosts(mpi_transport *self)
{
    sw_transport *base = &self->base;
    MPI_Comm host;
    MPI_TRY(MPI_Comm_split_type, self->world, MPI_COMM_TYPE_SHARED, base->rank, MPI_INFO_NULL,
            &host);
    MPI_TRY(MPI_Comm_rank, host, &base->local_rank);
    MPI_TRY(MPI_Comm_size, host, &base->local_size);
    MPI_TRY(MPI_Comm_free, &host);
    int is_first = base->local_rank == 0;
    MPI_TRY(MPI_Allreduce, &is_first, &base->host_count, 1, MPI_INT, MPI_SUM, self->world);
    return SW_OK;
}

static sw_status join(mpi_transport *self, const MPI_Comm *adopted)
{
    SW_TRY(start_mpi());
    unclosed_count++;
    MPI_TRY(MPI_Comm_dup, adopted ? *adopted : MPI_COMM_WORLD, &self->world);
    MPI_TRY(MPI_Comm_set_errhandler, self->world, MPI_ERRORS_RETURN);
    MPI_TRY(MPI_Comm_rank, self->world, &self->base.rank);
    MPI_TRY(MPI_Comm_size, self->world, &self->base.size);
    SW_TRY(find_hosts(self));
    self->receives = sw_calloc((size_t)self->base.size, sizeof(MPI_Request));
    if (self->receives) self->links = sw_calloc((size_t)self->base.size, sizeof *self->links);
    if (!self->links) return SW_ERR_MEMORY;
    for (int peer = 0; peer < self->base.size; peer++) {
        self->links[peer].send = MPI_REQUEST_NULL;
        SW_TRY(listen_to(self, peer));
    }
    return SW_OK;
}

sw_status sw_transport_mpi_create(const void *mpi_comm, sw_transport **out)
{
    mpi_transport *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base = (sw_transport){.ops = &mpi_ops,
                                .host_size = 1,
                                .doorbell = &self->doorbell,
                                .needs_polling = true,
                                .keeps_buffers = true};
    sw_status status = join(self, mpi_comm);
    if (status == SW_OK)
        *out = &self->base;
    else
        mpi_destroy(&self->base, false);
    return status;
}

#endif
