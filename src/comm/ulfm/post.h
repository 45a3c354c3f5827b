/* MPI's messages, in buffers that can be given up at any moment.
 *
 * Note on buffers. Nothing makes MPI let go of a message to or from a rank that is out of reach,
 * and that rank may come back. So MPI sees only parcels, never a caller's memory. A parcel that is
 * given up lives on as an orphan until MPI is done with it. Only those of lost ranks stay for good,
 * a few for each. Every receive names its sender, so a death fails no message of another rank. */
#ifndef SW_COMM_ULFM_POST_H
#define SW_COMM_ULFM_POST_H

#include "comm/transport/mpi_library.h"

#ifdef SW_HAVE_MPI

typedef struct sw_parcel {
    struct sw_parcel *next;
    MPI_Request request;
    bool is_receive;
    bool has_failed; /* MPI doesn't say when it is done with such a one */
    size_t size_bytes;
    char bytes[];
} sw_parcel;

/* Places are the ranks of `comm`, which lasts through all losses. */
typedef struct sw_post {
    MPI_Comm comm;
    int place, size;
    sw_parcel *orphans;
} sw_post;

sw_parcel *sw_parcel_create(size_t capacity);
sw_status sw_parcel_test(sw_parcel *parcel, bool *done);

/* Sends or receives the first `size_bytes` of a parcel that is not under way. */
sw_status sw_post_start(sw_post *post, sw_parcel *parcel, bool is_send, size_t size_bytes,
                        int place, int tag);
/* Frees the parcel, now or as an orphan. Accepts NULL. */
void sw_post_give_up(sw_post *post, sw_parcel *parcel);
/* Throws away the messages that have come from there with that tag. */
void sw_post_discard(sw_post *post, int place, int tag);
/* Frees the orphans that MPI is done with. */
void sw_post_sweep(sw_post *post);

/* Keeps a receive posted for each of some places, but this rank's own. */
typedef struct sw_inbox {
    sw_post *post;
    int tag, count;
    size_t capacity;
    const int *places; /* borrowed; NULL for all */
    sw_parcel **parcels;
    MPI_Request *requests;
    int *untold; /* indexes whose receives have failed, which the caller has yet to hear */
    int untold_count;
} sw_inbox;

/* The caller has filled in all before `parcels`. Close it after a failure too. */
sw_status sw_inbox_open(sw_inbox *inbox);
/* `*from` is an index of `places`, or -1 if nothing has come. SW_ERR_PEER with such an index says,
 * once, that nothing more can come from there. */
sw_status sw_inbox_take(sw_inbox *inbox, int *from, void *to, size_t *size_bytes);
void sw_inbox_close(sw_inbox *inbox);

#endif
#endif
