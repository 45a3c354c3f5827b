/* Writes a model's weights as safetensors, all ranks at once.
 *
 * Note on pages. A network file system sends whole pages back to its server, so two hosts that
 * write into one page may undo each other's bytes. Each page therefore has one writer: a rank whose
 * shard holds its first byte, which fetches the rest of the page from its neighbours if need be.
 * Replicas split their shard's pages, and rank 0 has those that start outside the parameters.
 * Such a system also shows a change only to those who open the file after its writer has closed it.
 * So rank 0 makes the files at their full size, and the ranks meet before they open them and again
 * after they have closed them. A system that uploads whole files keeps only the last host's pages,
 * so each rank then reads its own back, and if any are lost, rank 0 writes all of them again. */
#ifndef SW_TRAIN_SAVING_WEIGHT_FILES_H
#define SW_TRAIN_SAVING_WEIGHT_FILES_H

#include <shardwright/model.h>

#include "train/source/source.h"

/* Writes durable files into rank 0's `folder`, which exists. The other ranks help if it
 * `is_shared`. Weights that aren't finite are SW_ERR_NUMERIC. Collective. */
sw_status sw_weight_files_write(const sw_source *source, sw_model *model, const char *folder,
                                sw_dtype dtype, bool is_shared);

/* The same for the source's adapter, which one rank writes. Not collective. */
sw_status sw_adapter_file_write(const sw_source *source, sw_model *model, const char *folder,
                                sw_dtype dtype);

#endif
