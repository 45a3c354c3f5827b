#include "train/job/lead.h"

#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "comm/comm.h"

#define ROLL_CALL_INTERVAL_S 0.25

static const sw_call leading = {"waiting for each host's first rank", 0};

/* While a task makes progress the ranks hold roll calls, and stop once nobody is busy. */
typedef struct watch {
    sw_comm *comm;
    const sw_observer *observer;
    double last_call_s;
} watch;

static bool anyone_is_busy(sw_comm *comm, bool busy)
{
    /* After a failure the communicator fails again in the caller's next call. */
    return sw_any(comm, leading, &busy) == SW_OK && busy;
}

static void on_progress(void *context, const char *name, int64_t done, int64_t total)
{
    watch *state = context;
    sw_observer_progress(state->observer, name, done, total);
    if (sw_now_s() - state->last_call_s < ROLL_CALL_INTERVAL_S) return;
    anyone_is_busy(state->comm, true);
    state->last_call_s = sw_now_s();
}

static void on_notice(void *context, const char *message)
{
    const watch *state = context;
    sw_observer_notice(state->observer, message);
}

static sw_status run_watched(sw_comm *comm, bool takes_part, sw_lead_task task, void *context,
                             const sw_observer *observer)
{
    watch state = {comm, observer, sw_now_s()};
    const sw_observer watched = {on_progress, on_notice, &state};
    sw_status status = takes_part ? task(context, &watched) : SW_OK;
    while (anyone_is_busy(comm, false)) continue;
    return sw_comm_agree(comm, status);
}

sw_status sw_lead(sw_comm *comm, sw_lead_task task, void *context, const sw_observer *observer)
{
    return run_watched(comm, sw_comm_local_rank(comm) == 0, task, context, observer);
}

sw_status sw_lead_follow(sw_comm *comm, sw_lead_task task, void *context,
                         const sw_observer *observer)
{
    return run_watched(comm, sw_comm_local_rank(comm) != 0, task, context, observer);
}

typedef struct offer {
    uint64_t subject; /* on this host */
    uint64_t digest;  /* of the note; 0 if the rank offers none */
} offer;

static offer offer_of(const sw_comm *comm, int rank)
{
    return *(const offer *)sw_exchanged(comm, rank).data;
}

/* The note of the nearest rank up to this one that has the same subject, or 0. */
static uint64_t wanted_digest(const sw_comm *comm, uint64_t subject)
{
    for (int rank = sw_comm_rank(comm); rank >= 0; rank--)
        if (offer_of(comm, rank).digest && offer_of(comm, rank).subject == subject)
            return offer_of(comm, rank).digest;
    return 0;
}

static int first_holder(const sw_comm *comm, uint64_t digest)
{
    for (int rank = 0; digest && rank < sw_comm_size(comm); rank++)
        if (offer_of(comm, rank).digest == digest) return rank;
    return -1;
}

sw_status sw_lead_pass_on(sw_comm *comm, uint64_t subject, sw_buffer *note)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    offer mine = {XXH3_64bits_withSeed(host, sizeof host, subject), 0};
    if (note->size && sw_comm_local_size(comm) > 1)
        mine.digest = XXH3_64bits(note->data, note->size) | 1;
    SW_TRY(sw_exchange(comm, leading, (sw_bytes){&mine, sizeof mine}, false));

    /* As a rule all hosts have the same note, which then travels once. */
    int holder = first_holder(comm, wanted_digest(comm, mine.subject));
    size_t size = holder == sw_comm_rank(comm) ? note->size : 0;
    SW_TRY(sw_exchange(comm, leading, (sw_bytes){note->data, size}, true));
    sw_bytes theirs = holder >= 0 && !note->size ? sw_exchanged(comm, holder) : (sw_bytes){0};
    return sw_comm_agree(comm,
                         theirs.size ? sw_buffer_append(note, theirs.data, theirs.size) : SW_OK);
}
