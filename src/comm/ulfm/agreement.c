#include "comm/ulfm/agreement.h"

#ifdef SW_HAVE_MPI

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "comm/rank_list.h"

#define SHORTEST_PAUSE_S 100e-6
#define LONGEST_PAUSE_S 0.01
#define WARNING_S 10.0
#define LAST_WORDS_LIMIT_S 2.0
/* A rank that has finished serves its world no more, but what it sent last may be on its way. */
#define LAST_MESSAGES_LIMIT_S 1.0

typedef struct joining {
    sw_board *board;
    const sw_members *last;
    uint8_t *fates; /* what this rank is about to publish */
    int generation;
} joining;

static void pause_since(double start_s)
{
    sw_sleep_s(fmin(LONGEST_PAUSE_S, SHORTEST_PAUSE_S + (sw_now_s() - start_s) / 8));
}

static bool counts_in(const sw_note *note, int place)
{
    return note->fates[place] == SW_PRESENT;
}

static bool has_same_ranks(const sw_board *board, const sw_note *note)
{
    for (int place = 0; place < board->post.size; place++)
        if (counts_in(note, place) != counts_in(board->own, place)) return false;
    return true;
}

static bool is_overdue(const sw_board *board, const sw_contact *contact)
{
    return contact->is_broken || contact->silent_s >= board->timeout_s;
}

static bool has_succeeded(const sw_note *note)
{
    return note->stage == SW_FINISHED || note->stage == SW_CLOSED;
}

static sw_status drop_out(sw_board *board, bool is_outvoted, sw_status status)
{
    board->is_outvoted = is_outvoted;
    board->own->stage = SW_LEFT;
    sw_board_publish(board);
    return status;
}

/* What makes a new world pointless. */
static sw_status heed_endings(const joining *self)
{
    sw_board *board = self->board;
    const sw_note *failed = NULL;
    bool is_finished = false;
    for (int rank = 0; rank < self->last->count; rank++) {
        int place = self->last->places[rank];
        const sw_note *note = board->contacts[place].note;
        if (!counts_in(board->own, place)) continue;
        if (!counts_in(note, board->post.place))
            return drop_out(board, true,
                            SW_FAIL(SW_ERR_PEER, "this rank was silent or out of reach for "
                                                 "too long, and the others went on without it"));
        is_finished |= has_succeeded(note);
        if (note->stage == SW_FAILED) failed = note;
    }
    if (is_finished) board->own->stage = SW_FINISHED;
    return failed && !is_finished ? sw_set_error(SW_ERR_PEER, failed->failure) : SW_OK;
}

static void take_in_notes(joining *self)
{
    const sw_board *board = self->board;
    for (int place = 0; place < board->post.size; place++) {
        const sw_contact *contact = &board->contacts[place];
        if (contact->is_dead || contact->note->stage == SW_LEFT) self->fates[place] = SW_GONE;
        if (self->fates[place] != SW_PRESENT) continue;
        if (contact->note->generation > self->generation)
            self->generation = contact->note->generation;
        for (int other = 0; other < board->post.size; other++)
            if (contact->note->fates[other] > self->fates[other])
                self->fates[other] = contact->note->fates[other];
    }
}

/* All at once, or a minority would count out the first few while it still seems a majority. */
static void count_out_the_silent(joining *self)
{
    const sw_board *board = self->board;
    for (int place = 0; place < board->post.size; place++) {
        const sw_contact *contact = &board->contacts[place];
        if (self->fates[place] == SW_PRESENT && !is_overdue(board, contact) &&
            contact->silent_s > sw_board_doubt_s(board) / 2)
            return;
    }
    for (int place = 0; place < board->post.size; place++)
        if (self->fates[place] == SW_PRESENT && is_overdue(board, &board->contacts[place]))
            self->fates[place] = SW_SILENT;
}

static bool is_silent(void *context, int rank)
{
    const joining *self = context;
    return self->fates[self->last->places[rank]] == SW_SILENT;
}

static sw_status check_majority(joining *self)
{
    sw_rank_list silent = sw_rank_list_of(self->last->count, is_silent, self);
    int present_count = 0;
    for (int rank = 0; rank < self->last->count; rank++)
        present_count += self->fates[self->last->places[rank]] == SW_PRESENT;
    if (present_count > silent.count) return SW_OK;
    return drop_out(self->board, present_count < silent.count,
                    SW_FAIL(SW_ERR_PEER,
                            "cut off from %s, which may still be running; only a majority goes "
                            "on, and this side has %d of %d",
                            silent.text, present_count, present_count + silent.count));
}

static sw_status revise(joining *self)
{
    sw_board *board = self->board;
    size_t size = (size_t)board->post.size;
    take_in_notes(self);
    count_out_the_silent(self);
    bool has_changed = memcmp(self->fates, board->own->fates, size) != 0;
    if (has_changed) SW_TRY(check_majority(self));
    if (has_changed && self->generation == 0) self->generation = 1;
    if (!has_changed && self->generation == board->own->generation) return SW_OK;
    memcpy(board->own->fates, self->fates, size);
    board->own->generation = self->generation;
    sw_board_publish(board);
    return SW_OK;
}

