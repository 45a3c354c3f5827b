#include "comm/carrier/turns.h"

#include "base/memory.h"

typedef struct route {
    int from, to;
} route;

typedef struct player {
    int open_count, move_count;
    sw_move moves[SW_MOST_MOVES];
} player;

struct sw_turns {
    route *waiting; /* oldest first */
    size_t waiting_count, waiting_capacity;
    bool has_news;
    int rank_count;
    player players[];
};

sw_status sw_turns_create(int rank_count, sw_turns **out)
{
    sw_turns *self = *out = sw_calloc(1, sizeof *self + (size_t)rank_count * sizeof(player));
    if (!self) return SW_ERR_MEMORY;
    self->rank_count = rank_count;
    return sw_reserve(&self->waiting, &self->waiting_capacity, (size_t)rank_count * SW_MOST_MOVES,
                      sizeof(route));
}

void sw_turns_destroy(sw_turns *turns)
{
    if (turns) sw_free(turns->waiting);
    sw_free(turns);
}

sw_status sw_turns_add(sw_turns *turns, int from, int to)
{
    SW_TRY(sw_reserve(&turns->waiting, &turns->waiting_capacity, turns->waiting_count + 1,
                      sizeof(route)));
    turns->waiting[turns->waiting_count++] = (route){from, to};
    turns->has_news = true;
    return SW_OK;
}

void sw_turns_finish(sw_turns *turns, int rank)
{
    turns->players[rank].open_count--;
    turns->has_news = true;
}

static bool has_room(const player *self)
{
    return self->open_count < SW_OPEN_TURNS && self->move_count < SW_MOST_MOVES;
}

sw_status sw_turns_deal(sw_turns *turns, sw_tell_moves_fn tell, void *context)
{
    if (!turns->has_news) return SW_OK;
    turns->has_news = false;
    size_t kept = 0;
    for (size_t i = 0; i < turns->waiting_count; i++) {
        route next = turns->waiting[i];
        player *from = &turns->players[next.from], *to = &turns->players[next.to];
        if (!has_room(from) || !has_room(to)) {
            turns->waiting[kept++] = next;
            continue;
        }
        from->moves[from->move_count++] = (sw_move){next.to, true};
        to->moves[to->move_count++] = (sw_move){next.from, false};
    }
    turns->waiting_count = kept;
    for (int rank = 0; rank < turns->rank_count; rank++) {
        player *self = &turns->players[rank];
        int count = self->move_count;
        if (count == 0) continue;
        self->open_count++;
        self->move_count = 0;
        SW_TRY(tell(context, rank, self->moves, count));
    }
    return SW_OK;
}
