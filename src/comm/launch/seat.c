/* The membership of a rank under our launcher. See the note in roster.h. */
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "comm/launch/roster.h"
#include "comm/membership.h"

#define TICK_MS 100

typedef struct seat {
    sw_membership base;
    int socket;
    sw_segment *segment; /* the present world's, for its news */
} seat;

static sw_status tell(const seat *self, const sw_notice *notice)
{
    if (sw_notice_send(self->socket, notice, -1)) return SW_OK;
    return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not reach the launcher");
}

/* The launcher keeps the time, since it knows who is missing and why. */
static sw_status await_answer(const seat *self, const sw_comm_config *config, sw_notice *answer,
                              int *fd)
{
    for (;;) {
        if (sw_notice_receive(self->socket, answer, fd)) {
            if (answer->kind != SW_NOTICE_WARNING) return SW_OK;
            if (config->warn) config->warn(config->user, answer->text);
        } else if (errno != EAGAIN && errno != EINTR) {
            return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "the launcher has given this rank up");
        }
        if (config->interrupted && config->interrupted(config->user))
            return SW_FAIL(SW_ERR_INTERRUPTED, "interrupted while waiting for the other ranks");
        poll(&(struct pollfd){.fd = self->socket, .events = POLLIN}, 1, TICK_MS);
    }
}

static sw_status enter(seat *self, const sw_notice *world, int fd, sw_transport **out)
{
    sw_segment *segment;
    if (fd < 0) return SW_FAIL(SW_ERR_SYSTEM, "no descriptor is free for the ranks' shared memory");
    sw_status status = sw_segment_open(fd, &segment);
    if (status != SW_OK) {
        close(fd);
        return status;
    }
    sw_segment_close(self->segment);
    self->segment = segment;
    self->base.generation = world->generation;
    self->base.is_newcomer = world->is_newcomer;
    return sw_transport_shm_adopt(fd, world->rank, out);
}

/* Memory past `ulimit -f` goes with a rank that dies while it alone has it. */
static bool was_cut_short(const seat *self)
{
    for (int tick = 0; tick < 10 && self->segment && !self->segment->has_loss; tick++)
        poll(NULL, 0, TICK_MS);
    return self->segment && self->segment->has_loss;
}

static sw_status form(sw_membership *base, const sw_comm_config *config, bool admits,
                      sw_transport **out)
{
    seat *self = (seat *)base;
    sw_notice come = {.kind = SW_NOTICE_COME, .admits = admits, .timeout_s = config->timeout_s};
    *out = NULL;
    for (;; come.admits = false) {
        sw_notice answer;
        int fd;
        SW_TRY(tell(self, &come));
        SW_TRY(await_answer(self, config, &answer, &fd));
        if (answer.kind == SW_NOTICE_FINISHED) return SW_OK;
        if (answer.kind != SW_NOTICE_WORLD) return sw_set_error(answer.status, answer.text);
        sw_status status = enter(self, &answer, fd, out);
        if (status != SW_ERR_MEMORY || !was_cut_short(self)) return status;
    }
}

static bool find_loss(sw_membership *base, char *text, size_t capacity)
{
    const sw_segment *segment = ((seat *)base)->segment;
    if (!segment->has_loss) return false;
    snprintf(text, capacity, "%s", segment->loss);
    return true;
}

static sw_status finish(sw_membership *base)
{
    return tell((seat *)base, &(sw_notice){.kind = SW_NOTICE_FINISHED});
}

static void destroy(sw_membership *base, const char *failure)
{
    seat *self = (seat *)base;
    if (failure) {
        sw_notice notice = {.kind = SW_NOTICE_GIVE_UP};
        snprintf(notice.text, sizeof notice.text, "%s", failure);
        sw_notice_send(self->socket, &notice, -1);
    }
    sw_segment_close(self->segment);
    sw_free(self);
}

static bool has_newcomer(sw_membership *base)
{
    return ((seat *)base)->segment->has_newcomer;
}

static void suspect(sw_membership *base, int rank)
{
    sw_notice_send(((seat *)base)->socket, &(sw_notice){.kind = SW_NOTICE_SUSPECT, .rank = rank},
                   -1);
}

sw_status sw_membership_seat_create(int socket, int place, sw_membership **out)
{
    static const sw_membership_ops ops = {.form = form,
                                          .find_loss = find_loss,
                                          .finish = finish,
                                          .destroy = destroy,
                                          .has_newcomer = has_newcomer,
                                          .suspect = suspect};
    int type = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) != 0 ||
        type != SOCK_SEQPACKET)
        return SW_FAIL(SW_ERR_SYSTEM,
                       "descriptor %d doesn't lead to the launcher: it was closed on the way to "
                       "this process",
                       socket);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    seat *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    *self = (seat){.base = {.ops = &ops, .seat = place, .sees_exits = true}, .socket = socket};
    *out = &self->base;
    return SW_OK;
}
