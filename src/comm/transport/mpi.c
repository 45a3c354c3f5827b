/* Ranks on any hosts, over MPI's point-to-point calls on a communicator of our own.
 *
 * Note on control messages. A few receives from any source are always posted. They may finish in
 * any order, as when a sender is stopped in the middle of a message, so each sender numbers its
 * messages and a finished one waits for its turn. A sender has one unfinished message to a peer at
 * most, so it ties up one receive there, and a peer that is out of reach ties up one buffer here.
 */
#include "comm/transport/transport.h"

#ifndef SW_HAVE_MPI

sw_status sw_transport_mpi_create(const void *mpi_comm, const sw_comm_config *config,
                                  sw_transport **out)
{
    (void)mpi_comm, (void)config, (void)out;
    return SW_FAIL(SW_ERR_UNSUPPORTED,
                   "this build has no MPI; install it (libopenmpi-dev) and build again");
}

#else

#include <string.h>

#include "comm/transport/mpi_library.h"
#include "comm/transport/segment.h"
#include "comm/transport/spares.h"

#define CONTROL_TAG 1
#define DATA_TAG 2
#define RECEIVE_COUNT 16
#define SENDS_A_BATCH 16
#define FAREWELL_LIMIT_S 10.0
#define LONGEST_FAREWELL_PAUSE_S 0.01

_Static_assert(sizeof(MPI_Request) <= sizeof(uint64_t), "a request is kept in sw_transfer");

typedef struct message {
    uint32_t number; /* among those of one sender to one peer */
    char bytes[SW_CONTROL_CHUNK_BYTES];
} message;

typedef struct outgoing {
    struct outgoing *next;
    MPI_Request request;
    int peer;
    message message;
} outgoing;

typedef struct incoming {
    int peer;
    size_t size_bytes; /* 0 until it has arrived */
    message message;
} incoming;

typedef struct mpi_peer {
    uint32_t sent_count, read_count;
    outgoing *unfinished; /* or NULL */
} mpi_peer;

typedef struct mpi_transport {
    sw_transport base;
    sw_doorbell doorbell;
    MPI_Comm world;
    mpi_peer *peers;
    sw_spares spare_sends;
    outgoing *sends; /* those that have not been seen to finish */
    MPI_Request receives[RECEIVE_COUNT];
    incoming arrivals[RECEIVE_COUNT];
    int next_arrival;
    int64_t sent_less_read, sent_less_read_by_all;
} mpi_transport;

/* Requests outlive the function that makes them, which the analyzer can't follow. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

/* Takes back the buffers of finished sends to `peer`, or to any. */
static sw_status finish_sends(mpi_transport *self, int peer)
{
    for (outgoing **link = &self->sends; *link;) {
        outgoing *send = *link;
        int finished = 0;
        if (peer == MPI_ANY_SOURCE || peer == send->peer)
            MPI_TRY(MPI_Test, &send->request, &finished, MPI_STATUS_IGNORE);
        if (!finished) {
            link = &send->next;
            continue;
        }
        *link = send->next;
        self->peers[send->peer].unfinished = NULL;
        sw_spares_give(&self->spare_sends, send);
    }
    return SW_OK;
}

static sw_status mpi_write_control(sw_transport *base, int peer, const void *data,
                                   size_t size_bytes, size_t *taken_bytes)
{
    mpi_transport *self = (mpi_transport *)base;
    mpi_peer *to = &self->peers[peer];
    *taken_bytes = 0;
    if (to->unfinished) SW_TRY(finish_sends(self, peer));
    if (to->unfinished) return SW_OK;
    if (!self->spare_sends.unused) SW_TRY(finish_sends(self, MPI_ANY_SOURCE));
    outgoing *send = to->unfinished = sw_spares_take(&self->spare_sends);
    if (!send) return SW_ERR_MEMORY;
    if (size_bytes > SW_CONTROL_CHUNK_BYTES) size_bytes = SW_CONTROL_CHUNK_BYTES;
    send->next = self->sends;
    send->request = MPI_REQUEST_NULL;
    send->peer = peer;
    send->message.number = to->sent_count++;
    memcpy(send->message.bytes, data, size_bytes);
    self->sends = send;
    self->sent_less_read++;
    MPI_TRY(MPI_Isend, &send->message, (int)(offsetof(message, bytes) + size_bytes), MPI_BYTE, peer,
            CONTROL_TAG, self->world, &send->request);
    *taken_bytes = size_bytes;
    return SW_OK;
}

