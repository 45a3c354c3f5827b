/* Tries a machine or a cluster before a job depends on it. */
#ifndef SW_CHECK_CHECK_H
#define SW_CHECK_CHECK_H

#include <shardwright/comm.h>

typedef struct sw_finding {
    const char *subject;
    bool passed;
    const char *details; /* what was tried or measured, or else what went wrong */
} sw_finding;

typedef struct sw_check_config {
    const char *out;                           /* the folder to try, or NULL */
    void (*report)(const sw_finding *finding); /* on every rank, as each trial ends */
} sw_check_config;

/* Goes on past a trial that fails, for as long as the communicator works. Then it fails with
 * SW_ERR_MISMATCH, and names all that did. Collective. */
sw_status sw_check_cluster(sw_comm *comm, const sw_check_config *config);

#endif
