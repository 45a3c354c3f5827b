#include "comm/ulfm/world.h"

#ifdef SW_HAVE_MPI

#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

/* A piece is still in the cache when it is copied a second time. */
#define PIECE_BYTES ((size_t)256 << 10)
#define LANE_LENGTH 4
#define GENERATIONS_WITH_TAGS 16000 /* MPI promises no tag above 32767 */

typedef enum lane_kind {
    RECEIVES,
    SENDS,
    CONTROL,
    LANE_KINDS
} lane_kind;

/* The parcels under way, the oldest first. */
typedef struct lane {
    sw_parcel *first, *last;
    int count;
    size_t size_bytes;
} lane;

typedef struct world {
    sw_transport base;
    sw_doorbell doorbell;
    sw_post *post;
    int generation;
    int *places;
    lane (*lanes)[LANE_KINDS];
    sw_parcel *spares[LANE_KINDS];
    sw_inbox inbox;
} world;

static int tag_of(int generation, lane_kind kind)
{
    return SW_NOTE_TAG + 1 + 2 * (generation % GENERATIONS_WITH_TAGS) + (kind == CONTROL);
}

void sw_world_discard(sw_post *post, int place, int generation)
{
    sw_post_discard(post, place, tag_of(generation, CONTROL));
    sw_post_discard(post, place, tag_of(generation, SENDS));
}

/* `data` is not read for a receive. */
static sw_status push(world *self, int peer, lane_kind kind, const void *data, size_t size_bytes)
{
    sw_parcel *parcel = self->spares[kind];
    if (!parcel) parcel = sw_parcel_create(kind == CONTROL ? SW_CONTROL_CHUNK_BYTES : PIECE_BYTES);
    if (!parcel) return SW_ERR_MEMORY;
    self->spares[kind] = parcel->next;
    parcel->next = NULL;
    lane *way = &self->lanes[peer][kind];
    *(way->first ? &way->last->next : &way->first) = parcel;
    way->last = parcel;
    way->count++;
    way->size_bytes += size_bytes;
    if (kind != RECEIVES) memcpy(parcel->bytes, data, size_bytes);
    return sw_post_start(self->post, parcel, kind != RECEIVES, size_bytes, self->places[peer],
                         tag_of(self->generation, kind));
}

/* Gives the oldest parcel if it has finished, or NULL. It is good until the next push. */
static sw_status pop(world *self, int peer, lane_kind kind, const sw_parcel **out)
{
    lane *way = &self->lanes[peer][kind];
    sw_parcel *parcel = way->first;
    bool done = false;
    *out = NULL;
    if (parcel) SW_TRY(sw_parcel_test(parcel, &done));
    if (!done) return SW_OK;
    way->first = parcel->next;
    way->count--;
    way->size_bytes -= parcel->size_bytes;
    parcel->next = self->spares[kind];
    *out = self->spares[kind] = parcel;
    return SW_OK;
}

static sw_status write_control(sw_transport *base, int peer, const void *data, size_t size_bytes,
                               size_t *taken_bytes)
{
    world *self = (world *)base;
    const sw_parcel *sent;
    *taken_bytes = 0;
    do SW_TRY(pop(self, peer, CONTROL, &sent));
    while (sent);
    if (self->lanes[peer][CONTROL].count == LANE_LENGTH) return SW_OK;
    size_bytes = (size_t)sw_min((int64_t)size_bytes, SW_CONTROL_CHUNK_BYTES);
    SW_TRY(push(self, peer, CONTROL, data, size_bytes));
    *taken_bytes = size_bytes;
    return SW_OK;
}

static sw_status read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    return sw_inbox_take(&((world *)base)->inbox, peer, chunk, size_bytes);
}

/* `progress` counts the bytes whose parcels have finished. */
static sw_status advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    world *self = (world *)base;
    lane_kind kind = transfer->is_send ? SENDS : RECEIVES;
    const lane *way = &self->lanes[transfer->peer][kind];
    *moved = *done = false;
    for (int turn = 0; turn < LANE_LENGTH; turn++) {
        for (size_t at; way->count < LANE_LENGTH &&
                        (at = transfer->progress + way->size_bytes) < transfer->size_bytes;)
            SW_TRY(push(self, transfer->peer, kind, transfer->data + at,
                        (size_t)sw_min((int64_t)(transfer->size_bytes - at), PIECE_BYTES)));
        const sw_parcel *parcel;
        SW_TRY(pop(self, transfer->peer, kind, &parcel));
        if (!parcel) break;
        if (kind == RECEIVES)
            memcpy(transfer->data + transfer->progress, parcel->bytes, parcel->size_bytes);
        transfer->progress += parcel->size_bytes;
        *moved = true;
    }
    *done = transfer->progress == transfer->size_bytes;
    return SW_OK;
}

static sw_status start(sw_transport *base, sw_transfer *transfer)
{
    (void)base, (void)transfer;
    return SW_OK;
}

static void give_up_all(sw_post *post, sw_parcel **list)
{
    for (sw_parcel *parcel; (parcel = *list); sw_post_give_up(post, parcel)) *list = parcel->next;
}

static void leave(sw_transport *base, bool clean)
{
    world *self = (world *)base;
    (void)clean;
    sw_inbox_close(&self->inbox);
    for (int kind = 0; kind < LANE_KINDS; kind++) {
        give_up_all(self->post, &self->spares[kind]);
        for (int peer = 0; self->lanes && peer < base->size; peer++) {
            give_up_all(self->post, &self->lanes[peer][kind].first);
            self->lanes[peer][kind] = (lane){0};
        }
    }
}

static void destroy(sw_transport *base, bool clean)
{
    world *self = (world *)base;
    leave(base, clean);
    sw_free(self->lanes);
    sw_free(self->places);
    sw_free(self);
}

static const sw_transport_ops world_ops = {
    .name = "mpi",
    .write_control = write_control,
    .read_control = read_control,
    .start = start,
    .advance = advance,
    .destroy = destroy,
    .leave = leave,
};

static sw_status set_up(world *self, const int *places)
{
    size_t size = (size_t)self->base.size;
    self->places = sw_calloc(size, sizeof *places);
    self->lanes = sw_calloc(size, sizeof *self->lanes);
    if (!self->places || !self->lanes) return SW_ERR_MEMORY;
    memcpy(self->places, places, size * sizeof *places);
    self->inbox = (sw_inbox){.post = self->post,
                             .tag = tag_of(self->generation, CONTROL),
                             .count = self->base.size,
                             .capacity = SW_CONTROL_CHUNK_BYTES,
                             .places = self->places};
    return sw_inbox_open(&self->inbox);
}

sw_status sw_world_create(sw_post *post, int generation, const sw_transport *shape,
                          const int *places, sw_transport **out)
{
    world *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    *self = (world){.base = *shape, .post = post, .generation = generation};
    self->base.ops = &world_ops;
    self->base.doorbell = &self->doorbell;
    self->base.needs_polling = true;
    sw_status status = set_up(self, places);
    if (status == SW_OK)
        *out = &self->base;
    else
        destroy(&self->base, false);
    return status;
}

#endif
