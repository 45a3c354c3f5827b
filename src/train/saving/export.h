/* Writes a model as a Hugging Face folder, with any adapter merged into it. */
#ifndef SW_TRAIN_SAVING_EXPORT_H
#define SW_TRAIN_SAVING_EXPORT_H

#include <shardwright/checkpoint.h>

#include "train/source/source.h"

/* Writes beside `folder`, and renames the result when it is complete and durable. An older `folder`
 * is replaced. All ranks write if the place `is_shared`, and otherwise rank 0 alone. The bytes
 * depend neither on that nor on the mesh. Collective. */
sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder,
                          sw_dtype dtype, bool is_shared);

/* The same for the source's adapter, as a folder of PEFT's. Rank 0 writes it, shared or not. */
sw_status sw_export_adapter(const sw_source *source, sw_model *model, const char *folder,
                            sw_dtype dtype, bool is_shared);

/* Adds to a state all that its export needs beside the trained weights. Borrows `source`. Not
 * collective. */
sw_status sw_export_prepare(const sw_source *source, sw_state *state);
/* The same but for the record of an adapter's base, which needs the model to have been loaded. */
sw_status sw_export_prepare_unloaded(const sw_source *source, sw_state *state);

/* sw_export_model()'s bytes from a checkpoint's model or its average, with an adapter's in a folder
 * within. The settings' `out` must be new or empty, or with `overwrite` hold only files that this
 * writes too. Their `model`, if any, is the adapter's base. Not collective. */
sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, bool takes_ema,
                               const sw_settings *settings, const sw_observer *observer);

/* Writes a file that is named as in a checkpoint to its place in `folder`. Not collective. */
sw_status sw_export_file(const char *folder, const char *name, const void *bytes, size_t size);
/* The same for a checkpoint's config.json, which is made to name `dtype`. */
sw_status sw_export_config(const char *folder, const char *text, size_t size, sw_dtype dtype);

/* The first makes the empty folder `partial`. The second, given the `status` of writing durable
 * files into it, has it replace `folder` or removes it. Not collective. */
sw_status sw_export_begin(const char *partial);
sw_status sw_export_end(const char *partial, const char *folder, sw_status status);

#endif
