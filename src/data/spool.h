/* Bytes that are written once and then read in place. They stay in memory while they are few, and
 * move to a file after that. Start from {0}. */
#ifndef SW_DATA_SPOOL_H
#define SW_DATA_SPOOL_H

#include "base/file.h"

typedef struct sw_spool {
    sw_file *file;      /* owned; if none is set, a nameless one is made when it is needed */
    const char *folder; /* for that one; NULL for the system's temporary folder */
    sw_buffer held;     /* what follows the file's contents */
} sw_spool;

/* Gives an empty spool a nameless file that other processes of this host can open at `path`, until
 * it is freed. Where that can't be had, the spool stays as it is and `path` is empty. */
void sw_spool_lend(sw_spool *spool, sw_path *path);

int64_t sw_spool_size(const sw_spool *spool);
sw_status sw_spool_append(sw_spool *spool, const void *bytes, size_t size);
sw_status sw_spool_append_spool(sw_spool *spool, const sw_spool *other);
/* All of the bytes, until it is freed. Nothing may be appended afterwards. */
sw_status sw_spool_view(sw_spool *spool, const void **out);
void sw_spool_free(sw_spool *spool);

#endif
