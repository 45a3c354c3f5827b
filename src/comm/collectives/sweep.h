/* Note on sweeps. Every collective on small host data is one sweep of the tree of all ranks. A rank
 * waits for its children's parts, folds them into its own and passes that to its parent. The root's
 * result then goes down the same way. Each part names its call, so a parent sees for itself whether
 * its children are in the same one. */
#ifndef SW_COMM_SWEEP_H
#define SW_COMM_SWEEP_H

#include "base/buffer.h"
#include "comm/comm.h"

#define SW_CALL_CAPACITY 64

typedef struct sw_sweep_part {
    bool has_come;
    char call[SW_CALL_CAPACITY];
    int subject;
    sw_buffer bytes;
} sw_sweep_part;

typedef struct sw_sweeps {
    sw_tree tree;
    /* A child is never a collective ahead, since it needs the result of this one. */
    sw_sweep_part parts[SW_MOST_CHILDREN];
    sw_buffer result;
    bool has_result;
    size_t *offsets; /* of each rank's bytes in a gathered result */
} sw_sweeps;

typedef struct sw_sweep {
    sw_call call;
    sw_bytes head, tail; /* this rank's part */
    /* Takes the children in the order of their ranks. NULL appends. */
    sw_status (*fold)(const struct sw_sweep *self, sw_buffer *mine, sw_bytes theirs);
    /* Optional, at the root: gives what goes down, in place of all of the result. */
    sw_bytes (*conclude)(const struct sw_sweep *self, sw_buffer *result);
    const void *context;
} sw_sweep;

sw_status sw_sweeps_init(sw_sweeps *self, int rank, int size);
void sw_sweeps_free(sw_sweeps *self);
/* Locked. */
sw_status sw_sweeps_receive(sw_sweeps *self, int from, int subject, sw_bytes message);

/* Collective. Leaves the result in the communicator's `sweeps`, until the next. */
sw_status sw_sweep_run(sw_comm *comm, const sw_sweep *sweep);

#endif
