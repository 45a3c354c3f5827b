/* Where one process found its data, as bytes for the others of its host: the file of its tokens
 * with their digest, or without one, the list of files. */
#ifndef SW_DATA_WHEREABOUTS_H
#define SW_DATA_WHEREABOUTS_H

#include "base/file.h"
#include "data/file_list.h"

/* `entry` may be empty. */
sw_status sw_whereabouts_write(const char *entry, uint64_t digest, const sw_file_list *list,
                               sw_buffer *out);
/* Fills either `entry` and `digest` or the empty `list`. Free that whatever the outcome. */
sw_status sw_whereabouts_read(const sw_buffer *whereabouts, sw_path *entry, uint64_t *digest,
                              sw_file_list *list);

#endif
