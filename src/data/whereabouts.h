/* Where one process found its data, as bytes for the others of its host: the entry in the token
 * cache, or without one, the list of files. */
#ifndef SW_DATA_WHEREABOUTS_H
#define SW_DATA_WHEREABOUTS_H

#include "base/file.h"
#include "data/file_list.h"

/* `entry` may be empty. */
sw_status sw_whereabouts_write(const char *entry, const sw_file_list *list, sw_buffer *out);
/* Fills either `entry` or the empty `list`. Free that whatever the outcome. */
sw_status sw_whereabouts_read(const sw_buffer *whereabouts, sw_path *entry, sw_file_list *list);

#endif