static sw_status post_receive(mpi_transport *self, int index)
{
    self->arrivals[index].size_bytes = 0;
    MPI_TRY(MPI_Irecv, &self->arrivals[index].message, sizeof(message), MPI_BYTE, MPI_ANY_SOURCE,
            CONTROL_TAG, self->world, &self->receives[index]);
    return SW_OK;
}

static sw_status note_arrivals(mpi_transport *self)
{
    int count, indices[RECEIVE_COUNT];
    MPI_Status statuses[RECEIVE_COUNT];
    MPI_TRY(MPI_Testsome, RECEIVE_COUNT, self->receives, &count, indices, statuses);
    for (int i = 0; count != MPI_UNDEFINED && i < count; i++) {
        int size_bytes;
        MPI_TRY(MPI_Get_count, &statuses[i], MPI_BYTE, &size_bytes);
        self->arrivals[indices[i]].peer = statuses[i].MPI_SOURCE;
        self->arrivals[indices[i]].size_bytes = (size_t)size_bytes - offsetof(message, bytes);
    }
    return SW_OK;
}

/* An arrival whose turn has come, or -1. */
static int find_due(mpi_transport *self)
{
    for (int tried = 0; tried < RECEIVE_COUNT; tried++) {
        int index = self->next_arrival;
        const incoming *arrival = &self->arrivals[index];
        self->next_arrival = (index + 1) % RECEIVE_COUNT;
        if (arrival->size_bytes > 0 &&
            arrival->message.number == self->peers[arrival->peer].read_count)
            return index;
    }
    return -1;
}

static sw_status mpi_read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    mpi_transport *self = (mpi_transport *)base;
    int index = find_due(self);
    *size_bytes = 0;
    /* Open MPI looks at the network only after a test has missed. */
    for (int attempt = 0; attempt < 2 && index < 0; attempt++) {
        SW_TRY(note_arrivals(self));
        index = find_due(self);
    }
    if (index < 0) return SW_OK;
    const incoming *arrival = &self->arrivals[index];
    *peer = arrival->peer;
    *size_bytes = arrival->size_bytes;
    memcpy(chunk, arrival->message.bytes, *size_bytes);
    self->peers[*peer].read_count++;
    self->sent_less_read--;
    return post_receive(self, index);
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

/* Drops what arrives until `request` and this rank's sends have finished. */
static sw_status read_on(mpi_transport *self, MPI_Request *request, double start_s)
{
    for (;;) {
        char chunk[SW_CONTROL_CHUNK_BYTES];
        size_t size_bytes = 1;
        int peer, finished;
        while (size_bytes > 0) SW_TRY(mpi_read_control(&self->base, &peer, chunk, &size_bytes));
        SW_TRY(finish_sends(self, MPI_ANY_SOURCE));
        MPI_TRY(MPI_Test, request, &finished, MPI_STATUS_IGNORE);
        if (finished && !self->sends) return SW_OK;
        double waited_s = sw_now_s() - start_s, pause_s = 100e-6 + waited_s / 16;
        if (waited_s > FAREWELL_LIMIT_S) return SW_ERR_TIMEOUT;
        sw_sleep_s(pause_s < LONGEST_FAREWELL_PAUSE_S ? pause_s : LONGEST_FAREWELL_PAUSE_S);
    }
}

/* MPI wants every message received before it ends. No rank sends once it is here, so that holds as
 * soon as all together have read as many as they have sent. */
