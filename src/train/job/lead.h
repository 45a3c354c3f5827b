/* Work that one rank a host does for all, such as a download, however long it takes. */
#ifndef SW_TRAIN_JOB_LEAD_H
#define SW_TRAIN_JOB_LEAD_H

#include <shardwright/comm.h>

#include "base/observer.h"

typedef sw_status (*sw_lead_task)(void *context, const sw_observer *observer);

/* Runs the task on each host's first rank. The others wait past the timeout, for as long as it
 * reports progress to the observer that it is given, which lasts until it returns. All ranks get
 * the same outcome. Collective. */
sw_status sw_lead(sw_comm *comm, sw_lead_task task, void *context, const sw_observer *observer);

#endif
