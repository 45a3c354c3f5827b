/* Makes a source's model, loading or initialising each shard on the rank that owns it. */
#ifndef SW_TRAIN_SOURCE_WEIGHTS_H
#define SW_TRAIN_SOURCE_WEIGHTS_H

#include "train/source/source.h"

/* `*loaded` says whether the weights came from a file. An adapter's base is read even if the
 * settings skip the weights, and gives the adapter its `base_digest`. Release `*out` with
 * sw_model_destroy() whatever the outcome. Collective. */
sw_status sw_weights_create_model(sw_comm *comm, sw_source *source, const sw_settings *settings,
                                  const sw_observer *observer, sw_model **out, bool *loaded);

#endif
