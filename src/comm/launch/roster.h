/* The launcher's record of who is in a job that survives losses.
 *
 * Note on the roster. Each process has a seat, which a replacement takes over, and a socket pair
 * with the launcher. Ranks decide nothing among themselves and share no lock, so any may die at
 * any point. A rank says that it has come. Once all that are left have, the launcher makes a new
 * segment, and sends it to each with its new rank. A death that it learns of after that is a loss
 * of the new world. News for a running world goes in that world's segment.
 *
 * A rank says that the job has finished before sw_comm_finish() returns, and the launcher reads
 * all that a rank has said before it heeds its death. So no world is formed after a finish. */
#ifndef SW_COMM_ROSTER_H
#define SW_COMM_ROSTER_H

#include <sys/types.h>

#include "comm/transport/segment.h"

#define SW_ROSTER_FD_VARIABLE "SHARDWRIGHT_ROSTER_FD"
#define SW_REPLACEMENT_VARIABLE "SHARDWRIGHT_REPLACEMENT" /* its number, or 0 for a first rank */

typedef enum sw_notice_kind {
    /* From a rank. */
    SW_NOTICE_COME,     /* with `admits` and `timeout_s` */
    SW_NOTICE_SUSPECT,  /* with `rank` */
    SW_NOTICE_GIVE_UP,  /* with `text` */
    SW_NOTICE_FINISHED, /* also as an answer */
    /* To a rank that has come. */
    SW_NOTICE_WORLD,   /* with `rank`, `generation`, `is_newcomer` and the segment */
    SW_NOTICE_FAILURE, /* with `status` and `text` */
    SW_NOTICE_WARNING  /* with `text`; the answer is still to come */
} sw_notice_kind;

typedef struct sw_notice {
    sw_notice_kind kind;
    sw_status status;
    int rank, generation;
    bool admits, is_newcomer;
    double timeout_s;
    char text[SW_ERROR_CAPACITY];
} sw_notice;

/* notice.c. Neither blocks. `fd` is a descriptor that goes along, or -1. Both set errno when they
 * fail: EAGAIN if there is nothing to read, and EPIPE once the other end is closed. */
bool sw_notice_send(int socket, const sw_notice *notice, int fd);
bool sw_notice_receive(int socket, sw_notice *notice, int *fd);

typedef struct sw_seat {
    pid_t pid;  /* 0 unless running */
    int socket; /* the launcher's end, or -1 */
    int rank;   /* in the present world; -1 if it is empty or has a newcomer that waits */
    bool has_come, admits;
    bool is_replaced, is_suspect, is_killed;
} sw_seat;

typedef struct sw_roster {
    sw_seat seats[SW_MAX_LOCAL_RANKS];
    int seat_count;
    sw_segment *first_segment; /* borrowed; what ranks join that don't survive losses */
    sw_segment *segment;       /* the present world's, or NULL before the first */
    int generation;
    bool has_loss; /* since the last world was formed */
    bool is_finished;
    sw_notice ending; /* why there will be no further world, unless its status is SW_OK */
    double timeout_s, waited_s, next_warning_s, checked_at_s;
} sw_roster;

void sw_roster_init(sw_roster *self, int seat_count, sw_segment *first_segment);
void sw_roster_free(sw_roster *self);

/* Makes the socket pair for a process that is about to take the seat. The caller closes `*fd`. */
sw_status sw_roster_connect(sw_roster *self, int seat, int *fd);
/* Reads all that the seat's process has said. */
void sw_roster_listen(sw_roster *self, int seat);
/* Empties the seat of a process that has ended, and tells its world. */
void sw_roster_vacate(sw_roster *self, int seat, int wait_status, bool is_lost);
/* Answers the ranks that have come, if it is time to, and kills those that stay stopped. */
void sw_roster_decide(sw_roster *self);

/* Whether another world can still be formed. */
static inline bool sw_roster_is_open(const sw_roster *self)
{
    return !self->is_finished && self->ending.status == SW_OK;
}

bool sw_roster_are_all_stopped(const sw_roster *self);
void sw_seat_kill(sw_seat *seat);

#endif
