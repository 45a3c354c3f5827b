#include "checkpoint/backup/moves.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "checkpoint/transfer.h"

#define TASK_BYTES ((int64_t)2 << 20)
#define WIDENED_ELEMS 4096
#define PAGE_BYTES 4096

sw_move sw_move_part(sw_move move, int64_t first_byte, int64_t size_bytes)
{
    move.from.at += first_byte;
    move.to.at +=
        sw_tensor_bytes(move.to.dtype, move.from.dtype == SW_F32 ? first_byte : 2 * first_byte);
    move.size_bytes = size_bytes;
    return move;
}

sw_status sw_moves_add(sw_moves *moves, sw_move move)
{
    for (int64_t at = 0; at < move.size_bytes; at += TASK_BYTES) {
        SW_TRY(sw_reserve(&moves->list, &moves->capacity, moves->count + 1, sizeof move));
        moves->list[moves->count++] =
            sw_move_part(move, at, sw_min(TASK_BYTES, move.size_bytes - at));
    }
    return SW_OK;
}

/* Gives whether the target has the very values. */
static bool convert(const sw_move *move)
{
    const sw_spot *from = &move->from, *to = &move->to;
    if (from->dtype == SW_F32)
        return sw_copy_from_host(to->device, to->at, to->dtype, from->at, (size_t)move->size_bytes);
    bool is_exact = true;
    float wide[WIDENED_ELEMS];
    for (int64_t at = 0; at < move->size_bytes; at += sizeof wide / 2) {
        sw_move part = sw_move_part(*move, at, sw_min(sizeof wide / 2, move->size_bytes - at));
        sw_copy_to_host(NULL, wide, part.from.at, from->dtype, 2 * (size_t)part.size_bytes);
        is_exact &=
            sw_copy_from_host(to->device, part.to.at, to->dtype, wide, 2 * (size_t)part.size_bytes);
    }
    return is_exact;
}

/* Shared memory comes in small pages, and one call for all saves a quarter of their faults' time.
 */
static void touch_pages(const sw_spot *spot, size_t size_bytes)
{
#ifdef MADV_POPULATE_WRITE
    if ((spot->device && !spot->device->is_host) || size_bytes < 16 * PAGE_BYTES) return;
    char *first_page = spot->at - (uintptr_t)spot->at % PAGE_BYTES;
    unsigned char residence; /* walking pages that are there would take as long as the copy */
    if (mincore(first_page + PAGE_BYTES, PAGE_BYTES, &residence) == 0 && !(residence & 1))
        madvise(first_page, (size_t)(spot->at - first_page) + size_bytes, MADV_POPULATE_WRITE);
#else
    (void)spot, (void)size_bytes;
#endif
}

typedef struct job {
    const sw_move *list;
    atomic_bool has_rounded;
} job;

static void run_move(void *context, int64_t task, int worker)
{
    (void)worker;
    job *self = context;
    const sw_move *move = &self->list[task];
    size_t size_bytes = (size_t)move->size_bytes;
    if (move->from.dtype != move->to.dtype) {
        if (!convert(move) && !move->may_round) self->has_rounded = true;
        return;
    }
    touch_pages(&move->to, size_bytes);
    if (move->from.device)
        sw_copy_to_host(move->from.device, move->to.at, move->from.at, SW_F32, size_bytes);
    else
        sw_copy_from_host(move->to.device, move->to.at, SW_F32, move->from.at, size_bytes);
}

static sw_status run_moves(const sw_moves *moves)
{
    job self = {.list = moves->list};
    sw_pool_run(moves->pool, (int64_t)moves->count, run_move, &self);
    for (const sw_move *move = moves->list; move < moves->list + moves->count; move++) {
        const sw_device *device = move->from.device ? move->from.device : move->to.device;
        if (device) SW_TRY(device->status(device));
    }
    if (!self.has_rounded) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "the backup has values that a masterless tensor would "
                                       "round; load it into a model that keeps its masters");
}

sw_status sw_moves_finish(sw_moves *moves, sw_status status)
{
    if (status == SW_OK && moves->count > 0) status = run_moves(moves);
    sw_free(moves->list);
    *moves = (sw_moves){.pool = moves->pool};
    return status;
}
