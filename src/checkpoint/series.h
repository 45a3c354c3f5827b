/* A folder of checkpoints that are named by their steps. Nothing here is collective. */
#ifndef SW_CHECKPOINT_SERIES_H
#define SW_CHECKPOINT_SERIES_H

#include "base/file.h"

#define SW_SERIES_PREFIX "step-"
/* Being written or being removed: never read, and removed when it is found. */
#define SW_PARTIAL_SUFFIX ".partial"
#define SW_DAMAGED_SUFFIX ".damaged"

typedef struct sw_series_member {
    int64_t step;
    char name[48];
} sw_series_member;

typedef struct sw_series {
    sw_series_member *members; /* the newest first */
    size_t count, capacity;
    bool has_damaged; /* some were set aside */
} sw_series;

/* A missing folder is an empty series. Free `series` whatever the outcome. */
sw_status sw_series_list(const char *folder, sw_series *series);
void sw_series_free(sw_series *series);

/* Whether the path's last name is that of a member. */
bool sw_series_includes(const char *path);

/* After `path` was saved: removes what killed saves left, and unless `keep_count` is 0, all but
 * that many of the checkpoints up to `path`. Does nothing outside a series. */
sw_status sw_series_prune(const char *path, int keep_count);

/* Removes every member, also those set aside, and nothing else. */
sw_status sw_series_clear(const char *folder);

/* Renames a damaged member, and gives its new path. */
sw_status sw_series_set_aside(const char *path, sw_path *aside);

#endif
