/* What `inspect` says of a checkpoint. */
#ifndef SW_TRAIN_SAVING_DESCRIPTION_H
#define SW_TRAIN_SAVING_DESCRIPTION_H

#include <shardwright/checkpoint.h>

#include "base/json.h"

/* Release `*out` with json_decref() whatever the outcome. Not collective. */
sw_status sw_describe_checkpoint(sw_checkpoint *checkpoint, json_t **out);

#endif
