#include "comm/ulfm/post.h"

#ifdef SW_HAVE_MPI

#include <string.h>

#include "base/memory.h"

/* Requests outlive the function that makes them, which the analyzer can't follow. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */

sw_parcel *sw_parcel_create(size_t capacity)
{
    sw_parcel *parcel = sw_calloc(1, sizeof *parcel + capacity);
    if (parcel) parcel->request = MPI_REQUEST_NULL;
    return parcel;
}

static sw_status check(sw_parcel *parcel, int code)
{
    if (code == MPI_SUCCESS) return SW_OK;
    parcel->has_failed = true;
    parcel->request = MPI_REQUEST_NULL;
    return sw_mpi_check(code, parcel->is_receive ? "MPI_Irecv" : "MPI_Isend");
}

sw_status sw_parcel_test(sw_parcel *parcel, bool *done)
{
    int finished = 0;
    sw_status status =
        parcel->has_failed
            ? SW_FAIL(SW_ERR_PEER, "an earlier message has failed")
            : check(parcel, MPI_Test(&parcel->request, &finished, MPI_STATUS_IGNORE));
    *done = finished && status == SW_OK;
    return status;
}

sw_status sw_post_start(sw_post *post, sw_parcel *parcel, bool is_send, size_t size_bytes,
                        int place, int tag)
{
    int count = (int)size_bytes;
    MPI_Request *request = &parcel->request;
    parcel->is_receive = !is_send;
    parcel->size_bytes = size_bytes;
    if (is_send)
        return check(parcel,
                     MPI_Isend(parcel->bytes, count, MPI_BYTE, place, tag, post->comm, request));
    return check(parcel,
                 MPI_Irecv(parcel->bytes, count, MPI_BYTE, place, tag, post->comm, request));
}

static void adopt(sw_post *post, sw_parcel *parcel)
{
    parcel->next = post->orphans;
    post->orphans = parcel;
}

void sw_post_give_up(sw_post *post, sw_parcel *parcel)
{
    if (!parcel) return;
    bool is_under_way = parcel->request != MPI_REQUEST_NULL;
    if (is_under_way && parcel->is_receive) MPI_Cancel(&parcel->request);
    if (is_under_way || parcel->has_failed)
        adopt(post, parcel);
    else
        sw_free(parcel);
}

void sw_post_discard(sw_post *post, int place, int tag)
{
    for (;;) {
        MPI_Status status;
        int has_come = 0, size_bytes;
        if (MPI_Iprobe(place, tag, post->comm, &has_come, &status) != MPI_SUCCESS || !has_come ||
            MPI_Get_count(&status, MPI_BYTE, &size_bytes) != MPI_SUCCESS)
            return;
        sw_parcel *parcel = sw_parcel_create((size_t)size_bytes);
        if (!parcel) return;
        adopt(post, parcel);
        if (sw_post_start(post, parcel, false, (size_t)size_bytes, place, tag) != SW_OK) return;
    }
}

void sw_post_sweep(sw_post *post)
{
    for (sw_parcel **link = &post->orphans, *parcel; (parcel = *link);) {
        bool done = false;
        if (!parcel->has_failed) (void)sw_parcel_test(parcel, &done);
        if (done) {
            *link = parcel->next;
            sw_free(parcel);
        } else {
            link = &parcel->next;
        }
    }
}

static int place_of(const sw_inbox *inbox, int index)
{
    return inbox->places ? inbox->places[index] : index;
}

/* A receive from a dead rank starts too, and fails when it is tested. */
static sw_status listen_to(sw_inbox *inbox, int index)
{
    sw_parcel *parcel = inbox->parcels[index];
    sw_status status = sw_post_start(inbox->post, parcel, false, inbox->capacity,
                                     place_of(inbox, index), inbox->tag);
    inbox->requests[index] = parcel->request;
    return status;
}

sw_status sw_inbox_open(sw_inbox *inbox)
{
    inbox->parcels = sw_calloc((size_t)inbox->count, sizeof(sw_parcel *));
    inbox->requests = sw_calloc((size_t)inbox->count, sizeof(MPI_Request));
    inbox->untold = sw_calloc((size_t)inbox->count, sizeof *inbox->untold);
    if (!inbox->parcels || !inbox->requests || !inbox->untold) return SW_ERR_MEMORY;
    for (int index = 0; index < inbox->count; index++) {
        inbox->requests[index] = MPI_REQUEST_NULL;
        if (place_of(inbox, index) == inbox->post->place) continue;
        inbox->parcels[index] = sw_parcel_create(inbox->capacity);
        if (!inbox->parcels[index]) return SW_ERR_MEMORY;
        SW_TRY(listen_to(inbox, index));
    }
    return SW_OK;
}

/* MPI_Testany names one receive that has failed, but Open MPI frees all that have. */
static void note_other_failures(sw_inbox *inbox, int named)
{
    for (int index = 0; index < inbox->count; index++) {
        sw_parcel *parcel = inbox->parcels[index];
        if (index == named || !parcel || parcel->request == inbox->requests[index]) continue;
        parcel->request = MPI_REQUEST_NULL;
        parcel->has_failed = true;
        inbox->untold[inbox->untold_count++] = index;
    }
}

sw_status sw_inbox_take(sw_inbox *inbox, int *from, void *to, size_t *size_bytes)
{
    MPI_Status status;
    int index = MPI_UNDEFINED, code = MPI_SUCCESS, count;
    *from = -1;
    *size_bytes = 0;
    if (inbox->untold_count > 0) {
        *from = inbox->untold[--inbox->untold_count];
        return SW_FAIL(SW_ERR_PEER, "a receive has failed together with another");
    }
    /* Open MPI looks at the network only after a test has missed. */
    for (int attempt = 0; attempt < 2 && index == MPI_UNDEFINED && code == MPI_SUCCESS; attempt++)
        code = MPI_Testany(inbox->count, inbox->requests, &index, &(int){0}, &status);
    if (code != MPI_SUCCESS) note_other_failures(inbox, index);
    if (index == MPI_UNDEFINED) return sw_mpi_check(code, "MPI_Testany");
    sw_parcel *parcel = inbox->parcels[index];
    parcel->request = inbox->requests[index] = MPI_REQUEST_NULL;
    *from = index;
    SW_TRY(check(parcel, code));
    MPI_TRY(MPI_Get_count, &status, MPI_BYTE, &count);
    *size_bytes = (size_t)count;
    memcpy(to, parcel->bytes, *size_bytes);
    return listen_to(inbox, index);
}

void sw_inbox_close(sw_inbox *inbox)
{
    for (int index = 0; inbox->parcels && index < inbox->count; index++)
        sw_post_give_up(inbox->post, inbox->parcels[index]);
    sw_free(inbox->parcels);
    sw_free(inbox->requests);
    sw_free(inbox->untold);
    *inbox = (sw_inbox){0};
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

#endif
