/* Ranks on any hosts, over the caller's functions: the communicator's side. See host.h. */
#include "comm/transport/host.h"

#include <stdio.h>
#include <string.h>

#include "base/config.h"
#include "base/thread.h"

/* More than a step has under way, so that a steady one allocates nothing. */
#define LETTERS_A_BATCH 16
#define PARCELS_A_BATCH 1024
#define FIRST_ARRIVALS_BYTES ((size_t)512 << 10)

#define CLEAN_FAREWELL_S 10.0
#define HASTY_FAREWELL_S 1.0

/* Its bytes follow. */
typedef struct arrival {
    int peer;
    uint32_t size_bytes;
} arrival;

sw_status sw_host_start_thread(sw_host *host, const char *name, void *(*run)(void *), void *context)
{
    pthread_t thread;
    SW_TRY(sw_thread_start(&thread, name, run, context));
    pthread_detach(thread);
    host->user_count++;
    return SW_OK;
}

void sw_host_let_go(sw_host *host)
{
    bool is_last = --host->user_count == 0;
    pthread_mutex_unlock(&host->lock);
    if (!is_last) return;
    if (host->way_state) host->way->free(host);
    pthread_mutex_destroy(&host->lock);
    sw_spares_free(&host->letters);
    sw_spares_free(&host->parcels);
    sw_free(host->arrivals);
    sw_free(host->links);
    sw_free(host);
}

/* The threads must never wait for the communicator to read, so there is no limit. */
static void deliver(sw_host *self, int peer, const void *data, size_t size_bytes)
{
    arrival head = {peer, (uint32_t)size_bytes};
    size_t unread = self->arrivals_end - self->arrivals_start;
    if (self->arrivals_start >= unread) {
        memmove(self->arrivals, self->arrivals + self->arrivals_start, unread);
        self->arrivals_start = 0;
        self->arrivals_end = unread;
    }
    size_t end = self->arrivals_end + sizeof head + size_bytes;
    if (sw_reserve(&self->arrivals, &self->arrivals_capacity, end, 1) == SW_OK) {
        memcpy(self->arrivals + self->arrivals_end, &head, sizeof head);
        memcpy(self->arrivals + end - size_bytes, data, size_bytes);
        self->arrivals_end = end;
    } else {
        self->thread_failure = SW_ERR_MEMORY;
    }
    sw_doorbell_ring(self->doorbell);
}

static void drop_letter(sw_host *self, sw_host_link *link)
{
    bool was_full = link->letter->size_bytes == sizeof link->letter->bytes;
    sw_spares_give(&self->letters, link->letter);
    link->letter = NULL;
    if (was_full) sw_doorbell_ring(self->doorbell);
}

sw_frame sw_host_pack(sw_host *host, int peer, uint32_t ready_count, char *rest)
{
    sw_host_link *link = &host->links[peer];
    sw_frame frame = {SW_FRAME_CONTROL, 0, link->sent_count++, ready_count, ""};
    link->told_ready_count = ready_count;
    if (!link->letter) return frame;
    frame.size_bytes = (uint32_t)link->letter->size_bytes;
    memcpy(sw_frame_has_rest(&frame) ? rest : frame.bytes, link->letter->bytes, frame.size_bytes);
    drop_letter(host, link);
    return frame;
}

void sw_host_unpack(sw_host *host, int peer, const sw_frame *frame, const char *rest)
{
    host->links[peer].received_count++;
    host->links[peer].heard_ready_count = frame->ready_count;
    if (frame->size_bytes > 0 && !host->is_leaving)
        deliver(host, peer, sw_frame_has_rest(frame) ? rest : frame->bytes, frame->size_bytes);
    host->way->notify(host, peer);
}

void sw_host_finish(sw_host *host, sw_host_parcel_queue *queue, sw_host_parcel *parcel)
{
    parcel->is_finished = true;
    while (queue->first && queue->first->is_finished) {
        sw_host_parcel *oldest = queue->first;
        queue->first = oldest->next;
        queue->finished_count++;
        sw_spares_give(&host->parcels, oldest);
    }
    sw_doorbell_ring(host->doorbell);
}

