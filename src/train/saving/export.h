/* Writes a model as a Hugging Face folder. */
#ifndef SW_TRAIN_SAVING_EXPORT_H
#define SW_TRAIN_SAVING_EXPORT_H

#include <shardwright/checkpoint.h>

#include "train/source/source.h"

/* Rank 0 writes a unit at a time, beside `folder`, and renames the result when it is complete and
 * durable. An older `folder` is replaced. The bytes don't depend on the mesh. Collective. */
sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder);

/* Adds to a state all that its export needs beside the trained weights. Borrows `source`. Not
 * collective. */
sw_status sw_export_prepare(const sw_source *source, sw_state *state);

/* sw_export_model()'s bytes from a part of a checkpoint. `folder` must be new or empty, or with
 * `overwrite` hold only files that this writes too. Not collective. */
sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, const char *part, const char *folder,
                               bool overwrite);

/* Writes a file that is named as in a checkpoint to its place in `folder`. Not collective. */
sw_status sw_export_file(const char *folder, const char *name, const void *bytes, size_t size);

/* Has `fill` write durable files into a new folder, which then replaces `folder`. Not collective.
 */
sw_status sw_publish_folder(const char *folder,
                            sw_status (*fill)(void *context, const char *folder), void *context);

#endif
