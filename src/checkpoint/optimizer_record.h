/* What a manifest says of an optimizer besides its tensors. */
#ifndef SW_CHECKPOINT_OPTIMIZER_RECORD_H
#define SW_CHECKPOINT_OPTIMIZER_RECORD_H

#include <shardwright/optim.h>

#include "base/json.h"

/* NULL for a parameter that is in no group. */
const char *sw_optimizer_algorithm_name(const sw_optimizer *optimizer, int param);
/* What PyTorch calls a slot of sw_param_state. */
const char *sw_optimizer_slot_name(const sw_param_state *state, int slot);

/* Adds the record to `records`. */
sw_status sw_optimizer_record_add(json_t *records, const char *name, const sw_optimizer *optimizer);

/* The functions below it take only records that have passed. */
sw_status sw_optimizer_record_check(const json_t *record, const char *name);
/* NULL if the record doesn't have the parameter. */
const char *sw_optimizer_record_algorithm(const json_t *record, const char *param_name);
sw_status sw_optimizer_restore_progress(sw_optimizer *optimizer, const json_t *record);
sw_status sw_optimizer_restore_step_count(sw_optimizer *optimizer, int param, const json_t *record);

#endif
