/* A double of NCCL, on the double of the runtime, that holds its caller to
 * the rules of NCCL's user guide.
 *
 * - A group blocks its stream until all its sends and receives are done. A send is not buffered.
 *   They match in order, and must agree in size. Groups that wait for each other are reported.
 * - Collectives are made of those, and match only their own kind. A reduce-scatter adds backwards.
 * - A group may have one send and one receive for a peer, since 2.28 can hang on more.
 * - A process's unfinished groups must share a stream, which alone would give them one order.
 * - A nonblocking communicator is in progress for a while after each call, and a group reaches its
 *   stream only then. Meanwhile it may only be asked or aborted. Its groups belong to a thread.
 * - Two ranks can't share a GPU. Connecting and aborting wait for the whole device.
 * - After a group that was in progress, its thread must call ncclCommCount before it uses another
 *   communicator, as 2.25 needs.
 *
 * SW_EMULATION_NCCL_FAILS_AT=N gives an asynchronous error in place of a rank's Nth group. */
#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "comm/carrier/nccl_library.h"
#include "doubles/runtime.h"

/* nccl.h declares these with no prototype. */
ncclResult_t ncclGroupStart(void), ncclGroupEnd(void); // NOLINT(readability-redundant-declaration)

#define SAME_FIELD(ours, theirs) (offsetof(sw_nccl_config, ours) == offsetof(ncclConfig_t, theirs))
_Static_assert(SW_NCCL_SUCCESS == ncclSuccess && SW_NCCL_IN_PROGRESS == ncclInProgress &&
                   SW_NCCL_UINT8 == ncclUint8 && SW_NCCL_FLOAT32 == ncclFloat32 &&
                   SW_NCCL_SUM == ncclSum && SW_NCCL_UNDEFINED + 0L == NCCL_CONFIG_UNDEF_INT &&
                   sizeof(sw_nccl_id) == sizeof(ncclUniqueId) &&
                   sizeof(int) == sizeof(ncclResult_t) && SAME_FIELD(magic, magic) &&
                   SAME_FIELD(version, version) && SAME_FIELD(blocking, blocking) &&
                   SAME_FIELD(cga_cluster_size, cgaClusterSize) && SAME_FIELD(min_ctas, minCTAs) &&
                   SAME_FIELD(max_ctas, maxCTAs) && SAME_FIELD(net_name, netName),
               "the library's declarations are those of nccl.h");

#define MAX_RANKS 8
#define MAX_GROUP 2048
#define HURRY_EVERY_US 1000
#define PIECE_BYTES ((size_t)1 << 20)

typedef enum call {
    SEND_OR_RECEIVE,
    ALL_GATHER,
    BROADCAST,
    REDUCE_SCATTER
} call;

/* From one rank to another. */
typedef struct channel {
    _Atomic int64_t started[2]; /* indexed by is_send: those whose group has begun to run */
    _Atomic size_t piece_bytes; /* 0 while it is empty */
    size_t whole_bytes;
    call call;
    char piece[PIECE_BYTES];
} channel;

typedef struct meeting {
    _Atomic int devices[MAX_RANKS]; /* 1 + the GPU, once the rank has come */
    _Atomic int64_t starts_begun, starts_ended;
    channel channels[MAX_RANKS][MAX_RANKS];
} meeting;

typedef struct move {
    int peer;
    bool is_send, is_done;
    char *data;
    size_t size_bytes, moved_bytes;
    int64_t number; /* in its channel, from 1 */
    call call;
} move;

typedef struct group {
    ncclComm_t comm;
    cudaStream_t stream;
    bool has_started;
    /* What a collective does with this rank's own part, once the moves are done. */
    const char *own_from;
    char *own_to;
    size_t own_bytes;
    float *terms; /* of a reduce-scatter, by rank */
    int count;
    move moves[];
} group;

struct ncclComm {
    meeting *shared;
    int rank, size, device, group_count, polls_left;
    ncclResult_t state;
    _Atomic bool is_aborted;
    bool is_connected[MAX_RANKS][2];
    pthread_t thread;
    group *delayed; /* ended, and not yet on its stream */
};

static _Thread_local group *forming;
static _Thread_local ncclComm_t uncleared, aborted[MAX_RANKS];
static _Thread_local int aborted_count; /* in the open group */
static _Atomic int unfinished_count;
static _Atomic(cudaStream_t) last_stream;
static const char *failing;
static const char *last_error = "";

