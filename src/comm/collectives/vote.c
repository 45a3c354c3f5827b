#include "comm/state.h"

#define PAUSE 0

typedef enum word {
    BALLOT,
    AGREED,
    OBJECTION,
    BROKEN
} word;

typedef struct vote_message {
    int32_t number, word;
    int64_t epoch;
    uint64_t value; /* of an objection: it lapses once this many ballots are agreed */
} vote_message;

#define NEVER_LAPSES UINT64_MAX

sw_status sw_vote_init(sw_vote *self, sw_comm *comm, sw_group group, sw_vote_kind kind,
                       size_t capacity)
{
    *self = (sw_vote){.comm = comm,
                      .group = group,
                      .tree = sw_tree_of(group, comm->rank),
                      .kind = kind,
                      .broken_epoch = -1,
                      .objected_epoch = -1};
    if (kind == SW_VOTE_NEVER) return SW_OK;
    for (int child = 0; child < self->tree.child_count; child++)
        SW_TRY(sw_fifo_init(&self->children[child], sizeof(vote_message), capacity));
    SW_TRY(sw_fifo_init(&self->unsent, sizeof(sw_ballot), capacity));
    return sw_fifo_init(&self->undecided, sizeof(sw_ballot), capacity);
}

void sw_vote_free(sw_vote *self)
{
    for (int child = 0; child < SW_MOST_CHILDREN; child++) sw_fifo_free(&self->children[child]);
    sw_fifo_free(&self->unsent);
    sw_fifo_free(&self->undecided);
}

void sw_vote_open(sw_vote *self, sw_endpoint *endpoint)
{
    sw_comm_lock(self->comm);
    self->endpoint = endpoint;
    self->number = endpoint->votes ? endpoint->votes->number + 1 : 0;
    self->next = endpoint->votes;
    endpoint->votes = self;
    sw_comm_unlock(self->comm);
}

static void say(const sw_vote *self, int to, word what, int64_t epoch, uint64_t value)
{
    vote_message message = {self->number, what, epoch, value};
    sw_message_send(self->comm, to, SW_MESSAGE_VOTE, self->endpoint->id,
                    (sw_bytes){&message, sizeof message}, (sw_bytes){0});
}

static void decide_first(sw_vote *self, sw_fifo *ballots, bool is_agreed)
{
    sw_ballot ballot = *(sw_ballot *)sw_fifo_front(ballots);
    sw_fifo_pop(ballots);
    self->open_count -= ballot.value != PAUSE;
    if (ballot.decided) ballot.decided(&ballot, is_agreed);
}

static void refuse_all(sw_vote *self)
{
    while (self->undecided.count > 0) decide_first(self, &self->undecided, false);
    while (self->unsent.count > 0) decide_first(self, &self->unsent, false);
    if (self->broke) self->broke(self->context);
    sw_watch_look_again(self->comm);
}

static void pass_down(sw_vote *self, word verdict, int64_t epoch)
{
    for (int child = 0; child < self->tree.child_count; child++)
        say(self, self->tree.children[child], verdict, epoch, 0);
    if (verdict == AGREED) {
        self->agreed_count++;
        decide_first(self, &self->undecided, true);
        return;
    }
    self->broken_epoch = epoch;
    if (epoch == self->epoch) refuse_all(self);
}

static void hear_objection(sw_vote *self, int64_t epoch, uint64_t lapses_at)
{
    bool has_lapsed = epoch == self->epoch && (uint64_t)self->agreed_count >= lapses_at;
    if (epoch > self->broken_epoch && !has_lapsed) pass_down(self, BROKEN, epoch);
}

static void object(sw_vote *self, uint64_t lapses_at)
{
    if (self->kind != SW_VOTE_BREAKABLE || sw_vote_is_broken(self) ||
        self->objected_epoch == self->epoch)
        return;
    if (lapses_at == NEVER_LAPSES) self->objected_epoch = self->epoch;
    if (self->tree.parent == SW_NO_RANK)
        hear_objection(self, self->epoch, lapses_at);
    else
        say(self, self->group.first, OBJECTION, self->epoch, lapses_at);
}

/* A child's next ballot of this epoch, or NULL. */
static const vote_message *next_of(sw_vote *self, int child)
{
    sw_fifo *ballots = &self->children[child];
    const vote_message *next;
    while ((next = sw_fifo_front(ballots)) && next->epoch < self->epoch) sw_fifo_pop(ballots);
    return next && next->epoch == self->epoch ? next : NULL;
}

