/* From the name of a model to its folder, which for a hub name means downloading it. A preset has
 * no folder, and gets an empty path. */
#ifndef SW_TRAIN_SOURCE_LOCATE_H
#define SW_TRAIN_SOURCE_LOCATE_H

#include <shardwright/comm.h>

#include "base/file.h"
#include "hub/hub.h"

/* The options' check is sw_source_check(), so their `check_context` is an sw_settings or NULL.
 * Unless they skip weights, an adapter's base is fetched too. Not collective. */
sw_status sw_locate_model(const char *model, const sw_hub_options *options, sw_path *folder);

/* The base of the adapter in a folder, and the name by which it was found. Not collective. */
sw_status sw_locate_base(const char *adapter, const sw_hub_options *options, sw_path *name,
                         sw_path *folder);

/* sw_locate_model(), with one rank a host downloading while the others wait. Collective. */
sw_status sw_locate_model_together(sw_comm *comm, const char *model, const sw_hub_options *options,
                                   sw_path *folder);

#endif
