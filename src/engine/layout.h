/* The inside of a layout. */
#ifndef SW_ENGINE_LAYOUT_H
#define SW_ENGINE_LAYOUT_H

#include <shardwright/layout.h>

typedef struct sw_layout_unit {
    char *name;
    int parent, depth;
} sw_layout_unit;

/* `unit` uses `param`, which may be stored elsewhere. */
typedef struct sw_tie {
    int unit, param;
} sw_tie;

typedef struct sw_name {
    char *text;
    int param;
} sw_name;

struct sw_layout {
    sw_layout_unit *units;
    sw_param_info *params;
    bool *is_masterless; /* for each of them */
    bool is_in_model;
    sw_tie *ties;
    int unit_count, param_count, tie_count;
    size_t unit_capacity, param_capacity, masterless_capacity, tie_capacity;
    int64_t elem_count;
    sw_name *names; /* a hash table of names and aliases, which owns their text */
    size_t name_count, name_capacity;
};

sw_status sw_layout_copy(const sw_layout *layout, sw_layout **out);

/* An argument check that names `call`. */
sw_status sw_layout_check_unit(const sw_layout *layout, int unit, const char *call);
sw_status sw_layout_check_param(const sw_layout *layout, int param, const char *call);

#endif
