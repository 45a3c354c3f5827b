/* Ranks on any hosts, over the caller's blocking send and receive.
 *
 * A link carries frames of one size. Bytes that don't fit in a frame follow it as a message of
 * their own. Data goes in pieces, so that signs of life can pass in between. */
#include <stdio.h>
#include <string.h>

#include "base/config.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "comm/transport/transport.h"

#define PIECE_BYTES ((size_t)8 << 20)
#define CLEAN_FAREWELL_S 10.0
#define HASTY_FAREWELL_S 1.0

typedef enum frame_kind {
    FRAME_CONTROL,
    FRAME_DATA,
    FRAME_FAREWELL,
    FRAME_DESERTION /* a farewell before the others were done */
} frame_kind;

typedef struct frame {
    uint32_t kind, size_bytes;
    char bytes[504];
} frame;

typedef struct control_chunk {
    size_t size_bytes;
    char bytes[SW_CONTROL_CHUNK_BYTES];
} control_chunk;

typedef struct buffer {
    char *data;
    size_t size_bytes;
} buffer;

/* What is left of the transfers in one direction. The transfers themselves belong to the
 * communicator, which frees them after a failure while a thread may still be blocked. */
typedef struct buffer_queue {
    buffer *items;
    size_t first, count, capacity;
    uint64_t started_count, finished_count;
} buffer_queue;

typedef struct host_transport host_transport;

typedef struct host_link {
    host_transport *owner;
    int peer;
    pthread_cond_t changed;
    control_chunk outgoing, incoming;
    buffer_queue queues[2]; /* indexed by is_send */
    bool is_closing, is_broken;
} host_link;

struct host_transport {
    sw_transport base;
    sw_doorbell doorbell;
    sw_host_transport calls;
    pthread_mutex_t lock;
    host_link *links;
    int next_reader;
    int user_count; /* the threads, and the communicator; the last one frees */
    frame_kind last_frame;
};

/* Unlocks. */
static void let_go(host_transport *self)
{
    bool is_last = --self->user_count == 0;
    pthread_mutex_unlock(&self->lock);
    if (!is_last) return;
    for (int peer = 0; self->links && peer < self->base.size; peer++) {
        pthread_cond_destroy(&self->links[peer].changed);
        sw_free(self->links[peer].queues[0].items);
        sw_free(self->links[peer].queues[1].items);
    }
    pthread_mutex_destroy(&self->lock);
    sw_free(self->links);
    sw_free(self);
}

/* Drops the lock meanwhile. */
static bool move(host_link *link, bool is_send, void *data, size_t size_bytes)
{
    host_transport *self = link->owner;
    const sw_host_transport *calls = &self->calls;
    pthread_mutex_unlock(&self->lock);
    bool moved = is_send ? calls->send(calls->user, link->peer, data, size_bytes)
                         : calls->receive(calls->user, link->peer, data, size_bytes);
    pthread_mutex_lock(&self->lock);
    return moved;
}

static bool move_frame(host_link *link, bool is_send, frame *head, char *bytes)
{
    bool fits = head->size_bytes <= sizeof head->bytes;
    if (fits)
        memcpy(is_send ? head->bytes : bytes, is_send ? bytes : head->bytes, head->size_bytes);
    if (is_send && !move(link, true, head, sizeof *head)) return false;
    return fits || move(link, is_send, bytes, head->size_bytes);
}

static bool move_piece(host_link *link, bool is_send, frame *head)
{
    buffer_queue *queue = &link->queues[is_send];
    if (queue->first == queue->count || head->size_bytes > queue->items[queue->first].size_bytes ||
        !move_frame(link, is_send, head, queue->items[queue->first].data))
        return false;
    buffer *rest = &queue->items[queue->first];
    rest->data += head->size_bytes;
    rest->size_bytes -= head->size_bytes;
    if (rest->size_bytes > 0) return true;
    queue->finished_count++;
    if (++queue->first == queue->count) queue->first = queue->count = 0;
    return true;
}

static void *end_thread(host_link *link, bool is_broken)
{
    link->is_broken |= is_broken;
    link->is_closing = true;
    pthread_cond_broadcast(&link->changed);
    let_go(link->owner);
    return NULL;
}

