/* The host transport over `send_on` and `receive_on`: a few threads serve all peers.
 *
 * Note on threads. Listeners take control frames from any peer. There are several, since a sender
 * may stop in the middle of one. Workers do three kinds of jobs, each with a limit of its own: they
 * send control frames, send transfers, and receive them. A frame's `ready_count` tells how many
 * transfers its sender has given a worker, and only those get a worker at the other end. So a
 * receiving worker always finishes, a sending one waits only for such a one, control frames wait
 * only for listeners, and no ranks wait for each other's threads.
 *
 * Note on leaving. A receive from any peer can't tell that one is gone. So each rank has a watcher,
 * which waits for the next rank's farewell, and fails if that rank dies. Its answer to the farewell
 * is a last frame for each of that rank's listeners. */
#include "comm/transport/host.h"
#include "comm/transport/meeting.h"

#define LISTENER_COUNT 4
/* Transfers with a peer take turns on these, so that the next is under way when one ends. */
#define BULK_CHANNEL_COUNT (SW_CHANNEL_COUNT - SW_FIRST_BULK_CHANNEL)
/* When no job of a kind ends for this long, its workers may be held by peers out of reach. */
#define STALL_S 0.5
#define LISTENER_RETRY_S 0.05
#define LAST_WORDS_S 1.0

enum {
    FRAME_CHANNEL,
    REST_CHANNEL,
    FAREWELL_CHANNEL
};

typedef enum job_kind {
    RECEIVE_TRANSFER, /* the first two are `is_send` */
    SEND_TRANSFER,
    SEND_CONTROL,
    JOB_KIND_COUNT
} job_kind;

static const struct {
    int usually, when_stalled;
} most_workers[JOB_KIND_COUNT] = {{6, 16}, {6, 16}, {4, 64}};

typedef struct peer_jobs {
    struct peer_jobs *next[JOB_KIND_COUNT];
    bool is_in_line[JOB_KIND_COUNT];
    uint32_t begun_counts[2]; /* [is_send]: the transfers that have got a worker */
    bool is_sending_control, is_called;
} peer_jobs;

/* The peers that wait for a worker. */
typedef struct job_line {
    peer_jobs *first, *last;
    int worker_count;
    double moved_at_s;
} job_line;

typedef struct crew {
    pthread_cond_t has_job, frame_was_read;
    job_line lines[JOB_KIND_COUNT];
    int idle_count;
    bool has_called_roll;
    bool is_closing;
    sw_frame_kind farewell;
    peer_jobs peers[];
} crew;

/* These two drop the lock meanwhile. */
static bool send_on(sw_host *host, int channel, int peer, const void *data, size_t size_bytes)
{
    pthread_mutex_unlock(&host->lock);
    bool moved = host->calls.send_on(host->calls.user, channel, peer, data, size_bytes);
    pthread_mutex_lock(&host->lock);
    return moved;
}

static bool receive_on(sw_host *host, int channel, int *peer, void *data, size_t size_bytes)
{
    pthread_mutex_unlock(&host->lock);
    bool moved = host->calls.receive_on(host->calls.user, channel, peer, data, size_bytes);
    pthread_mutex_lock(&host->lock);
    return moved;
}

/* Workers. */

static bool has_job(const sw_host *host, int peer, job_kind kind)
{
    const crew *self = host->way_state;
    const peer_jobs *jobs = &self->peers[peer];
    const sw_host_link *link = &host->links[peer];
    if (link->is_closed) return false;
    if (kind == SEND_CONTROL)
        return !jobs->is_sending_control &&
               (link->letter || jobs->is_called ||
                link->told_ready_count != jobs->begun_counts[SEND_TRANSFER]);
    uint32_t begun_count = jobs->begun_counts[kind];
    return !self->is_closing && begun_count != link->queues[kind].started_count &&
           begun_count - link->queues[kind].finished_count < BULK_CHANNEL_COUNT &&
           (kind == SEND_TRANSFER || sw_is_ahead(link->heard_ready_count, begun_count));
}

/* A kind of job that may have another worker now, or JOB_KIND_COUNT. */
static job_kind due_kind(const crew *self)
{
    for (int kind = JOB_KIND_COUNT - 1; kind >= 0; kind--) {
        const job_line *line = &self->lines[kind];
        if (line->first && (line->worker_count < most_workers[kind].usually ||
                            (line->worker_count < most_workers[kind].when_stalled &&
                             sw_now_s() > line->moved_at_s + STALL_S)))
            return (job_kind)kind;
    }
    return JOB_KIND_COUNT;
}

static void *work(void *context);

