/* Writes a model as a Hugging Face folder. */
#ifndef SW_TRAIN_SAVING_EXPORT_H
#define SW_TRAIN_SAVING_EXPORT_H

#include <shardwright/checkpoint.h>

#include "train/source/source.h"

/* Writes beside `folder`, and renames the result when it is complete and durable. An older `folder`
 * is replaced. All ranks write if the place `is_shared`, and otherwise rank 0 alone. The bytes
 * depend neither on that nor on the mesh. Collective. */
sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder,
                          bool is_shared);

/* Adds to a state all that its export needs beside the trained weights. Borrows `source`. Not
 * collective. */
sw_status sw_export_prepare(const sw_source *source, sw_state *state);

/* sw_export_model()'s bytes from a part of a checkpoint. `folder` must be new or empty, or with
 * `overwrite` hold only files that this writes too. Not collective. */
sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, const char *part, const char *folder,
                               bool overwrite);

/* Writes a file that is named as in a checkpoint to its place in `folder`. Not collective. */
sw_status sw_export_file(const char *folder, const char *name, const void *bytes, size_t size);

/* The first makes the empty folder `partial`. The second, given the `status` of writing durable
 * files into it, has it replace `folder` or removes it. Not collective. */
sw_status sw_export_begin(const char *partial);
sw_status sw_export_end(const char *partial, const char *folder, sw_status status);

#endif
