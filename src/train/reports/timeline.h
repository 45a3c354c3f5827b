/* --trace: every rank's spans in one file of Chrome's trace events, which Perfetto opens. */
#ifndef SW_TRAIN_REPORTS_TIMELINE_H
#define SW_TRAIN_REPORTS_TIMELINE_H

#include <shardwright/comm.h>

#include "base/file.h"

/* Start from {0}. Without a path, its functions do nothing. */
typedef struct sw_timeline {
    sw_comm *comm;
    sw_file *file; /* on rank 0 */
    sw_buffer events;
    bool *has_name; /* for each lane */
    int steps_left;
    sw_status status;
} sw_timeline;

/* Makes the file. Collective. */
sw_status sw_timeline_open(sw_timeline *self, sw_comm *comm, const char *path);
/* Collective. */
sw_status sw_timeline_start(sw_timeline *self);
/* Adds the last step, and leaves a file that is complete. Collective. */
sw_status sw_timeline_add_step(sw_timeline *self, const sw_observer *observer);
void sw_timeline_close(sw_timeline *self);

#endif