static sw_status say_farewell(mpi_transport *self)
{
    double start_s = sw_now_s();
    int64_t *sum = &self->sent_less_read_by_all;
    do {
        MPI_Request request;
        *sum = self->sent_less_read;
        MPI_TRY(MPI_Iallreduce, MPI_IN_PLACE, sum, 1, MPI_INT64_T, MPI_SUM, self->world, &request);
        SW_TRY(read_on(self, &request, start_s));
    } while (*sum != 0);
    for (int index = 0; index < RECEIVE_COUNT; index++) {
        MPI_TRY(MPI_Cancel, &self->receives[index]);
        MPI_TRY(MPI_Wait, &self->receives[index], MPI_STATUS_IGNORE);
    }
    return SW_OK;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void mpi_destroy(sw_transport *base, bool clean)
{
    mpi_transport *self = (mpi_transport *)base;
    bool is_quiet = clean && say_farewell(self) == SW_OK;
    sw_free(self->peers);
    if (!is_quiet) return; /* MPI may still use the buffers of unfinished messages */
    sw_mpi_close(&self->world);
    sw_spares_free(&self->spare_sends);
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

/* The ranks that count as this host's. */
static sw_status split_off_host(const mpi_transport *self, MPI_Comm *host)
{
    int run, rank = self->base.rank;
    SW_TRY(sw_mpi_test_host_size(&run));
    MPI_TRY(MPI_Comm_split_type, self->world, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, host);
    if (run == 0) return SW_OK;
    MPI_Comm machine = *host;
    MPI_TRY(MPI_Comm_split, machine, rank / run, rank, host);
    MPI_TRY(MPI_Comm_free, &machine);
    return SW_OK;
}

/* `segment_fd` stays -1 on a rank that can't get at its host's segment. */
static sw_status find_hosts(mpi_transport *self, int *segment_fd)
{
    sw_transport *base = &self->base;
    MPI_Comm host;
    SW_TRY(split_off_host(self, &host));
    MPI_TRY(MPI_Comm_rank, host, &base->local_rank);
    MPI_TRY(MPI_Comm_size, host, &base->local_size);
    int is_first = base->local_rank == 0;
    sw_segment_address address = {.fd = -1};
    if (is_first && sw_segment_create(base->local_size, false, segment_fd) == SW_OK)
        address = sw_segment_address_of(*segment_fd);
    MPI_TRY(MPI_Bcast, &address, sizeof address, MPI_BYTE, 0, host);
    if (!is_first) *segment_fd = sw_segment_reach(address);
    MPI_TRY(MPI_Comm_free, &host);
    MPI_TRY(MPI_Allreduce, &is_first, &base->host_count, 1, MPI_INT, MPI_SUM, self->world);
    return SW_OK;
}

static sw_status join(mpi_transport *self, const MPI_Comm *adopted, int *segment_fd)
{
    SW_TRY(sw_mpi_start());
    SW_TRY(sw_mpi_open(adopted, &self->world));
    MPI_TRY(MPI_Comm_rank, self->world, &self->base.rank);
    MPI_TRY(MPI_Comm_size, self->world, &self->base.size);
    SW_TRY(find_hosts(self, segment_fd));
    self->peers = sw_calloc((size_t)self->base.size, sizeof *self->peers);
    if (!self->peers) return SW_ERR_MEMORY;
    return sw_spares_add_batch(&self->spare_sends);
}

sw_status sw_transport_mpi_create(const void *mpi_comm, const sw_comm_config *config,
                                  sw_transport **out)
{
    mpi_transport *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base = (sw_transport){.ops = &mpi_ops,
                                .doorbell = &self->doorbell,
                                .needs_polling = true,
                                .keeps_buffers = true,
                                .misses_deaths = true};
    self->spare_sends = (sw_spares){.item_bytes = sizeof(outgoing), .batch_count = SENDS_A_BATCH};
    int segment_fd = -1;
    sw_status status = join(self, mpi_comm, &segment_fd);
    bool may_have_posted = status == SW_OK;
    for (int index = 0; index < RECEIVE_COUNT && status == SW_OK; index++)
        status = post_receive(self, index);
    if (status == SW_OK)
        return sw_transport_add_shared_memory(&self->base, segment_fd, true, config, out);
    if (segment_fd >= 0) close(segment_fd);
    mpi_destroy(&self->base, false);
    if (!may_have_posted) sw_free(self);
    return status;
}

#endif