static channel *channel_of(ncclComm_t comm, int rank, int peer, bool is_send)
{
    return is_send ? &comm->shared->channels[rank][peer] : &comm->shared->channels[peer][rank];
}

/* `rank` runs a group that can't end until `peer` starts another. */
static bool waits_for(ncclComm_t comm, int rank, int peer)
{
    const channel *out = channel_of(comm, rank, peer, true),
                  *in = channel_of(comm, rank, peer, false);
    return out->started[true] > out->started[false] || in->started[false] > in->started[true];
}

static void check_for_deadlock(ncclComm_t comm)
{
    int64_t ended = comm->shared->starts_ended;
    unsigned reached = 0;
    for (int hop = 0; hop < comm->size; hop++)
        for (int rank = 0; rank < comm->size; rank++)
            for (int peer = 0; peer < comm->size && (rank == comm->rank || reached >> rank & 1);
                 peer++)
                if (waits_for(comm, rank, peer)) reached |= 1U << peer;
    if (reached >> comm->rank & 1 && comm->shared->starts_begun == ended)
        sw_double_fail("NCCL deadlocks: the ranks' groups wait for each other");
}

static void advance(ncclComm_t comm, move *it)
{
    channel *via = channel_of(comm, comm->rank, it->peer, it->is_send);
    size_t rest = it->size_bytes - it->moved_bytes,
           length = rest < PIECE_BYTES ? rest : PIECE_BYTES;
    if (it->is_send || it->call != REDUCE_SCATTER)
        sw_double_expect_device_memory(it->data, it->size_bytes);
    if (it->is_send && via->started[false] >= it->number && via->piece_bytes == 0) {
        it->is_done = rest == 0;
        if (it->is_done) return;
        memcpy(via->piece, it->data + it->moved_bytes, length);
        via->whole_bytes = it->size_bytes;
        via->call = it->call;
        it->moved_bytes += length;
        via->piece_bytes = length;
    } else if (!it->is_send && via->piece_bytes > 0) {
        if (via->whole_bytes != it->size_bytes || via->call != it->call)
            sw_double_fail("two ranks differ in a call or its size");
        memcpy(it->data + it->moved_bytes, via->piece, length);
        it->moved_bytes += length;
        it->is_done = length == rest;
        via->piece_bytes = 0;
    }
}

static void finish_own_part(const group *self)
{
    size_t count = self->own_bytes / sizeof(float);
    sw_double_expect_device_memory(self->own_from, self->own_bytes);
    sw_double_expect_device_memory(self->own_to, self->own_bytes);
    memmove(self->own_to, self->own_from, self->own_bytes);
    for (int rank = self->comm->size - 1; self->terms && rank >= 0; rank--)
        for (size_t i = 0; rank != self->comm->rank && i < count; i++)
            ((float *)(void *)self->own_to)[i] += self->terms[(size_t)rank * count + i];
}

static void free_group(group *self)
{
    if (self) free(self->terms);
    free(self);
}

static bool run_group(void *context)
{
    group *self = context;
    ncclComm_t comm = self->comm;
    if (!self->has_started) {
        comm->shared->starts_begun++;
        for (move *it = self->moves; it < self->moves + self->count; it++)
            it->number =
                ++channel_of(comm, comm->rank, it->peer, it->is_send)->started[it->is_send];
        comm->shared->starts_ended++;
        self->has_started = true;
    }
    bool is_busy[MAX_RANKS][2] = {0}, is_done = true;
    for (move *it = self->moves; it < self->moves + self->count && !comm->is_aborted; it++) {
        if (!it->is_done && !is_busy[it->peer][it->is_send]) advance(comm, it);
        is_busy[it->peer][it->is_send] |= !it->is_done;
        is_done &= it->is_done;
    }
    if (!is_done) {
        check_for_deadlock(comm);
        return false;
    }
    if (self->own_to && !comm->is_aborted) finish_own_part(self);
    unfinished_count--;
    free_group(self);
    return true;
}

/* Streams move only inside calls, but a GPU runs a collective whatever its host does. */
static void *hurry(void *unused)
{
    for (;;) {
        usleep(HURRY_EVERY_US);
        if (unfinished_count > 0) sw_double_hurry(last_stream);
    }
    return unused;
}

