/* Which frozen tensors go without an fp32 master: only those that lose nothing by it. */
#ifndef SW_TRAIN_SOURCE_MASTERS_H
#define SW_TRAIN_SOURCE_MASTERS_H

#include <shardwright/checkpoint.h>

#include "train/source/source.h"

/* Drops the masters of those that the model's files hold in the compute type. Not collective. */
sw_status sw_masters_drop(const sw_source *source, const sw_settings *settings);

/* Takes that back for those that have finer values in `part` of a checkpoint, as they do if they
 * were once trained, or averaged in fp32. Collective. */
sw_status sw_masters_keep_needed(sw_comm *comm, const sw_source *source,
                                 const sw_settings *settings, const sw_checkpoint *checkpoint,
                                 const char *part);

#endif
