/* Work that one rank a host does for all, such as a download, however long it takes. */
#ifndef SW_TRAIN_JOB_LEAD_H
#define SW_TRAIN_JOB_LEAD_H

#include <shardwright/comm.h>

#include "base/buffer.h"
#include "base/observer.h"

typedef sw_status (*sw_lead_task)(void *context, const sw_observer *observer);

/* Runs the task on each host's first rank. The others wait past the timeout, for as long as it
 * reports progress to the observer that it is given, which lasts until it returns. All ranks get
 * the same outcome. Collective. */
sw_status sw_lead(sw_comm *comm, sw_lead_task task, void *context, const sw_observer *observer);

/* Afterwards, copies what a host's first rank found to the empty `note` of its other ranks. One
 * that was asked something else, as its `subject` shows, gets nothing. Collective. */
sw_status sw_lead_pass_on(sw_comm *comm, uint64_t subject, sw_buffer *note);

/* sw_lead() for all the other ranks, which may have to do the work again after all. Collective. */
sw_status sw_lead_follow(sw_comm *comm, sw_lead_task task, void *context,
                         const sw_observer *observer);

#endif
