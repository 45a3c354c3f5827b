#include "comm/carrier/nccl_link.h"

#include <pthread.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/thread.h"

#define BUSY_POLL_S 20e-6
#define IDLE_POLL_S 0.1
#define ABORT_POLL_S 1e-3
#define ABORT_LIMIT_S 5.0

typedef enum job_kind {
    NO_JOB,
    JOIN,
    RUN,
    ASK
} job_kind;

struct sw_nccl_link {
    sw_nccl nccl;
    const sw_device *device;
    sw_doorbell *doorbell;
    pthread_t thread;
    sw_doorbell work; /* wakes the thread */
    _Atomic int user_count;
    _Atomic bool is_stopping, has_failed, has_aborted;
    bool may_blame_peer; /* for the failure */
    double stopped_at_s;
    pthread_mutex_t ringing; /* keeps a stop from overtaking a ring of the owner's doorbell */
    char failure[SW_ERROR_CAPACITY];
    _Atomic(sw_clique *) cliques;

    /* The next three are the thread's while there is a job. */
    _Atomic job_kind job;
    sw_clique *clique;
    sw_collective collective;
    sw_nccl_id id;

    bool is_in_progress; /* NCCL may then only be asked how it is doing */
};

static void let_go(sw_nccl_link *self)
{
    if (--self->user_count > 0) return;
    for (sw_clique *clique = self->cliques, *next; clique; clique = next) {
        next = clique->next;
        sw_free(clique);
    }
    pthread_mutex_destroy(&self->ringing);
    sw_free(self);
}

static void ring_owner(sw_nccl_link *self)
{
    pthread_mutex_lock(&self->ringing);
    if (!self->is_stopping) sw_doorbell_ring(self->doorbell);
    pthread_mutex_unlock(&self->ringing);
}

static sw_status failure_in(const sw_nccl *nccl, const char *call, int result)
{
    return SW_FAIL(SW_ERR_SYSTEM, "NCCL failed in %s: %s (%s)", call,
                   nccl->get_error_string(result), nccl->get_last_error(NULL));
}

static sw_status check(sw_nccl_link *self, const char *call, int result)
{
    self->is_in_progress |= result == SW_NCCL_IN_PROGRESS;
    if (result == SW_NCCL_SUCCESS || result == SW_NCCL_IN_PROGRESS) return SW_OK;
    self->may_blame_peer = result == SW_NCCL_SYSTEM_ERROR || result == SW_NCCL_REMOTE_ERROR;
    return failure_in(&self->nccl, call, result);
}

static sw_status ask_states(sw_nccl_link *self)
{
    self->is_in_progress = false;
    for (const sw_clique *clique = self->cliques; clique; clique = clique->next) {
        int state = SW_NCCL_SUCCESS;
        if (!clique->handle) continue;
        SW_TRY(check(self, "ncclCommGetAsyncError",
                     self->nccl.comm_get_async_error(clique->handle, &state)));
        SW_TRY(check(self, "the background", state));
    }
    return SW_OK;
}

/* The collectives. */

static bool are_one_array(const sw_member_buffer *pieces, int count)
{
    for (int member = 1; member < count; member++)
        if (pieces[member].size_bytes != pieces->size_bytes ||
            pieces[member].data != pieces->data + (size_t)member * pieces->size_bytes)
            return false;
    return true;
}

static sw_status all_gather(sw_nccl_link *self, const sw_clique *on, void *stream)
{
    const sw_member_buffer *own = &on->sent[on->member];
    if (own->size_bytes > 0 && are_one_array(on->received, on->group.count))
        return check(self, "ncclAllGather",
                     self->nccl.all_gather(own->data, on->received->data, own->size_bytes,
                                           SW_NCCL_UINT8, on->handle, stream));
    for (int root = 0; root < on->group.count; root++) {
        const sw_member_buffer *to = &on->received[root];
        if (to->size_bytes > 0)
            SW_TRY(check(self, "ncclBroadcast",
                         self->nccl.broadcast(root == on->member ? own->data : to->data, to->data,
                                              to->size_bytes, SW_NCCL_UINT8, root, on->handle,
                                              stream)));
    }
    return SW_OK;
}

/* One transfer for each pair and direction: before 2.29.7, NCCL could hang on more. */
static sw_status all_to_all(sw_nccl_link *self, const sw_clique *on, void *stream)
{
    for (int peer = 0; peer < on->group.count; peer++) {
        const sw_member_buffer *out = &on->sent[peer], *in = &on->received[peer];
        if (peer != on->member && out->size_bytes > 0)
            SW_TRY(check(self, "ncclSend",
                         self->nccl.send(out->data, out->size_bytes, SW_NCCL_UINT8, peer,
                                         on->handle, stream)));
        if (peer != on->member && in->size_bytes > 0)
            SW_TRY(check(self, "ncclRecv",
                         self->nccl.recv(in->data, in->size_bytes, SW_NCCL_UINT8, peer, on->handle,
                                         stream)));
    }
    return SW_OK;
}

static sw_status reduce_scatter(sw_nccl_link *self, const sw_clique *on, void *stream)
{
    return check(self, "ncclReduceScatter",
                 self->nccl.reduce_scatter(on->sent->data, on->received[on->member].data,
                                           on->sent->size_bytes / sizeof(float), SW_NCCL_FLOAT32,
                                           SW_NCCL_SUM, on->handle, stream));
}

