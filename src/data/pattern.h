/* Paths with wildcards: *, ? and [...] within a name, and ** for any depth of folders. */
#ifndef SW_DATA_PATTERN_H
#define SW_DATA_PATTERN_H

#include "base/file.h"

#define SW_MAX_PATTERN_PARTS 62

typedef struct sw_pattern {
    sw_path root;  /* the folder that the path names before its wildcards */
    sw_path names; /* the parts after that, each ending with a zero byte */
    int part_count;
    bool wants_folders; /* it ended with a slash, or with ** */
} sw_pattern;

/* How far a path below the root has come: bit n is set if it matches the first n parts. */
typedef uint64_t sw_pattern_state;

/* Whether it has wildcards, and nothing has that very name. */
bool sw_is_pattern(const char *path);
sw_status sw_pattern_parse(const char *path, sw_pattern *pattern);

sw_pattern_state sw_pattern_start(const sw_pattern *pattern);
/* The state of `name`, in a folder that has the given one. With 0, nothing there can match. */
sw_pattern_state sw_pattern_step(const sw_pattern *pattern, sw_pattern_state state,
                                 const char *name);
bool sw_pattern_matches(const sw_pattern *pattern, sw_pattern_state state);

#endif