/* Finds one worker, who finds the next when it has taken its job. */
static void find_worker(sw_host *host)
{
    crew *self = host->way_state;
    if (due_kind(self) == JOB_KIND_COUNT) return;
    if (self->idle_count > 0)
        pthread_cond_signal(&self->has_job);
    else if (sw_host_start_thread(host, "sw-move", work, host) == SW_OK)
        self->idle_count++;
    else
        host->thread_failure = SW_ERR_SYSTEM;
}

static void line_up(sw_host *host, int peer)
{
    crew *self = host->way_state;
    peer_jobs *jobs = &self->peers[peer];
    for (int kind = 0; kind < JOB_KIND_COUNT; kind++) {
        job_line *line = &self->lines[kind];
        if (jobs->is_in_line[kind] || !has_job(host, peer, (job_kind)kind)) continue;
        jobs->is_in_line[kind] = true;
        jobs->next[kind] = NULL;
        *(line->first ? &line->last->next[kind] : &line->first) = jobs;
        line->last = jobs;
    }
}

static void notify_channels(sw_host *host, int peer)
{
    line_up(host, peer);
    find_worker(host);
}

static bool send_control(sw_host *host, int peer, peer_jobs *jobs)
{
    char rest[SW_CONTROL_CHUNK_BYTES];
    sw_frame frame = sw_host_pack(host, peer, jobs->begun_counts[SEND_TRANSFER], rest);
    jobs->is_called = false;
    jobs->is_sending_control = true;
    find_worker(host);
    bool works =
        send_on(host, FRAME_CHANNEL, peer, &frame, sizeof frame) &&
        (!sw_frame_has_rest(&frame) || send_on(host, REST_CHANNEL, peer, rest, frame.size_bytes));
    jobs->is_sending_control = false;
    return works;
}

static bool move_transfer(sw_host *host, int peer, peer_jobs *jobs, bool is_send)
{
    sw_host_parcel_queue *queue = &host->links[peer].queues[is_send];
    sw_host_parcel *parcel = queue->first;
    uint32_t number = jobs->begun_counts[is_send]++;
    for (uint32_t earlier = queue->finished_count; earlier != number; earlier++)
        parcel = parcel->next;
    int channel = SW_FIRST_BULK_CHANNEL + (int)(number % BULK_CHANNEL_COUNT);
    notify_channels(host, peer);
    bool works = is_send ? send_on(host, channel, peer, parcel->data, parcel->size_bytes)
                         : receive_on(host, channel, &peer, parcel->data, parcel->size_bytes);
    if (works) sw_host_finish(host, queue, parcel);
    return works;
}

static void do_job(sw_host *host, job_kind kind)
{
    crew *self = host->way_state;
    job_line *line = &self->lines[kind];
    peer_jobs *jobs = line->first;
    int peer = (int)(jobs - self->peers);
    line->first = jobs->next[kind];
    jobs->is_in_line[kind] = false;
    if (!has_job(host, peer, kind)) return;
    if (line->worker_count++ == 0) line->moved_at_s = sw_now_s();
    self->idle_count--;
    if (!(kind == SEND_CONTROL ? send_control(host, peer, jobs)
                               : move_transfer(host, peer, jobs, kind == SEND_TRANSFER)))
        sw_host_lose(host, peer);
    self->idle_count++;
    line->worker_count--;
    line->moved_at_s = sw_now_s();
    line_up(host, peer);
}

static void *work(void *context)
{
    sw_host *host = context;
    crew *self = host->way_state;
    pthread_mutex_lock(&host->lock);
    for (job_kind kind; (kind = due_kind(self)) != JOB_KIND_COUNT || !self->is_closing;) {
        if (kind == JOB_KIND_COUNT)
            pthread_cond_wait(&self->has_job, &host->lock);
        else
            do_job(host, kind);
    }
    self->idle_count--;
    sw_host_let_go(host);
    return NULL;
}

/* Listeners. */

static void read_frame(sw_host *host, int peer, const sw_frame *frame)
{
    crew *self = host->way_state;
    const sw_host_link *link = &host->links[peer];
    char rest[SW_CONTROL_CHUNK_BYTES];
    /* Another listener has the one before. If that never comes, the rest makes no sense. */
    while (frame->number != link->received_count) {
        if (self->is_closing) return;
        pthread_cond_wait(&self->frame_was_read, &host->lock);
    }
    if (frame->size_bytes > sizeof rest ||
        (sw_frame_has_rest(frame) &&
         !receive_on(host, REST_CHANNEL, &(int){peer}, rest, frame->size_bytes))) {
        sw_host_lose(host, peer);
        return;
    }
    sw_host_unpack(host, peer, frame, rest);
    pthread_cond_broadcast(&self->frame_was_read);
}

