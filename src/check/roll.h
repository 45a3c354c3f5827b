/* Which rank is on which host, so that a finding can name both. */
#ifndef SW_CHECK_ROLL_H
#define SW_CHECK_ROLL_H

#include <shardwright/comm.h>

typedef struct sw_machine {
    char name[88];
    int rank_count;
    int *ranks;
} sw_machine;

typedef struct sw_roll {
    sw_comm *comm;
    int rank, rank_count, host_count;
    int place;         /* of this rank in its host's list */
    sw_machine *hosts; /* in the order of their first ranks */
    int *host_of;      /* by rank */
    int *by_host;      /* the hosts' lists, one after the other */
} sw_roll;

/* Release it with sw_roll_free() whatever the outcome. Collective. */
sw_status sw_roll_init(sw_roll *roster, sw_comm *comm);
void sw_roll_free(sw_roll *roster);

static inline const sw_machine *sw_roll_host(const sw_roll *roster, int rank)
{
    return &roster->hosts[roster->host_of[rank]];
}

/* Like sw_comm_agree(), with a message that says where it failed. Collective. */
sw_status sw_roll_agree(const sw_roll *roster, sw_status status);

#endif