static sw_status run_collective(sw_nccl_link *self, const sw_clique *on, void *stream)
{
    static sw_status (*const add[])(sw_nccl_link *, const sw_clique *,
                                    void *) = {[SW_ALL_GATHER] = all_gather,
                                               [SW_ALL_TO_ALL] = all_to_all,
                                               [SW_REDUCE_SCATTER] = reduce_scatter};
    SW_TRY(check(self, "ncclGroupStart", self->nccl.group_start()));
    sw_status status = add[self->collective](self, on, stream);
    int result = self->nccl.group_end();
    return status == SW_OK ? check(self, "ncclGroupEnd", result) : status;
}

/* The thread. */

static sw_status begin_job(sw_nccl_link *self)
{
    if (self->job == ASK) return SW_OK;
    sw_clique *on = self->clique;
    void *stream = self->device->native_stream(self->device, SW_REDUCE);
    if (self->job == RUN) return run_collective(self, on, stream);
    return check(self, "ncclCommInitRankConfig",
                 self->nccl.comm_init_rank_config(&on->handle, on->group.count, self->id,
                                                  on->member,
                                                  &(sw_nccl_config)SW_NCCL_NONBLOCKING));
}

/* Up to 2.25, NCCL crashes if a thread goes on to another communicator before a call like this one
 * has cleared what the last group left with the thread. */
static sw_status end_job(sw_nccl_link *self)
{
    if (self->job == ASK) return SW_OK;
    return check(self, "ncclCommCount", self->nccl.comm_count(self->clique->handle, &(int){0}));
}

static sw_status serve(sw_nccl_link *self)
{
    bool has_begun = false;
    for (uint32_t rings = self->work.rings; !self->is_stopping; rings = self->work.rings) {
        if (!has_begun && self->job != NO_JOB) {
            SW_TRY(begin_job(self));
            has_begun = true;
        }
        SW_TRY(ask_states(self));
        if (has_begun && !self->is_in_progress) {
            SW_TRY(end_job(self));
            has_begun = false;
            self->job = NO_JOB;
            ring_owner(self);
        }
        sw_doorbell_sleep(&self->work, rings, has_begun ? BUSY_POLL_S : IDLE_POLL_S);
    }
    return SW_OK;
}

/* When all went well no work is left, and the abort only frees what ncclCommDestroy would. */
static void *run(void *context)
{
    sw_nccl_link *self = context;
    if (serve(self) != SW_OK) {
        snprintf(self->failure, sizeof self->failure, "%s", sw_last_error());
        self->has_failed = true;
        ring_owner(self);
    }
    /* As a group, since each alone would wait for the others' kernels. */
    self->nccl.group_start();
    for (const sw_clique *clique = self->cliques; clique; clique = clique->next)
        if (clique->handle) self->nccl.comm_abort(clique->handle);
    self->nccl.group_end();
    self->has_aborted = true;
    let_go(self);
    return NULL;
}

/* Its owner. */

sw_status sw_nccl_link_open(const sw_nccl *nccl, const sw_device *device, sw_doorbell *doorbell,
                            sw_nccl_link **out)
{
    sw_nccl_link *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->nccl = *nccl;
    self->device = device;
    self->doorbell = doorbell;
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
    if (!link->is_stopping) link->stopped_at_s = sw_now_s();
    link->is_stopping = true;
    pthread_mutex_unlock(&link->ringing);
    sw_doorbell_ring(&link->work);
}

bool sw_nccl_link_await_abort(const sw_nccl_link *link)
{
    while (!link->has_aborted && sw_now_s() < link->stopped_at_s + ABORT_LIMIT_S)
        sw_sleep_s(ABORT_POLL_S);
    return link->has_aborted;
}

void sw_nccl_link_close(sw_nccl_link *link)
{
    sw_nccl_link_stop(link);
    struct timespec limit = sw_timespec(sw_unix_time_s() + ABORT_LIMIT_S);
    if (pthread_timedjoin_np(link->thread, NULL, &limit) != 0) pthread_detach(link->thread);
    let_go(link);
}

int sw_nccl_link_version(const sw_nccl_link *link)
{
    return link->nccl.version;
}

sw_status sw_nccl_link_make_id(const sw_nccl_link *link, sw_nccl_id *id)
{
    int result = link->nccl.get_unique_id(id);
    return result == SW_NCCL_SUCCESS ? SW_OK : failure_in(&link->nccl, "ncclGetUniqueId", result);
}

sw_clique *sw_nccl_link_cliques(const sw_nccl_link *link)
{
    return link->cliques;
}

bool sw_nccl_link_is_free(const sw_nccl_link *link)
{
    return link->job == NO_JOB;
}

sw_status sw_nccl_link_status(const sw_nccl_link *link, bool survives_losses)
{
    if (!link->has_failed) return SW_OK;
    return sw_set_error(survives_losses && link->may_blame_peer ? SW_ERR_PEER : SW_ERR_SYSTEM,
                        link->failure);
}

static void give(sw_nccl_link *link, job_kind job, sw_clique *clique)
{
    link->clique = clique;
    link->job = job;
    sw_doorbell_ring(&link->work);
}

void sw_nccl_link_join(sw_nccl_link *link, sw_clique *clique, const sw_nccl_id *id)
{
    clique->next = link->cliques;
    link->cliques = clique;
    link->id = *id;
    give(link, JOIN, clique);
}

void sw_nccl_link_run(sw_nccl_link *link, sw_clique *clique, sw_collective collective)
{
    link->collective = collective;
    give(link, RUN, clique);
}

void sw_nccl_link_ask(sw_nccl_link *link)
{
    give(link, ASK, NULL);
}