static void *send_frames(void *context)
{
    host_link *link = context;
    const buffer_queue *queue = &link->queues[true];
    bool works = true;
    pthread_mutex_lock(&link->owner->lock);
    while (works && (link->outgoing.size_bytes > 0 || !link->is_closing)) {
        if (link->outgoing.size_bytes > 0) {
            frame head = {FRAME_CONTROL, (uint32_t)link->outgoing.size_bytes, ""};
            works = move_frame(link, true, &head, link->outgoing.bytes);
            link->outgoing.size_bytes = 0;
        } else if (queue->first < queue->count) {
            size_t rest = queue->items[queue->first].size_bytes;
            frame head = {FRAME_DATA, (uint32_t)(rest < PIECE_BYTES ? rest : PIECE_BYTES), ""};
            works = move_piece(link, true, &head);
        } else {
            pthread_cond_wait(&link->changed, &link->owner->lock);
            continue;
        }
        sw_doorbell_ring(&link->owner->doorbell);
    }
    if (works) move(link, true, &(frame){.kind = link->owner->last_frame}, sizeof(frame));
    return end_thread(link, !works);
}

static bool receive_control(host_link *link, frame *head)
{
    while (link->incoming.size_bytes > 0 && !link->is_closing)
        pthread_cond_wait(&link->changed, &link->owner->lock);
    link->incoming.size_bytes = 0;
    if (head->size_bytes > sizeof link->incoming.bytes ||
        !move_frame(link, false, head, link->incoming.bytes))
        return false;
    link->incoming.size_bytes = head->size_bytes;
    return true;
}

static void *receive_frames(void *context)
{
    host_link *link = context;
    frame head;
    bool works = true;
    pthread_mutex_lock(&link->owner->lock);
    while (works && (works = move(link, false, &head, sizeof head)) && head.kind <= FRAME_DATA) {
        works =
            head.kind == FRAME_DATA ? move_piece(link, false, &head) : receive_control(link, &head);
        sw_doorbell_ring(&link->owner->doorbell);
    }
    return end_thread(link, !works || head.kind != FRAME_FAREWELL);
}

static sw_status host_write_control(sw_transport *base, int peer, const void *data,
                                    size_t size_bytes, size_t *taken_bytes)
{
    host_transport *self = (host_transport *)base;
    host_link *link = &self->links[peer];
    control_chunk *chunk = peer == base->rank ? &link->incoming : &link->outgoing;
    pthread_mutex_lock(&self->lock);
    *taken_bytes = link->is_closing ? size_bytes : 0;
    if (!link->is_closing && chunk->size_bytes == 0) {
        *taken_bytes = size_bytes < sizeof chunk->bytes ? size_bytes : sizeof chunk->bytes;
        memcpy(chunk->bytes, data, *taken_bytes);
        chunk->size_bytes = *taken_bytes;
        pthread_cond_broadcast(&link->changed);
        if (peer == base->rank) sw_doorbell_ring(&self->doorbell);
    }
    pthread_mutex_unlock(&self->lock);
    return SW_OK;
}

static sw_status host_read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    host_transport *self = (host_transport *)base;
    *size_bytes = 0;
    pthread_mutex_lock(&self->lock);
    for (int tried = 0; tried < base->size && *size_bytes == 0; tried++) {
        host_link *link = &self->links[self->next_reader];
        self->next_reader = (self->next_reader + 1) % base->size;
        if (link->incoming.size_bytes == 0) continue;
        *peer = link->peer;
        *size_bytes = link->incoming.size_bytes;
        memcpy(chunk, link->incoming.bytes, *size_bytes);
        link->incoming.size_bytes = 0;
        pthread_cond_broadcast(&link->changed);
    }
    pthread_mutex_unlock(&self->lock);
    return SW_OK;
}

/* Room for more than a step has under way, so that a steady one allocates nothing. */
static sw_status make_room(buffer_queue *queue)
{
    if (queue->first > 0 && queue->count == queue->capacity) {
        queue->count -= queue->first;
        memmove(queue->items, queue->items + queue->first, queue->count * sizeof *queue->items);
        queue->first = 0;
    }
    return sw_reserve(&queue->items, &queue->capacity,
                      (size_t)sw_max((int64_t)queue->count + 1, 64), sizeof *queue->items);
}

