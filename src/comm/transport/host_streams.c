/* The host transport over `send` and `receive`: a stream and a thread for each peer and direction.
 *
 * Note on credits. Data shares the stream with control frames, so it must never arrive before it
 * has somewhere to go. A frame's `ready_count` tells how many receives its sender has started, and
 * only so many transfers are sent. They go in pieces, so that control frames pass in between. */
#include "comm/transport/host.h"

#define PIECE_BYTES ((size_t)2 << 20)

typedef struct stream_pair {
    sw_host *host;
    int peer;
    pthread_cond_t changed;
    sw_frame_kind last_frame; /* SW_FRAME_CONTROL until it is time for one */
} stream_pair;

/* Drops the lock meanwhile. */
static bool move(const stream_pair *self, bool is_send, void *data, size_t size_bytes)
{
    const sw_host_transport *calls = &self->host->calls;
    pthread_mutex_unlock(&self->host->lock);
    bool moved = is_send ? calls->send(calls->user, self->peer, data, size_bytes)
                         : calls->receive(calls->user, self->peer, data, size_bytes);
    pthread_mutex_lock(&self->host->lock);
    return moved;
}

static bool move_piece(const stream_pair *self, bool is_send, size_t size_bytes)
{
    sw_host_parcel_queue *queue = &self->host->links[self->peer].queues[is_send];
    sw_host_parcel *parcel = queue->first;
    if (!parcel || size_bytes > parcel->size_bytes ||
        (size_bytes > 0 && !move(self, is_send, parcel->data, size_bytes)))
        return false;
    parcel->data += size_bytes;
    parcel->size_bytes -= size_bytes;
    if (parcel->size_bytes == 0) sw_host_finish(self->host, queue, parcel);
    return true;
}

static bool send_control(const stream_pair *self, uint32_t ready_count)
{
    char rest[SW_CONTROL_CHUNK_BYTES];
    sw_frame frame = sw_host_pack(self->host, self->peer, ready_count, rest);
    return move(self, true, &frame, sizeof frame) &&
           (!sw_frame_has_rest(&frame) || move(self, true, rest, frame.size_bytes));
}

static bool send_piece(const stream_pair *self, size_t rest_bytes)
{
    sw_frame frame = {.kind = SW_FRAME_DATA,
                      .size_bytes =
                          (uint32_t)(rest_bytes < PIECE_BYTES ? rest_bytes : PIECE_BYTES)};
    return move(self, true, &frame, sizeof frame) && move_piece(self, true, frame.size_bytes);
}

static void close_pair(stream_pair *self, sw_frame_kind last_frame)
{
    if (self->last_frame == SW_FRAME_CONTROL) self->last_frame = last_frame;
    self->host->links[self->peer].is_closed = true;
    pthread_cond_signal(&self->changed);
}

static void *send_frames(void *context)
{
    stream_pair *self = context;
    sw_host *host = self->host;
    const sw_host_link *link = &host->links[self->peer];
    const sw_host_parcel_queue *sends = &link->queues[true], *receives = &link->queues[false];
    bool works = true;
    pthread_mutex_lock(&host->lock);
    while (works && (link->letter || self->last_frame == SW_FRAME_CONTROL)) {
        if (link->letter || link->told_ready_count != receives->started_count)
            works = send_control(self, receives->started_count);
        else if (sends->first && sw_is_ahead(link->heard_ready_count, sends->finished_count))
            works = send_piece(self, sends->first->size_bytes);
        else
            pthread_cond_wait(&self->changed, &host->lock);
    }
    /* The receiving thread reports a peer that is gone, once it has read its last words. */
    if (works) move(self, true, &(sw_frame){.kind = self->last_frame}, sizeof(sw_frame));
    close_pair(self, SW_FRAME_FAREWELL);
    sw_host_let_go(host);
    return NULL;
}

static bool receive_control(const stream_pair *self, const sw_frame *frame)
{
    char rest[SW_CONTROL_CHUNK_BYTES];
    if (frame->size_bytes > sizeof rest ||
        (sw_frame_has_rest(frame) && !move(self, false, rest, frame->size_bytes)))
        return false;
    sw_host_unpack(self->host, self->peer, frame, rest);
    return true;
}

static void *receive_frames(void *context)
{
    stream_pair *self = context;
    sw_host *host = self->host;
    sw_frame frame;
    bool works = true;
    pthread_mutex_lock(&host->lock);
    while (works && (works = move(self, false, &frame, sizeof frame)) &&
           frame.kind <= SW_FRAME_DATA)
        works = frame.kind == SW_FRAME_DATA ? move_piece(self, false, frame.size_bytes)
                                            : receive_control(self, &frame);
    if (!works || frame.kind != SW_FRAME_FAREWELL) sw_host_lose(host, self->peer);
    close_pair(self, SW_FRAME_FAREWELL);
    sw_host_let_go(host);
    return NULL;
}

static stream_pair *pair_with(const sw_host *host, int peer)
{
    return (stream_pair *)host->way_state + peer;
}

static sw_status start_streams(sw_host *host)
{
    host->way_state = sw_calloc((size_t)host->base.size, sizeof(stream_pair));
    if (!host->way_state) return SW_ERR_MEMORY;
    for (int peer = 0; peer < host->base.size; peer++) {
        *pair_with(host, peer) = (stream_pair){.host = host, .peer = peer};
        pthread_cond_init(&pair_with(host, peer)->changed, NULL);
    }
    for (int peer = 0; peer < host->base.size; peer++) {
        if (peer == host->base.rank) continue;
        SW_TRY(sw_host_start_thread(host, "sw-send", send_frames, pair_with(host, peer)));
        SW_TRY(sw_host_start_thread(host, "sw-receive", receive_frames, pair_with(host, peer)));
    }
    return SW_OK;
}

static void notify_streams(sw_host *host, int peer)
{
    pthread_cond_signal(&pair_with(host, peer)->changed);
}

static void close_streams(sw_host *host, bool clean, double end_s)
{
    (void)end_s;
    for (int peer = 0; peer < host->base.size; peer++)
        close_pair(pair_with(host, peer), clean ? SW_FRAME_FAREWELL : SW_FRAME_DESERTION);
}

static void free_streams(sw_host *host)
{
    for (int peer = 0; peer < host->base.size; peer++)
        pthread_cond_destroy(&pair_with(host, peer)->changed);
    sw_free(host->way_state);
}

const sw_host_way sw_host_streams = {
    .start = start_streams, .notify = notify_streams, .close = close_streams, .free = free_streams};
