#include "comm/launch/roster.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "comm/rank_list.h"

#define FIRST_WARNING_S 10.0
/* A longer gap means that the launcher was stopped itself, and so most likely were the ranks. */
#define LONGEST_COUNTED_GAP_S 1.0

void sw_roster_init(sw_roster *self, int seat_count, sw_segment *first_segment)
{
    *self = (sw_roster){
        .seat_count = seat_count, .first_segment = first_segment, .checked_at_s = sw_now_s()};
    for (int seat = 0; seat < seat_count; seat++)
        self->seats[seat] = (sw_seat){.socket = -1, .rank = seat};
}

static void disconnect(sw_seat *seat)
{
    if (seat->socket >= 0) close(seat->socket);
    seat->socket = -1;
}

void sw_roster_free(sw_roster *self)
{
    for (int seat = 0; seat < self->seat_count; seat++) disconnect(&self->seats[seat]);
    sw_segment_close(self->segment);
}

sw_status sw_roster_connect(sw_roster *self, int seat, int *fd)
{
    int ends[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
        for (int i = 0; i < 2; i++) ends[i] = sw_fd_above_standard(ends[i]);
    self->seats[seat].socket = ends[0];
    *fd = ends[1];
    if (ends[0] >= 0 && ends[1] >= 0) return SW_OK;
    return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not start rank %d", seat);
}

static bool is_stopped(const sw_seat *seat)
{
    siginfo_t info = {0};
    if (seat->pid > 0) waitid(P_PID, (id_t)seat->pid, &info, WSTOPPED | WNOHANG | WNOWAIT);
    return info.si_pid != 0;
}

bool sw_roster_are_all_stopped(const sw_roster *self)
{
    for (int seat = 0; seat < self->seat_count; seat++)
        if (self->seats[seat].pid > 0 && !is_stopped(&self->seats[seat])) return false;
    return true;
}

void sw_seat_kill(sw_seat *seat)
{
    if (seat->pid > 0) kill(seat->pid, SIGKILL);
    seat->is_killed = true;
}

static sw_seat *seat_of(sw_roster *self, int rank)
{
    for (int seat = 0; seat < self->seat_count && rank >= 0; seat++)
        if (self->seats[seat].rank == rank) return &self->seats[seat];
    return NULL;
}

/* With this thread's last message. The first reason stands. */
static void end(sw_roster *self, sw_status status)
{
    if (self->ending.status != SW_OK) return;
    self->ending = (sw_notice){.kind = SW_NOTICE_FAILURE, .status = status};
    snprintf(self->ending.text, sizeof self->ending.text, "%s", sw_last_error());
}

static void announce_loss(sw_roster *self, int rank, const char *how)
{
    sw_segment *segment = self->segment;
    self->has_loss = true;
    self->waited_s = 0;
    if (!segment || segment->has_loss) return;
    snprintf(segment->loss, sizeof segment->loss, "rank %d %s", rank, how);
    segment->has_loss = true;
}

/* One that isn't stopped may only have been short of a core, and may still come. */
static void suspect(sw_roster *self, int rank)
{
    sw_seat *seat = seat_of(self, rank);
    if (!seat) return;
    announce_loss(self, rank, "was silent past the timeout (stopped or out of reach)");
    seat->is_suspect = true;
    if (is_stopped(seat)) sw_seat_kill(seat);
}

static void hear(sw_roster *self, sw_seat *seat, const sw_notice *notice)
{
    if (notice->kind == SW_NOTICE_COME) {
        seat->has_come = true;
        seat->admits = notice->admits;
        self->timeout_s = notice->timeout_s;
    }
    if (seat->rank < 0) return;
    if (notice->kind == SW_NOTICE_SUSPECT) suspect(self, notice->rank);
    if (notice->kind == SW_NOTICE_FINISHED) self->is_finished = true;
    if (notice->kind == SW_NOTICE_GIVE_UP)
        end(self, SW_FAIL(SW_ERR_PEER, "rank %d has given up: %s", seat->rank, notice->text));
}

void sw_roster_listen(sw_roster *self, int seat)
{
    sw_seat *speaker = &self->seats[seat];
    if (speaker->socket < 0) return;
    for (sw_notice notice; sw_notice_receive(speaker->socket, &notice, NULL);)
        hear(self, speaker, &notice);
    if (errno == EPIPE) disconnect(speaker);
}

void sw_roster_vacate(sw_roster *self, int seat, int wait_status, bool is_lost)
{
    int rank = self->seats[seat].rank;
    disconnect(&self->seats[seat]);
    self->seats[seat] = (sw_seat){.socket = -1, .rank = -1, .is_replaced = true};
    if (rank < 0) return;
    char how[96];
    sw_describe_end(wait_status, how, sizeof how);
    /* The loss comes first, so that no rank sees the death without it. */
    if (is_lost)
        announce_loss(self, rank, how);
    else
        end(self, SW_FAIL(SW_ERR_PEER, "rank %d %s", rank, how));
    sw_segment_note_end(self->segment ? self->segment : self->first_segment, rank, wait_status);
}

static void answer(sw_roster *self, sw_seat *seat, const sw_notice *notice, int fd)
{
    seat->has_come = seat->is_suspect = false;
    if (seat->socket >= 0 && !sw_notice_send(seat->socket, notice, fd) && errno != EPIPE) {
        end(self, SW_FAIL_ERRNO(SW_ERR_SYSTEM, "the launcher could not reach rank %d", seat->rank));
        disconnect(seat);
    }
}

static bool is_waiting_newcomer(const sw_seat *seat)
{
    return seat->rank < 0 && seat->has_come && !seat->is_killed;
}

/* Gives the seats of the next world in the order of their ranks. */
static int line_up(sw_roster *self, sw_seat **order)
{
    int count = 0;
    bool admits = !self->has_loss;
    for (int rank = 0; rank < self->seat_count; rank++) {
        sw_seat *seat = seat_of(self, rank);
        if (!seat) continue;
        order[count++] = seat;
        admits &= seat->admits;
    }
    for (int seat = 0; admits && seat < self->seat_count; seat++)
        if (is_waiting_newcomer(&self->seats[seat])) order[count++] = &self->seats[seat];
    return count;
}

static sw_status form_world(sw_roster *self)
{
    sw_seat *order[SW_MAX_LOCAL_RANKS];
    int count = line_up(self, order), fd;
    sw_segment *segment;
    SW_TRY(sw_segment_create(count, true, &fd));
    sw_status status = sw_segment_open(fd, &segment);
    if (status == SW_OK) {
        self->generation += self->segment || self->has_loss;
        self->has_loss = false;
        sw_segment_close(self->segment);
        self->segment = segment;
        segment->survives_losses = true;
    }
    for (int rank = 0; rank < count && status == SW_OK; rank++) {
        sw_notice world = {.kind = SW_NOTICE_WORLD,
                           .rank = rank,
                           .generation = self->generation,
                           .is_newcomer = order[rank]->is_replaced};
        order[rank]->rank = rank;
        answer(self, order[rank], &world, fd);
    }
    close(fd);
    return status;
}

static bool is_missing(void *self, int rank)
{
    const sw_seat *seat = seat_of(self, rank);
    return seat && (!seat->has_come || seat->is_killed);
}

static void describe_delay(sw_roster *self)
{
    sw_error_format("the others have waited %.0f s for %s to %s", self->waited_s,
                    sw_rank_list_of(self->seat_count, is_missing, self).text,
                    self->segment ? "regroup" : "start");
}

static void lose_patience(sw_roster *self)
{
    bool is_killing = false;
    for (sw_seat *seat = self->seats; seat < self->seats + self->seat_count; seat++) {
        if (seat->rank < 0) continue;
        if (!seat->has_come && (seat->is_suspect || is_stopped(seat))) sw_seat_kill(seat);
        is_killing |= seat->is_killed;
    }
    if (is_killing) return;
    describe_delay(self);
    end(self, SW_FAIL_WITHIN(SW_ERR_TIMEOUT, "timeout"));
}

static void warn(sw_roster *self, const sw_seat *listener)
{
    sw_notice warning = {.kind = SW_NOTICE_WARNING};
    describe_delay(self);
    snprintf(warning.text, sizeof warning.text, "%s; they give up after %g s", sw_last_error(),
             self->timeout_s);
    sw_notice_send(listener->socket, &warning, -1);
    self->next_warning_s *= 3;
}

static void await_the_missing(sw_roster *self, const sw_seat *first_to_come, double gap_s)
{
    for (int seat = 0; !self->segment && seat < self->seat_count; seat++)
        if (self->first_segment->ranks[seat].attached)
            end(self,
                SW_FAIL(SW_ERR_MISMATCH, "survives_losses is set on rank %d but not on rank %d",
                        first_to_come->rank, seat));
    if (self->waited_s == 0) self->next_warning_s = fmin(FIRST_WARNING_S, self->timeout_s / 2);
    self->waited_s += gap_s;
    if (self->waited_s >= self->timeout_s)
        lose_patience(self);
    else if (self->waited_s >= self->next_warning_s)
        warn(self, first_to_come);
}

static void gather(sw_roster *self, double gap_s)
{
    const sw_seat *first_to_come = NULL;
    bool is_complete = true;
    for (const sw_seat *seat = self->seats; seat < self->seats + self->seat_count; seat++) {
        if (seat->rank < 0) continue;
        if (seat->has_come && !first_to_come) first_to_come = seat;
        is_complete &= seat->has_come && !seat->is_killed;
    }
    if (first_to_come && !is_complete) {
        await_the_missing(self, first_to_come, gap_s);
        return;
    }
    self->waited_s = 0;
    sw_status status = first_to_come ? form_world(self) : SW_OK;
    if (status != SW_OK) end(self, status);
}

/* No rank is left to wait for these, and so to find them silent. */
static void await_stopped_stragglers(sw_roster *self, double gap_s)
{
    self->waited_s = sw_roster_are_all_stopped(self) ? self->waited_s + gap_s : 0;
    for (int seat = 0; self->waited_s >= self->timeout_s && seat < self->seat_count; seat++)
        sw_seat_kill(&self->seats[seat]);
}

void sw_roster_decide(sw_roster *self)
{
    double now_s = sw_now_s(), gap_s = fmin(now_s - self->checked_at_s, LONGEST_COUNTED_GAP_S);
    self->checked_at_s = now_s;
    if (sw_roster_is_open(self)) gather(self, gap_s);
    if (self->is_finished) await_stopped_stragglers(self, gap_s);

    const sw_notice finished = {.kind = SW_NOTICE_FINISHED};
    bool has_newcomer = false;
    for (sw_seat *seat = self->seats; seat < self->seats + self->seat_count; seat++) {
        has_newcomer |= is_waiting_newcomer(seat);
        if (seat->rank >= 0 && seat->has_come && !sw_roster_is_open(self))
            answer(self, seat, self->is_finished ? &finished : &self->ending, -1);
    }
    if (self->segment) self->segment->has_newcomer = has_newcomer;
}