/* Some peer is gone, and a frame to each shows which. */
static void call_roll(sw_host *host)
{
    crew *self = host->way_state;
    for (int peer = 0; peer < host->base.size && !self->has_called_roll; peer++) {
        self->peers[peer].is_called = peer != host->base.rank;
        notify_channels(host, peer);
    }
    self->has_called_roll = true;
    pthread_mutex_unlock(&host->lock);
    sw_sleep_s(LISTENER_RETRY_S);
    pthread_mutex_lock(&host->lock);
}

static void *listen_for_frames(void *context)
{
    sw_host *host = context;
    const crew *self = host->way_state;
    pthread_mutex_lock(&host->lock);
    for (;;) {
        sw_frame frame;
        int peer = SW_ANY_PEER;
        bool works = receive_on(host, FRAME_CHANNEL, &peer, &frame, sizeof frame) && peer >= 0 &&
                     peer < host->base.size;
        if (works ? frame.kind != SW_FRAME_CONTROL : self->is_closing) break;
        if (works)
            read_frame(host, peer, &frame);
        else
            call_roll(host);
    }
    sw_host_let_go(host);
    return NULL;
}

/* Leaving. */

static void *watch_next_rank(void *context)
{
    sw_host *host = context;
    int next = (host->base.rank + 1) % host->base.size;
    uint32_t farewell;
    pthread_mutex_lock(&host->lock);
    bool works = receive_on(host, FAREWELL_CHANNEL, &(int){next}, &farewell, sizeof farewell);
    if (!works || farewell != SW_FRAME_FAREWELL) sw_host_lose(host, next);
    sw_frame last = {.kind = SW_FRAME_FAREWELL};
    for (int i = 0; works && i < LISTENER_COUNT; i++)
        works = send_on(host, FRAME_CHANNEL, next, &last, sizeof last);
    sw_host_let_go(host);
    return NULL;
}

static void *say_farewell(void *context)
{
    sw_host *host = context;
    const crew *self = host->way_state;
    int watcher = (host->base.rank + host->base.size - 1) % host->base.size;
    pthread_mutex_lock(&host->lock);
    uint32_t farewell = self->farewell;
    send_on(host, FAREWELL_CHANNEL, watcher, &farewell, sizeof farewell);
    sw_host_let_go(host);
    return NULL;
}

static void await_control_frames(sw_host *host, double end_s)
{
    const job_line *line = &((crew *)host->way_state)->lines[SEND_CONTROL];
    while ((line->first || line->worker_count > 0) && sw_now_s() < end_s) {
        find_worker(host);
        pthread_mutex_unlock(&host->lock);
        sw_sleep_s(1e-3);
        pthread_mutex_lock(&host->lock);
    }
}

static void close_channels(sw_host *host, bool clean, double end_s)
{
    crew *self = host->way_state;
    await_control_frames(host, clean ? end_s : (sw_now_s() + end_s) / 2);
    if (clean) {
        /* Until all have got here, some may still send to this rank. */
        sw_comm_config patience = {.timeout_s = end_s - sw_now_s()};
        pthread_mutex_unlock(&host->lock);
        (void)sw_transport_meet(&host->base, &patience, (int[SW_MEETING_VALUES]){0});
        pthread_mutex_lock(&host->lock);
    }
    self->is_closing = true;
    self->farewell = clean ? SW_FRAME_FAREWELL : SW_FRAME_DESERTION;
    pthread_cond_broadcast(&self->has_job);
    pthread_cond_broadcast(&self->frame_was_read);
    (void)sw_host_start_thread(host, "sw-farewell", say_farewell, host);
}

static sw_status start_channels(sw_host *host)
{
    crew *self = sw_calloc(1, sizeof *self + (size_t)host->base.size * sizeof(peer_jobs));
    if (!self) return SW_ERR_MEMORY;
    host->way_state = self;
    pthread_cond_init(&self->has_job, NULL);
    pthread_cond_init(&self->frame_was_read, NULL);
    for (int i = 0; i < LISTENER_COUNT; i++)
        SW_TRY(sw_host_start_thread(host, "sw-listen", listen_for_frames, host));
    return sw_host_start_thread(host, "sw-watch", watch_next_rank, host);
}

static void free_channels(sw_host *host)
{
    crew *self = host->way_state;
    pthread_cond_destroy(&self->has_job);
    pthread_cond_destroy(&self->frame_was_read);
    sw_free(self);
}

const sw_host_way sw_host_channels = {.start = start_channels,
                                      .notify = notify_channels,
                                      .poll = find_worker,
                                      .close = close_channels,
                                      .free = free_channels,
                                      .last_words_s = LAST_WORDS_S};