/* Others may leave because of the first, and are not to be taken for the cause. */
void sw_host_lose(sw_host *host, int peer)
{
    sw_host_link *link = &host->links[peer];
    link->is_closed = true;
    if (link->letter) drop_letter(host, link);
    if (host->lost_peer >= 0) return;
    host->lost_peer = peer;
    host->lost_at_s = sw_now_s();
}

static sw_status add_to_letter(sw_host *self, int peer, const void *data, size_t *size_bytes)
{
    sw_host_link *link = &self->links[peer];
    if (!link->letter) {
        link->letter = sw_spares_take(&self->letters);
        if (!link->letter) return SW_ERR_MEMORY;
        link->letter->size_bytes = 0;
    }
    size_t room = sizeof link->letter->bytes - link->letter->size_bytes;
    if (*size_bytes > room) *size_bytes = room;
    memcpy(link->letter->bytes + link->letter->size_bytes, data, *size_bytes);
    link->letter->size_bytes += *size_bytes;
    self->way->notify(self, peer);
    return SW_OK;
}

static sw_status host_write_control(sw_transport *base, int peer, const void *data,
                                    size_t size_bytes, size_t *taken_bytes)
{
    sw_host *self = (sw_host *)base;
    sw_status status = SW_OK;
    *taken_bytes = size_bytes < SW_CONTROL_CHUNK_BYTES ? size_bytes : SW_CONTROL_CHUNK_BYTES;
    pthread_mutex_lock(&self->lock);
    if (peer == base->rank)
        deliver(self, peer, data, *taken_bytes);
    else if (!self->links[peer].is_closed)
        status = add_to_letter(self, peer, data, taken_bytes);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static sw_status check_threads(sw_host *self)
{
    if (self->way->poll) self->way->poll(self);
    if (self->thread_failure == SW_OK) return SW_OK;
    return SW_FAIL(self->thread_failure, "could not get %s for the messages of other hosts",
                   self->thread_failure == SW_ERR_MEMORY ? "memory" : "a thread");
}

static sw_status host_read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    sw_host *self = (sw_host *)base;
    arrival head = {0};
    pthread_mutex_lock(&self->lock);
    sw_status status = check_threads(self);
    if (self->arrivals_start < self->arrivals_end) {
        memcpy(&head, self->arrivals + self->arrivals_start, sizeof head);
        memcpy(chunk, self->arrivals + self->arrivals_start + sizeof head, head.size_bytes);
        self->arrivals_start += sizeof head + head.size_bytes;
    }
    pthread_mutex_unlock(&self->lock);
    *peer = head.peer;
    *size_bytes = head.size_bytes;
    return status;
}

static sw_status host_start(sw_transport *base, sw_transfer *transfer)
{
    sw_host *self = (sw_host *)base;
    sw_host_parcel_queue *queue = &self->links[transfer->peer].queues[transfer->is_send];
    pthread_mutex_lock(&self->lock);
    sw_host_parcel *parcel = sw_spares_take(&self->parcels);
    transfer->progress = queue->started_count + 1;
    if (parcel) {
        *parcel = (sw_host_parcel){.data = transfer->data, .size_bytes = transfer->size_bytes};
        *(queue->first ? &queue->last->next : &queue->first) = parcel;
        queue->last = parcel;
        queue->started_count++;
        self->way->notify(self, transfer->peer);
    }
    pthread_mutex_unlock(&self->lock);
    return parcel ? SW_OK : SW_ERR_MEMORY;
}

static sw_status host_advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    sw_host *self = (sw_host *)base;
    const sw_host_parcel_queue *queue = &self->links[transfer->peer].queues[transfer->is_send];
    pthread_mutex_lock(&self->lock);
    *moved = *done = !sw_is_ahead((uint32_t)transfer->progress, queue->finished_count);
    sw_status status = check_threads(self);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static bool host_has_died(sw_transport *base, int peer, char *how, size_t capacity)
{
    sw_host *self = (sw_host *)base;
    pthread_mutex_lock(&self->lock);
    bool is_lost =
        peer == self->lost_peer && sw_now_s() >= self->lost_at_s + self->way->last_words_s;
    pthread_mutex_unlock(&self->lock);
    if (is_lost) snprintf(how, capacity, "died, left early, or lost its connection");
    return is_lost;
}

