/* Writes a model as a Hugging Face folder. */
#ifndef SW_TRAIN_EXPORT_H
#define SW_TRAIN_EXPORT_H

#include "train/source.h"

/* Rank 0 writes a unit at a time, beside `folder`, and renames the result when it is complete and
 * durable. An older `folder` is replaced. The bytes don't depend on the mesh. Collective. */
sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder);

#endif
