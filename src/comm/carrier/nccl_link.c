#include "comm/carrier/nccl_link.h"

#include <pthread.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/thread.h"

#define BUSY_POLL_S 20e-6
#define IDLE_POLL_S 0.1
#define ABORT_LIMIT_S 5.0

struct sw_nccl_link {
    sw_nccl_link_config config;
    pthread_t thread;
    sw_doorbell work; /* wakes the thread */
    _Atomic int user_count;
    _Atomic bool is_stopping, has_failed;
    pthread_mutex_t ringing; /* keeps a stop from overtaking a ring of the owner's doorbell */
    char failure[SW_ERROR_CAPACITY];
    sw_nccl_group groups[SW_OPEN_TURNS];
    _Atomic uint64_t submitted_count, finished_count;

    /* The thread's own. */
    void *handle, *stream;
    bool is_in_progress; /* NCCL may then only be asked how it is doing */
    uint64_t issued_count, marked_count;
    sw_mark ends[SW_OPEN_TURNS];
};

static void let_go(sw_nccl_link *self)
{
    if (--self->user_count > 0) return;
    pthread_mutex_destroy(&self->ringing);
    sw_free(self);
}

static void ring_owner(sw_nccl_link *self)
{
    pthread_mutex_lock(&self->ringing);
    if (!self->is_stopping) sw_doorbell_ring(self->config.doorbell);
    pthread_mutex_unlock(&self->ringing);
}

static sw_status check(sw_nccl_link *self, const char *call, int result)
{
    const sw_nccl *nccl = &self->config.nccl;
    self->is_in_progress |= result == SW_NCCL_IN_PROGRESS;
    if (result == SW_NCCL_SUCCESS || result == SW_NCCL_IN_PROGRESS) return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM, "NCCL failed in %s: %s (%s)", call,
                   nccl->get_error_string(result), nccl->get_last_error(NULL));
}

static sw_status ask_state(sw_nccl_link *self)
{
    int state = SW_NCCL_SUCCESS;
    SW_TRY(check(self, "ncclCommGetAsyncError",
                 self->config.nccl.comm_get_async_error(self->handle, &state)));
    self->is_in_progress = false;
    return check(self, "the background", state);
}

static sw_status issue(sw_nccl_link *self, const sw_nccl_group *group)
{
    const sw_nccl *nccl = &self->config.nccl;
    sw_status status = SW_OK;
    SW_TRY(check(self, "ncclGroupStart", nccl->group_start()));
    for (int i = 0; i < group->count && status == SW_OK; i++) {
        sw_move move = group->transfers[i].move;
        char *data = group->transfers[i].data;
        size_t count = group->transfers[i].size_bytes;
        status = move.is_send ? check(self, "ncclSend",
                                      nccl->send(data, count, SW_NCCL_UINT8, move.peer,
                                                 self->handle, self->stream))
                              : check(self, "ncclRecv",
                                      nccl->recv(data, count, SW_NCCL_UINT8, move.peer,
                                                 self->handle, self->stream));
    }
    int result = nccl->group_end();
    return status == SW_OK ? check(self, "ncclGroupEnd", result) : status;
}

/* Does the next thing, if there is one. */
static sw_status step(sw_nccl_link *self, bool *moved)
{
    const sw_device *device = self->config.device;
    bool has_ended = self->finished_count < self->marked_count &&
                     device->has_passed(device, self->ends[self->finished_count % SW_OPEN_TURNS]);
    /* Asked afterwards, since work that fails may end without having moved its data. */
    SW_TRY(device->status(device));
    SW_TRY(ask_state(self));
    *moved = true;
    if (has_ended) {
        self->finished_count++;
        ring_owner(self);
    } else if (self->is_in_progress || self->marked_count == self->submitted_count) {
        *moved = false;
    } else if (self->marked_count < self->issued_count) {
        /* A group is on the stream only once it is no longer in progress. */
        self->ends[self->marked_count++ % SW_OPEN_TURNS] = device->mark(device, SW_TRANSFER);
    } else {
        return issue(self, &self->groups[self->issued_count++ % SW_OPEN_TURNS]);
    }
    return SW_OK;
}

static sw_status serve(sw_nccl_link *self)
{
    const sw_nccl_link_config *config = &self->config;
    sw_nccl_config nonblocking = SW_NCCL_NONBLOCKING;
    self->stream = config->device->native_stream(config->device, SW_TRANSFER);
    SW_TRY(check(self, "ncclCommInitRankConfig",
                 config->nccl.comm_init_rank_config(&self->handle, config->size, config->id,
                                                    config->rank, &nonblocking)));
    for (uint32_t rings = self->work.rings; !self->is_stopping; rings = self->work.rings) {
        bool moved;
        SW_TRY(step(self, &moved));
        bool is_busy = self->finished_count < self->submitted_count;
        if (!moved) sw_doorbell_sleep(&self->work, rings, is_busy ? BUSY_POLL_S : IDLE_POLL_S);
    }
    return SW_OK;
}

/* When all went well no transfer is left, and the abort only frees what ncclCommDestroy would. */
static void *run(void *context)
{
    sw_nccl_link *self = context;
    if (serve(self) != SW_OK) {
        snprintf(self->failure, sizeof self->failure, "%s", sw_last_error());
        self->has_failed = true;
        ring_owner(self);
    }
    if (self->handle) self->config.nccl.comm_abort(self->handle);
    let_go(self);
    return NULL;
}

sw_status sw_nccl_link_open(const sw_nccl_link_config *config, sw_nccl_link **out)
{
    sw_nccl_link *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->config = *config;
    self->user_count = 2;
    pthread_mutex_init(&self->ringing, NULL);
    sw_status status = sw_thread_start(&self->thread, "sw-nccl", run, self);
    if (status == SW_OK) {
        *out = self;
    } else {
        self->user_count = 1;
        let_go(self);
    }
    return status;
}

void sw_nccl_link_stop(sw_nccl_link *link)
{
    pthread_mutex_lock(&link->ringing);
    link->is_stopping = true;
    pthread_mutex_unlock(&link->ringing);
    sw_doorbell_ring(&link->work);
}

void sw_nccl_link_close(sw_nccl_link *link)
{
    sw_nccl_link_stop(link);
    struct timespec limit = sw_timespec(sw_unix_time_s() + ABORT_LIMIT_S);
    if (pthread_timedjoin_np(link->thread, NULL, &limit) != 0) pthread_detach(link->thread);
    let_go(link);
}

void sw_nccl_link_submit(sw_nccl_link *link, const sw_nccl_group *group)
{
    link->groups[link->submitted_count % SW_OPEN_TURNS] = *group;
    link->submitted_count++;
    sw_doorbell_ring(&link->work);
}

sw_status sw_nccl_link_poll(sw_nccl_link *link, uint64_t *finished_count)
{
    *finished_count = link->finished_count;
    return link->has_failed ? sw_set_error(SW_ERR_SYSTEM, link->failure) : SW_OK;
}