static void host_use_doorbell(sw_transport *base, sw_doorbell *doorbell)
{
    sw_host *self = (sw_host *)base;
    pthread_mutex_lock(&self->lock);
    self->doorbell = doorbell;
    pthread_mutex_unlock(&self->lock);
}

static void host_leave(sw_transport *base, bool clean)
{
    sw_host *self = (sw_host *)base;
    double end_s = sw_now_s() + (clean ? CLEAN_FAREWELL_S : HASTY_FAREWELL_S);
    host_use_doorbell(base, &self->own_doorbell);
    pthread_mutex_lock(&self->lock);
    bool is_first_time = !self->is_leaving;
    self->is_leaving = true;
    if (is_first_time && self->way_state) self->way->close(self, clean, end_s);
    while (is_first_time && self->user_count > 1 && sw_now_s() < end_s) {
        if (self->way->poll) self->way->poll(self);
        pthread_mutex_unlock(&self->lock);
        sw_sleep_s(1e-3);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

static void host_destroy(sw_transport *base, bool clean)
{
    sw_host *self = (sw_host *)base;
    host_leave(base, clean);
    pthread_mutex_lock(&self->lock);
    sw_host_let_go(self);
}

static const sw_transport_ops host_ops = {
    .name = "host",
    .write_control = host_write_control,
    .read_control = host_read_control,
    .start = host_start,
    .advance = host_advance,
    .destroy = host_destroy,
    .leave = host_leave,
    .has_died = host_has_died,
    .use_doorbell = host_use_doorbell,
};

static sw_status check_calls(const sw_host_transport *calls)
{
    if (!calls->send_on != !calls->receive_on)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "sw_host_transport needs both send_on and receive_on, or neither");
    if (!calls->send_on && (!calls->send || !calls->receive))
        return SW_FAIL(SW_ERR_ARGUMENT, "sw_host_transport needs both send and receive");
    if (calls->rank < 0 || calls->rank >= calls->size || calls->local_rank < 0 ||
        calls->local_rank >= calls->local_size || calls->host_count < 1 ||
        calls->local_size + calls->host_count - 1 > calls->size)
        return SW_FAIL(
            SW_ERR_ARGUMENT, "there can be no rank %d of %d that is %d of %d on one of %d hosts",
            calls->rank, calls->size, calls->local_rank, calls->local_size, calls->host_count);
    return SW_OK;
}

static sw_status start(sw_host *self)
{
    self->links = sw_calloc((size_t)self->base.size, sizeof *self->links);
    if (!self->links) return SW_ERR_MEMORY;
    SW_TRY(sw_spares_add_batch(&self->letters));
    SW_TRY(sw_spares_add_batch(&self->parcels));
    SW_TRY(sw_reserve(&self->arrivals, &self->arrivals_capacity, FIRST_ARRIVALS_BYTES, 1));
    return self->way->start(self);
}

sw_status sw_transport_host_create(const sw_host_transport *theirs, const sw_comm_config *config,
                                   sw_transport **out)
{
    sw_host_transport calls = SW_HOST_TRANSPORT_INIT;
    SW_TRY(sw_config_read(&calls, theirs, "sw_host_transport"));
    SW_TRY(check_calls(&calls));
    sw_host *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    *self = (sw_host){
        .base = {.ops = &host_ops,
                 .rank = calls.rank,
                 .size = calls.size,
                 .local_rank = calls.local_rank,
                 .local_size = calls.local_size,
                 .host_count = calls.host_count,
                 .doorbell = &self->own_doorbell,
                 .keeps_buffers = true},
        .calls = calls,
        /* A rank alone needs no thread, and so calls nothing. */
        .way = calls.send_on && calls.size > 1 ? &sw_host_channels : &sw_host_streams,
        .user_count = 1,
        .doorbell = &self->own_doorbell,
        .letters = {.item_bytes = sizeof(sw_letter), .batch_count = LETTERS_A_BATCH},
        .parcels = {.item_bytes = sizeof(sw_host_parcel), .batch_count = PARCELS_A_BATCH},
        .lost_peer = -1,
    };
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_lock(&self->lock);
    sw_status status = start(self);
    pthread_mutex_unlock(&self->lock);
    if (status == SW_OK)
        return sw_transport_add_shared_memory(&self->base, calls.shared_memory_fd, false, config,
                                              out);
    host_destroy(&self->base, false);
    return status;
}
