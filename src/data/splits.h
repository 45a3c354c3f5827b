/* Keeps a data set's training, validation and test files apart, going by their names. */
#ifndef SW_DATA_SPLITS_H
#define SW_DATA_SPLITS_H

#include "data/file_list.h"

/* By the last word such as "train", "dev" or "test" in the path. */
sw_split sw_split_by_name(const char *path);

/* Splits that were published apart all have files called train, as in test/train-0.parquet. So
 * where only the folders below `root` tell splits apart, the files from `first` on take theirs. */
void sw_splits_heed_folders(const char *root, sw_file_list *list, size_t first);

/* Of the files from `first` on, which `folder` brought, keeps those of the split that the source is
 * for, and tells its observer. With `are_all_splits`, files of no known split are a split too. */
sw_status sw_splits_choose(const sw_data_source *source, const char *folder, bool are_all_splits,
                           sw_file_list *list, size_t first);

void sw_splits_warn_of_mixing(const sw_data_source *source, const sw_file_list *list);

#endif
