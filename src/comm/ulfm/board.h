/* What each of the job's first ranks has last said of itself. A rank sends its note to all when it
 * changes, and again every so often to those that it counts in, which shows who is within reach.
 *
 * Note on deaths. MPI also calls a rank dead when a connection to it gives up, and then each side
 * of a broken network would take the other for dead. And a rank that wakes up may find the others
 * dead because they finished without it. So a death is certain only if the two were in touch until
 * just before. Any other counts as silence. */
#ifndef SW_COMM_ULFM_BOARD_H
#define SW_COMM_ULFM_BOARD_H

#include "comm/transport/segment.h"
#include "comm/ulfm/post.h"

#ifdef SW_HAVE_MPI

typedef enum sw_stage {
    SW_UNHEARD,
    SW_JOINING,
    SW_FORMED,
    SW_FINISHED, /* it has got past sw_comm_finish() */
    SW_CLOSED,   /* it is leaving, and the job has succeeded */
    SW_FAILED,   /* it ends the job for all */
    SW_LEFT      /* it is leaving, and the others may go on */
} sw_stage;

/* A rank's fate only ever goes up. */
typedef enum sw_fate {
    SW_PRESENT,
    SW_SILENT,
    SW_GONE
} sw_fate;

typedef struct sw_note {
    sw_stage stage;
    int generation;
    bool is_after_loss; /* why it is joining */
    uint64_t host;
    sw_segment_address segment; /* of a host's first rank, once it has formed */
    char failure[400];
    uint8_t fates[]; /* by place */
} sw_note;

typedef struct sw_contact {
    sw_note *note;
    double silent_s; /* without the time in which this rank wasn't listening */
    double stage_s;  /* how long it has been at its stage, likewise */
    bool is_broken;  /* MPI calls it dead */
    bool is_dead;    /* for certain */

    double heard_at_s, doubted_until_s;
    sw_parcel *parcel;
    bool is_due;
} sw_contact;

typedef struct sw_board {
    sw_post post;
    double timeout_s;
    sw_note *own;
    bool is_outvoted;     /* it has left, and the others may have a majority */
    sw_contact *contacts; /* by place; this rank's has `own` */

    size_t note_bytes;
    sw_note *arrival;
    sw_inbox inbox;
    double polled_at_s, repeated_at_s;
} sw_board;

/* The caller has filled in `post`. Close it after a failure too. */
sw_status sw_board_open(sw_board *board);
void sw_board_close(sw_board *board);

/* None of these blocks. The first is for when `own` has changed. */
void sw_board_publish(sw_board *board);
void sw_board_poll(sw_board *board);
/* All that are present have just shown that they count this rank in. */
void sw_board_trust(sw_board *board);

/* After so long without a word, a rank may be out of reach. */
double sw_board_doubt_s(const sw_board *board);

#endif
#endif