static sw_status host_start(sw_transport *base, sw_transfer *transfer)
{
    host_transport *self = (host_transport *)base;
    host_link *link = &self->links[transfer->peer];
    buffer_queue *queue = &link->queues[transfer->is_send];
    pthread_mutex_lock(&self->lock);
    sw_status status = make_room(queue);
    transfer->progress = ++queue->started_count;
    if (status == SW_OK)
        queue->items[queue->count++] = (buffer){transfer->data, transfer->size_bytes};
    pthread_cond_broadcast(&link->changed);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static sw_status host_advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    host_transport *self = (host_transport *)base;
    const buffer_queue *queue = &self->links[transfer->peer].queues[transfer->is_send];
    pthread_mutex_lock(&self->lock);
    *moved = *done = queue->finished_count >= transfer->progress;
    pthread_mutex_unlock(&self->lock);
    return SW_OK;
}

static bool host_has_died(sw_transport *base, int peer, char *how, size_t capacity)
{
    host_transport *self = (host_transport *)base;
    pthread_mutex_lock(&self->lock);
    bool is_broken = self->links[peer].is_broken;
    pthread_mutex_unlock(&self->lock);
    if (is_broken) snprintf(how, capacity, "died, left early, or lost its connection");
    return is_broken;
}

static void host_leave(sw_transport *base, bool clean)
{
    host_transport *self = (host_transport *)base;
    double end_s = sw_now_s() + (clean ? CLEAN_FAREWELL_S : HASTY_FAREWELL_S);
    pthread_mutex_lock(&self->lock);
    if (!clean) self->last_frame = FRAME_DESERTION;
    for (int peer = 0; self->links && peer < base->size; peer++) {
        self->links[peer].is_closing = true;
        pthread_cond_broadcast(&self->links[peer].changed);
    }
    while (self->user_count > 1 && sw_now_s() < end_s) {
        pthread_mutex_unlock(&self->lock);
        sw_sleep_s(1e-3);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

static void host_destroy(sw_transport *base, bool clean)
{
    host_transport *self = (host_transport *)base;
    host_leave(base, clean);
    pthread_mutex_lock(&self->lock);
    let_go(self);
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
};

static sw_status start_thread(host_link *link, const char *name, void *(*run)(void *))
{
    pthread_t thread;
    SW_TRY(sw_thread_start(&thread, name, run, link));
    pthread_detach(thread);
    link->owner->user_count++;
    return SW_OK;
}

/* Locked. */
static sw_status start_links(host_transport *self)
{
    self->links = sw_calloc((size_t)self->base.size, sizeof *self->links);
    if (!self->links) return SW_ERR_MEMORY;
    for (int peer = 0; peer < self->base.size; peer++) {
        self->links[peer].owner = self;
        self->links[peer].peer = peer;
        pthread_cond_init(&self->links[peer].changed, NULL);
    }
    for (int peer = 0; peer < self->base.size; peer++) {
        if (peer == self->base.rank) continue;
        SW_TRY(start_thread(&self->links[peer], "sw-send", send_frames));
        SW_TRY(start_thread(&self->links[peer], "sw-receive", receive_frames));
    }
    return SW_OK;
}

static sw_status check_calls(const sw_host_transport *calls)
{
    if (!calls->send || !calls->receive)
        return SW_FAIL(SW_ERR_ARGUMENT, "sw_host_transport needs both send and receive");
    if (calls->rank < 0 || calls->rank >= calls->size || calls->local_rank < 0 ||
        calls->local_rank >= calls->local_size || calls->host_count < 1 ||
        calls->local_size + calls->host_count - 1 > calls->size)
        return SW_FAIL(
            SW_ERR_ARGUMENT, "there can be no rank %d of %d that is %d of %d on one of %d hosts",
            calls->rank, calls->size, calls->local_rank, calls->local_size, calls->host_count);
    return SW_OK;
}

sw_status sw_transport_host_create(const sw_host_transport *theirs, sw_transport **out)
{
    sw_host_transport calls = SW_HOST_TRANSPORT_INIT;
    SW_TRY(sw_config_read(&calls, theirs, "sw_host_transport"));
    SW_TRY(check_calls(&calls));
    host_transport *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base = (sw_transport){.ops = &host_ops,
                                .rank = calls.rank,
                                .size = calls.size,
                                .local_rank = calls.local_rank,
                                .local_size = calls.local_size,
                                .host_count = calls.host_count,
                                .host_size = 1,
                                .doorbell = &self->doorbell,
                                .keeps_buffers = true};
    self->calls = calls;
    self->user_count = 1;
    self->last_frame = FRAME_FAREWELL;
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_lock(&self->lock);
    sw_status status = start_links(self);
    pthread_mutex_unlock(&self->lock);
    if (status == SW_OK)
        *out = &self->base;
    else
        host_destroy(&self->base, false);
    return status;
}