static bool is_awaited(void *context, int rank)
{
    const joining *self = context;
    const sw_board *board = self->board;
    int place = self->last->places[rank];
    const sw_note *note = board->contacts[place].note;
    return counts_in(board->own, place) &&
           (note->stage == SW_UNHEARD || note->generation != self->generation ||
            !has_same_ranks(board, note));
}

static sw_status join(joining *self, const sw_comm_config *config)
{
    bool may_warn = config->warn != NULL;
    for (double start_s = sw_now_s();; pause_since(start_s)) {
        sw_board_poll(self->board);
        SW_TRY(heed_endings(self));
        if (self->board->own->stage == SW_FINISHED) return SW_OK;
        SW_TRY(revise(self));
        sw_rank_list awaited = sw_rank_list_of(self->last->count, is_awaited, self);
        if (awaited.count == 0) return SW_OK;
        if (config->interrupted && config->interrupted(config->user))
            return SW_FAIL(SW_ERR_INTERRUPTED, "interrupted while waiting for %s", awaited.text);
        if (!may_warn || sw_now_s() < start_s + WARNING_S) continue;
        char message[300];
        snprintf(message, sizeof message, "waiting for %s to join; %g s of silence count as a loss",
                 awaited.text, config->timeout_s);
        config->warn(config->user, message);
        may_warn = false;
    }
}

sw_status sw_agreement_reach(sw_board *board, const sw_comm_config *config, bool is_after_loss,
                             sw_members *members)
{
    sw_note *own = board->own;
    size_t size = (size_t)board->post.size;
    if (has_succeeded(own)) return SW_OK;
    own->generation += own->stage != SW_UNHEARD;
    own->stage = SW_JOINING;
    own->is_after_loss = is_after_loss;
    joining self = {board, members, sw_calloc(size, 1), own->generation};
    if (!self.fates) return SW_ERR_MEMORY;
    memcpy(self.fates, own->fates, size);
    sw_board_publish(board);
    sw_status status = join(&self, config);
    sw_free(self.fates);
    if (status != SW_OK || own->stage == SW_FINISHED) return status;
    members->count = 0;
    for (int place = 0; place < board->post.size; place++)
        if (counts_in(own, place)) members->places[members->count++] = place;
    sw_board_trust(board);
    return SW_OK;
}

static const char *own_trouble(const sw_board *board, const sw_contact *contact)
{
    const sw_note *note = contact->note;
    if (!counts_in(note, board->post.place)) return "has gone on without this one";
    if (note->stage == SW_LEFT) return "has left, cut off from the majority";
    if (contact->is_broken) return contact->is_dead ? "has died" : "has died or is out of reach";
    if (is_overdue(board, contact)) return "was silent past the timeout (stopped or out of reach)";
    return NULL;
}

static const char *reported_trouble(const sw_board *board, const sw_contact *contact)
{
    const sw_note *note = contact->note, *own = board->own;
    if (note->stage == SW_FAILED) return contact->stage_s > LAST_MESSAGES_LIMIT_S ? "failed" : NULL;
    if (has_succeeded(note))
        return note->stage > own->stage && contact->stage_s > LAST_MESSAGES_LIMIT_S ? "has finished"
                                                                                    : NULL;
    bool has_moved_on = note->generation > own->generation && note->is_after_loss;
    return has_moved_on || !has_same_ranks(board, note) ? "has found a rank to be lost" : NULL;
}

bool sw_agreement_is_broken(const sw_board *board, const sw_members *members, char *text,
                            size_t capacity)
{
    /* What a rank has seen itself is the better explanation. */
    for (int pass = 0; pass < 2; pass++)
        for (int rank = 0; rank < members->count; rank++) {
            const sw_contact *contact = &board->contacts[members->places[rank]];
            const char *trouble = (pass == 0 ? own_trouble : reported_trouble)(board, contact);
            if (!trouble) continue;
            snprintf(text, capacity, "rank %d %s", rank, trouble);
            return true;
        }
    return false;
}

static bool all_have_ended(const sw_board *board)
{
    for (int place = 0; place < board->post.size; place++) {
        const sw_contact *contact = &board->contacts[place];
        if (counts_in(board->own, place) && contact->note->stage < SW_FINISHED &&
            !is_overdue(board, contact))
            return false;
    }
    return true;
}

/* MPI drops the unread messages of a rank that has exited, and its exit would count as a loss. */
void sw_agreement_leave(sw_board *board, sw_stage stage)
{
    board->own->stage = stage;
    sw_board_publish(board);
    double limit_s = stage == SW_CLOSED ? board->timeout_s : LAST_WORDS_LIMIT_S;
    for (double start_s = sw_now_s(); sw_now_s() < start_s + limit_s; pause_since(start_s)) {
        sw_board_poll(board);
        if (all_have_ended(board)) return;
    }
}

#endif