/* Whether the next ballots of this rank and its children have all come, and are equal. */
static bool are_next_equal(sw_vote *self)
{
    const sw_ballot *own = sw_fifo_front(&self->unsent);
    const uint64_t *value = own ? &own->value : NULL;
    bool have_come = own != NULL;
    for (int child = 0; child < self->tree.child_count; child++) {
        const vote_message *theirs = next_of(self, child);
        have_come &= theirs != NULL;
        if (theirs && value && theirs->value != *value) {
            object(self, NEVER_LAPSES);
            return false;
        }
        if (theirs) value = &theirs->value;
    }
    return have_come && sw_comm_has_passed(self->comm, own->mark);
}

static void count_ballots(sw_vote *self, bool *moved)
{
    while (self->comm->failure == SW_OK && !sw_vote_is_broken(self) && are_next_equal(self)) {
        sw_ballot own = *(sw_ballot *)sw_fifo_front(&self->unsent);
        sw_fifo_pop(&self->unsent);
        for (int child = 0; child < self->tree.child_count; child++)
            sw_fifo_pop(&self->children[child]);
        *moved = true;
        if (own.value != PAUSE) {
            sw_ballot *kept = sw_comm_push(self->comm, &self->undecided);
            if (!kept) return;
            *kept = own;
        }
        if (self->tree.parent != SW_NO_RANK)
            say(self, self->tree.parent, BALLOT, self->epoch, own.value);
        else if (own.value != PAUSE)
            pass_down(self, AGREED, self->epoch);
    }
}

void sw_vote_cast(sw_vote *self, sw_ballot ballot)
{
    if (sw_vote_is_broken(self)) {
        if (ballot.decided) ballot.decided(&ballot, false);
        return;
    }
    sw_ballot *kept = sw_comm_push(self->comm, &self->unsent);
    if (!kept) return;
    *kept = ballot;
    self->open_count += ballot.value != PAUSE;
    bool moved;
    count_ballots(self, &moved);
    sw_comm_wake_service(self->comm);
}

void sw_vote_restart(sw_vote *self)
{
    if (self->kind != SW_VOTE_BREAKABLE) return;
    self->epoch++;
    self->agreed_count = 0;
    if (sw_vote_is_broken(self)) refuse_all(self);
}

sw_status sw_votes_receive(sw_endpoint *endpoint, int from, sw_bytes bytes)
{
    const vote_message *message = bytes.data;
    sw_vote *self = endpoint->votes;
    while (self->number != message->number) self = self->next;
    if (message->word == OBJECTION) {
        hear_objection(self, message->epoch, message->value);
    } else if (message->word != BALLOT) {
        pass_down(self, (word)message->word, message->epoch);
    } else if (message->epoch > self->broken_epoch) {
        vote_message *kept = sw_fifo_push(&self->children[sw_tree_child(&self->tree, from)]);
        if (!kept) return SW_ERR_MEMORY;
        *kept = *message;
    }
    return SW_OK;
}

void sw_votes_advance(sw_endpoint *endpoint, bool *moved)
{
    for (sw_vote *vote = endpoint->votes; vote; vote = vote->next) count_ballots(vote, moved);
}

void sw_votes_abandon(sw_endpoint *endpoint)
{
    for (sw_vote *vote = endpoint->votes; vote && endpoint->is_started; vote = vote->next)
        if (vote->open_count > 0) object(vote, NEVER_LAPSES);
}

bool sw_votes_are_open(const sw_endpoint *endpoint)
{
    for (const sw_vote *vote = endpoint->votes; vote; vote = vote->next)
        if (vote->kind == SW_VOTE_BREAKABLE && vote->open_count > 0) return true;
    return false;
}

void sw_votes_pause(sw_comm *comm)
{
    for (sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        for (sw_vote *vote = endpoint->votes; vote; vote = vote->next)
            if (vote->kind == SW_VOTE_BREAKABLE && endpoint->is_started && !endpoint->released)
                sw_vote_cast(vote, (sw_ballot){.value = PAUSE});
}

void sw_votes_lose_patience(sw_comm *comm)
{
    for (sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        for (sw_vote *vote = endpoint->votes; vote; vote = vote->next)
            if (vote->open_count > 0) object(vote, (uint64_t)vote->agreed_count + 1);
}
