/* Which of the files in a folder are data. */
#ifndef SW_DATA_FOLDER_H
#define SW_DATA_FOLDER_H

#include "data/file_list.h"

/* Adds those in and below it, and tells the source's observer of the others. Refuses a folder that
 * has none, or that has records only in a format that can't be read. See splits.h for one with
 * several splits. */
sw_status sw_folder_list(const sw_data_source *source, const char *folder, sw_file_list *list);
/* The same for all that a pattern matches. A file that it matches may have any name. */
sw_status sw_folder_list_matches(const sw_data_source *source, const char *pattern,
                                 sw_file_list *list);

#endif