static void start_hurrying(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, hurry, NULL) != 0) sw_double_fail("there is no thread");
    pthread_detach(thread);
}

static ncclResult_t launch(group *self)
{
    ncclComm_t comm = self->comm;
    if (failing && ++comm->group_count >= strtol(failing, NULL, 10)) {
        last_error = "a network link is down";
        free_group(self);
        return ncclRemoteError;
    }
    for (const move *it = self->moves; it < self->moves + self->count; it++) {
        if (!comm->is_connected[it->peer][it->is_send]) sw_double_wait_for_device();
        comm->is_connected[it->peer][it->is_send] = true;
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_hurrying);
    if (unfinished_count > 0 && last_stream != self->stream)
        sw_double_fail("collectives are on two streams at once");
    last_stream = self->stream;
    unfinished_count++;
    cudaError_t error = sw_double_enqueue(self->stream, run_group, self);
    if (error) last_error = cudaGetErrorString(error);
    return error ? ncclUnhandledCudaError : ncclSuccess;
}

static ncclResult_t add_move(move wanted, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream)
{
    if (!forming) sw_double_fail("only calls in groups are emulated");
    if (comm->is_aborted || comm->state != ncclSuccess)
        sw_double_fail("a communicator is used while it is in progress, or after an error");
    if (uncleared && uncleared != comm) sw_double_fail("a thread has changed communicators early");
    if (!pthread_equal(comm->thread, pthread_self()))
        sw_double_fail("a nonblocking communicator has changed threads");
    if (sw_double_physical_device() != comm->device) sw_double_fail("another GPU is current");
    if (forming->count > 0 && (forming->comm != comm || forming->stream != stream))
        sw_double_fail("a group has several communicators or streams");
    if (type != ncclUint8 || wanted.size_bytes == 0 || wanted.peer < 0 ||
        wanted.peer >= comm->size || wanted.peer == comm->rank || forming->count == MAX_GROUP)
        return ncclInvalidArgument;
    for (const move *it = forming->moves; it < forming->moves + forming->count; it++)
        if (it->peer == wanted.peer && it->is_send == wanted.is_send)
            sw_double_fail("a group repeats a pair of ranks");
    forming->comm = comm;
    forming->stream = stream;
    forming->moves[forming->count++] = wanted;
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add_move((move){peer, true, .data = (char *)sendbuff, .size_bytes = count}, datatype,
                    comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return add_move((move){peer, false, .data = recvbuff, .size_bytes = count}, datatype, comm,
                    stream);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

static ncclResult_t add_to_collective(call kind, int peer, bool is_send, const void *data,
                                      size_t size_bytes, ncclComm_t comm, cudaStream_t stream)
{
    if (peer == comm->rank) return ncclSuccess;
    return add_move(
        (move){peer, is_send, .data = (char *)data, .size_bytes = size_bytes, .call = kind},
        ncclUint8, comm, stream);
}

/* Either in place, or clear of each other. */
static ncclResult_t set_own_part(const char *from, char *to, size_t size_bytes, const char *array,
                                 size_t array_bytes, const char *single)
{
    if (!forming || forming->own_to) sw_double_fail("a collective needs a group of its own");
    if (from != to && single < array + array_bytes && array < single + size_bytes)
        sw_double_fail("a collective's buffers overlap");
    forming->own_from = from;
    forming->own_to = to;
    forming->own_bytes = size_bytes;
    return size_bytes > 0 ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    char *parts = to;
    ncclResult_t result = set_own_part(from, parts + (size_t)comm->rank * count, count, parts,
                                       (size_t)comm->size * count, from);
    for (int peer = 0; peer < comm->size && result == ncclSuccess; peer++) {
        add_to_collective(ALL_GATHER, peer, true, from, count, comm, stream);
        result = add_to_collective(ALL_GATHER, peer, false, parts + (size_t)peer * count, count,
                                   comm, stream);
    }
    return type == ncclUint8 ? result : ncclInvalidArgument;
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream)
{
    ncclResult_t result = add_to_collective(BROADCAST, root, false, to, count, comm, stream);
    if (root == comm->rank) result = set_own_part(from, to, count, to, count, from);
    for (int peer = 0; root == comm->rank && peer < comm->size && result == ncclSuccess; peer++)
        result = add_to_collective(BROADCAST, peer, true, from, count, comm, stream);
    return type == ncclUint8 ? result : ncclInvalidArgument;
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream)
{
    const float *parts = from;
    size_t size_bytes = count * sizeof(float), all_bytes = (size_t)comm->size * size_bytes;
    if (type != ncclFloat32 || operation != ncclSum || count == 0) return ncclInvalidArgument;
    ncclResult_t result = set_own_part((const char *)(parts + (size_t)comm->rank * count), to,
                                       size_bytes, from, all_bytes, to);
    forming->terms = malloc(all_bytes);
    for (int peer = 0; peer < comm->size && result == ncclSuccess; peer++) {
        add_to_collective(REDUCE_SCATTER, peer, true, parts + (size_t)peer * count, size_bytes,
                          comm, stream);
        result = add_to_collective(REDUCE_SCATTER, peer, false,
                                   forming->terms + (size_t)peer * count, size_bytes, comm, stream);
    }
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

ncclResult_t ncclGroupStart(void)
{
    if (forming) sw_double_fail("a group was never ended");
    forming = malloc(sizeof *forming + MAX_GROUP * sizeof(move));
    *forming = (group){0};
    return ncclSuccess;
}

/* The communicators stay, so that a later use can be reported. */
static void finish_aborts(void)
{
    if (aborted_count > 0) sw_double_wait_for_device();
    while (aborted_count > 0) {
        ncclComm_t comm = aborted[--aborted_count];
        free_group(comm->delayed);
        munmap(comm->shared, sizeof *comm->shared);
    }
}

ncclResult_t ncclGroupEnd(void)
{
    group *ended = forming;
    forming = NULL;
    finish_aborts();
    if (!ended || ended->count == 0) {
        free(ended);
        return ended ? ncclSuccess : ncclInvalidUsage;
    }
    ncclComm_t comm = ended->comm;
    comm->polls_left = (int)(random() % 3);
    if (comm->polls_left == 0) return comm->state = launch(ended);
    comm->delayed = ended;
    uncleared = comm;
    return comm->state = ncclInProgress;
}

static ncclResult_t state_of_meeting(ncclComm_t comm)
{
    for (int rank = 0; rank < comm->size; rank++) {
        if (comm->shared->devices[rank] == 0) return ncclInProgress;
        if (rank == comm->rank || comm->shared->devices[rank] != 1 + comm->device) continue;
        last_error = "two ranks are on one GPU";
        return ncclInvalidUsage;
    }
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    if (comm->is_aborted) sw_double_fail("a communicator is used after its abort");
    if (comm->state == ncclInProgress && !comm->delayed) comm->state = state_of_meeting(comm);
    if (comm->delayed && --comm->polls_left == 0) {
        comm->state = launch(comm->delayed);
        comm->delayed = NULL;
    }
    *asyncError = comm->state;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    int fd = memfd_create("nccl", MFD_CLOEXEC);
    if (fd < 0 || ftruncate(fd, sizeof(meeting)) != 0) return ncclSystemError;
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "/proc/%d/fd/%d", (int)getpid(), fd);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    if (config->magic != defaults.magic || nranks > MAX_RANKS) return ncclInvalidArgument;
    if (config->blocking != 0) sw_double_fail("a blocking communicator hangs when a rank dies");
    int fd = open(commId.internal, O_RDWR | O_CLOEXEC);
    meeting *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared == MAP_FAILED) return ncclSystemError;
    close(fd);
    *comm = malloc(sizeof **comm);
    **comm = (struct ncclComm){shared, rank, nranks, sw_double_physical_device(),
                               .state = ncclInProgress};
    (*comm)->thread = pthread_self();
    shared->devices[rank] = 1 + (*comm)->device;
    return ncclInProgress;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    if (comm->state != ncclSuccess) return comm->state;
    if (uncleared == comm) uncleared = NULL;
    *count = comm->size;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    if (atomic_exchange(&comm->is_aborted, true)) sw_double_fail("a communicator is aborted twice");
    if (aborted_count == MAX_RANKS) sw_double_fail("there are too many communicators");
    aborted[aborted_count++] = comm;
    if (!forming) finish_aborts();
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
    failing = getenv("SW_EMULATION_NCCL_FAILS_AT"); /* this is the first call */
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    if (result == ncclUnhandledCudaError) return "unhandled cuda error";
    return result == ncclRemoteError ? "remote process exited or there was a network error"
                                     : "invalid usage";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return last_error;
}
