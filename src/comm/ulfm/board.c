#include "comm/ulfm/board.h"

#ifdef SW_HAVE_MPI

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "comm/ulfm/world.h"

#define LONGEST_REPEAT_S 5.0
#define LONGEST_DOUBT_S 60.0 /* TCP tries for some 15 minutes */
/* A longer gap means that this process was stopped or busy, which is no fault of its peers. */
#define LONGEST_COUNTED_GAP_S 0.5

sw_status sw_board_open(sw_board *board)
{
    int size = board->post.size;
    board->note_bytes = sizeof(sw_note) + (size_t)size;
    board->contacts = sw_calloc((size_t)size, sizeof *board->contacts);
    board->arrival = sw_calloc(1, board->note_bytes);
    if (!board->contacts || !board->arrival) return SW_ERR_MEMORY;
    for (sw_contact *contact = board->contacts; contact < board->contacts + size; contact++) {
        contact->note = sw_calloc(1, board->note_bytes);
        contact->parcel = sw_parcel_create(board->note_bytes);
        if (!contact->note || !contact->parcel) return SW_ERR_MEMORY;
    }
    board->own = board->contacts[board->post.place].note;
    board->polled_at_s = sw_now_s();
    board->inbox = (sw_inbox){
        .post = &board->post, .tag = SW_NOTE_TAG, .count = size, .capacity = board->note_bytes};
    return sw_inbox_open(&board->inbox);
}

void sw_board_close(sw_board *board)
{
    sw_inbox_close(&board->inbox);
    for (int place = 0; board->contacts && place < board->post.size; place++) {
        sw_free(board->contacts[place].note);
        sw_post_give_up(&board->post, board->contacts[place].parcel);
    }
    sw_free(board->contacts);
    sw_free(board->arrival);
    sw_post_sweep(&board->post);
}

double sw_board_doubt_s(const sw_board *board)
{
    return fmin(LONGEST_DOUBT_S, 0.75 * board->timeout_s);
}

void sw_board_trust(sw_board *board)
{
    for (int place = 0; place < board->post.size; place++)
        if (board->own->fates[place] == SW_PRESENT) board->contacts[place].doubted_until_s = 0;
}

/* A send that fails needs no answer here, as the receive from there fails too. */
static void send_due(sw_board *board)
{
    for (int place = 0; place < board->post.size; place++) {
        sw_contact *contact = &board->contacts[place];
        bool is_free = false;
        if (contact->is_due && !contact->is_broken && !contact->parcel->has_failed)
            (void)sw_parcel_test(contact->parcel, &is_free);
        if (!is_free) continue;
        contact->is_due = false;
        memcpy(contact->parcel->bytes, board->own, board->note_bytes);
        (void)sw_post_start(&board->post, contact->parcel, true, board->note_bytes, place,
                            SW_NOTE_TAG);
    }
}

void sw_board_publish(sw_board *board)
{
    for (int place = 0; place < board->post.size; place++)
        board->contacts[place].is_due = place != board->post.place;
    send_due(board);
}

static bool is_out_of_touch(const sw_board *board, const sw_contact *contact)
{
    return board->polled_at_s - contact->heard_at_s > sw_board_doubt_s(board);
}

static void hear(sw_board *board, sw_contact *contact)
{
    /* What comes after a gap is old, and the latest may never come. */
    if (contact->note->stage != SW_UNHEARD && is_out_of_touch(board, contact))
        contact->doubted_until_s = board->polled_at_s + sw_board_doubt_s(board);
    if (contact->note->stage != board->arrival->stage) contact->stage_s = 0;
    contact->heard_at_s = board->polled_at_s;
    contact->silent_s = 0;
    memcpy(contact->note, board->arrival, board->note_bytes);
}

static void receive_all(sw_board *board)
{
    for (;;) {
        int from;
        size_t size_bytes;
        sw_status status = sw_inbox_take(&board->inbox, &from, board->arrival, &size_bytes);
        if (from < 0) return;
        sw_contact *contact = &board->contacts[from];
        if (size_bytes == board->note_bytes) hear(board, contact);
        if (status == SW_OK) continue;
        contact->is_broken = true;
        contact->is_dead = contact->note->stage != SW_UNHEARD && !is_out_of_touch(board, contact) &&
                           board->polled_at_s > contact->doubted_until_s;
    }
}

void sw_board_poll(sw_board *board)
{
    double now_s = sw_now_s(), gap_s = fmin(now_s - board->polled_at_s, LONGEST_COUNTED_GAP_S);
    bool repeats = now_s - board->repeated_at_s > fmin(LONGEST_REPEAT_S, board->timeout_s / 8);
    board->polled_at_s = now_s;
    for (int place = 0; place < board->post.size; place++) {
        sw_contact *contact = &board->contacts[place];
        if (place == board->post.place) continue;
        contact->silent_s += gap_s;
        contact->stage_s += gap_s;
        contact->is_due |= repeats && board->own->fates[place] == SW_PRESENT;
    }
    receive_all(board);
    send_due(board);
    if (!repeats) return;
    board->repeated_at_s = now_s;
    sw_post_sweep(&board->post);
}

#endif
