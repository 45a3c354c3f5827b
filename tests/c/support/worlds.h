/* The ways in which ranks can be joined. Every suite of support/ranks.h runs in each of them, so a
 * new transport or device needs only a row in worlds.c. */
#ifndef SW_TESTS_SUPPORT_WORLDS_H
#define SW_TESTS_SUPPORT_WORLDS_H

#include <shardwright/comm.h>

#include "support/job.h"

typedef struct world {
    const char *name;
    const char *transport; /* what sw_comm_transport() must say */
    bool shares_memory;    /* within a host, if all hosts have equally many ranks */
    int host_size;         /* so many ranks count as a host; 0 for all */
    /* To save time, suites use it only for so many ranks. 0 is no limit. */
    int fewest_ranks, most_ranks;
    bool needs_mpirun;
    const char *gpu_carrier; /* what sw_comm_carrier() must say; NULL on the CPU */
    bool shares_one_gpu;
    const char *environment[4];
    const char *(*why_missing)(void); /* optional; gives NULL if this machine has all it needs */
    /* Optional: what a rank calls in place of sw_comm_create(). */
    sw_status (*join)(const sw_comm_config *config, sw_comm **out);
} world;

extern const world worlds[];
extern const int world_count;

/* Suites run in the CPU's worlds, or with SW_TEST_DEVICE=cuda in those of GPUs. */
bool world_is_chosen(const world *self);
/* What sw_comm_host_size() and sw_comm_mapped_size() must say. */
int world_host_size(const world *self, int rank_count);
int world_mapped_size(const world *self, int rank_count);
const world *world_named(const char *name);
sw_status world_join(const world *self, const sw_comm_config *config, sw_comm **out);

/* Adds a command that starts `rank_count` ranks of `program`, or skips the test with a reason.
 * The test program's main() must begin with world_launch_if_asked(). With SW_TEST_SURVIVE set,
 * that launcher survives losses, and starts one replacement. */
void world_add_command(const world *self, job *to, int rank_count, const char *const *program);
void world_launch_if_asked(int argc, char **argv);

/* Skips the test unless this build has MPI; adds what mpirun needs in its environment, and it. */
void world_add_mpirun(job *to);

#endif
