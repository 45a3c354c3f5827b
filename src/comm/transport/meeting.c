#include "comm/transport/meeting.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

#define SHORTEST_PAUSE_S 50e-6
#define LONGEST_PAUSE_S 0.02
#define WARNING_S 10.0

typedef struct meeting {
    sw_transport *transport;
    const sw_comm_config *config;
    double start_s;
    bool has_warned;
    int ours[SW_MEETING_VALUES], theirs[SW_MEETING_VALUES];
} meeting;

static sw_status watch(meeting *self, int peer, double waited_s)
{
    sw_transport *transport = self->transport;
    const sw_comm_config *config = self->config;
    char text[160];
    for (int rank = 0; transport->ops->has_died && rank < transport->size; rank++)
        if (rank != transport->rank && transport->ops->has_died(transport, rank, text, sizeof text))
            return SW_FAIL(SW_ERR_PEER, "rank %d %s", rank, text);
    if (config->interrupted && config->interrupted(config->user))
        return SW_FAIL(SW_ERR_INTERRUPTED, "interrupted while waiting for rank %d", peer);
    bool is_late = waited_s >= config->timeout_s;
    if (!is_late && (waited_s < WARNING_S || self->has_warned || !config->warn)) return SW_OK;
    snprintf(text, sizeof text,
             "rank %d has waited %.0f s to be joined by rank %d, or by one that it waits for",
             transport->rank, waited_s, peer);
    if (is_late) return SW_FAIL(SW_ERR_TIMEOUT, "timeout: %s", text);
    self->has_warned = true;
    config->warn(config->user, text);
    return SW_OK;
}

static sw_status move(meeting *self, int peer, bool is_send)
{
    sw_transport *transport = self->transport;
    sw_transfer transfer = {.peer = peer,
                            .is_send = is_send,
                            .data = (char *)(is_send ? self->ours : self->theirs),
                            .size_bytes = sizeof self->ours};
    if (transport->ops->start) SW_TRY(transport->ops->start(transport, &transfer));
    for (double start_s = sw_now_s();;) {
        uint32_t rings = transport->doorbell->rings;
        bool moved, done;
        SW_TRY(transport->ops->advance(transport, &transfer, &moved, &done));
        if (done) break;
        SW_TRY(watch(self, peer, sw_now_s() - self->start_s));
        double pause_s = SHORTEST_PAUSE_S + (sw_now_s() - start_s) / 8;
        sw_doorbell_sleep(transport->doorbell, rings,
                          pause_s < LONGEST_PAUSE_S ? pause_s : LONGEST_PAUSE_S);
    }
    for (int i = 0; !is_send && i < SW_MEETING_VALUES; i++)
        self->ours[i] = (int)sw_min(self->ours[i], self->theirs[i]);
    return SW_OK;
}

static sw_status go_up_and_down(meeting *self)
{
    int rank = self->transport->rank, first_child = 2 * rank + 1;
    int children_end = (int)sw_min(first_child + 2, self->transport->size);
    for (int child = first_child; child < children_end; child++) SW_TRY(move(self, child, false));
    if (rank > 0) SW_TRY(move(self, (rank - 1) / 2, true));
    if (rank > 0) SW_TRY(move(self, (rank - 1) / 2, false));
    for (int child = first_child; child < children_end; child++) SW_TRY(move(self, child, true));
    return SW_OK;
}

sw_status sw_transport_meet(sw_transport *transport, const sw_comm_config *config,
                            int values[SW_MEETING_VALUES])
{
    meeting *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    *self = (meeting){.transport = transport, .config = config, .start_s = sw_now_s()};
    memcpy(self->ours, values, sizeof self->ours);
    sw_status status = go_up_and_down(self);
    memcpy(values, self->ours, sizeof self->ours);
    if (status == SW_OK || !transport->keeps_buffers) sw_free(self);
    return status;
}
