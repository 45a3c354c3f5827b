/* Checks that all ranks were given the same job, since hosts may hold different files under one
 * name. A difference is SW_ERR_INPUT, and its message names the item, the values and the ranks. All
 * are collective. */
#ifndef SW_TRAIN_JOB_AGREEMENT_H
#define SW_TRAIN_JOB_AGREEMENT_H

#include "train/job/feed.h"

/* Compares the members of an object, which messages call `prefix` and then their key. A NULL object
 * stands for a lack of memory. */
sw_status sw_check_same_members(sw_comm *comm, const char *prefix, const json_t *object);

/* The config, an adapter's config, the tokenizer and the end token. */
sw_status sw_check_same_source(sw_comm *comm, const sw_source *source);

/* `feed` may be NULL. */
sw_status sw_check_same_data(sw_comm *comm, const char *flag, const sw_feed *feed);

/* Every byte of the weights in a model's folder, and of its adapter. Files that all ranks share are
 * not read. */
sw_status sw_check_same_weights(sw_comm *comm, const sw_source *source);

#endif
