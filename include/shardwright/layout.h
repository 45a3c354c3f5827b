/* A layout lists a model's parameters and groups them into units, which are fetched together.
 * Units and parameters are numbered from 0 in the order they were added. */
#ifndef SHARDWRIGHT_LAYOUT_H
#define SHARDWRIGHT_LAYOUT_H

#include <shardwright/types.h>

#define SW_MAX_DIMS 8
#define SW_ROOT_UNIT 0     /* every layout starts with it */
#define SW_BLOCK_ELEMS 256 /* a shard of a tensor starts at a multiple of this */

typedef struct sw_layout sw_layout;

/* Only the library makes these, so that fields can be added at the end. */
typedef struct sw_param_info {
    const char *name;
    int unit; /* where it is stored */
    int ndim;
    int64_t shape[SW_MAX_DIMS];
    int64_t elem_count;
    bool frozen; /* has no gradient and no optimizer state */
} sw_param_info;

/** Makes an empty layout. Release `*out` with sw_layout_destroy(). Not collective. */
SW_API sw_status sw_layout_create(sw_layout **out);

/** Frees a layout. Accepts NULL. Not collective. */
SW_API void sw_layout_destroy(sw_layout *layout);

/** Adds a unit inside `parent` and stores its number in `*unit`. Copies `name`. Not collective. */
SW_API sw_status sw_layout_add_unit(sw_layout *layout, int parent, const char *name, int *unit);

/** Adds a row-major tensor, which may be scalar or empty, and stores its number in `*param` unless
 *  that is NULL. Copies `name`, which must be new, and `shape`. Not collective. */
SW_API sw_status sw_layout_add_param(sw_layout *layout, int unit, const char *name, int ndim,
                                     const int64_t *shape, int *param);

/** Lets `unit` use `param` too, under the further name `alias` unless that is NULL. The tensor is
 *  stored once, in the nearest unit that encloses its users. Copies `alias`. Not collective. */
SW_API sw_status sw_layout_tie(sw_layout *layout, int unit, const char *alias, int param);

/** Freezes or thaws a parameter. Who owns which element stays as it is. A model has a copy of its
 *  layout, so only later models change. Not collective. */
SW_API sw_status sw_layout_set_frozen(sw_layout *layout, int param, bool frozen);

/** With true, freezes a parameter and has a model store it once, rounded to the compute type,
 *  without an fp32 master. Thawing takes that back, and under fp32 it changes nothing. Its average
 *  is the tensor itself. A checkpoint whose values it would round fails to load, with
 *  SW_ERR_UNSUPPORTED. Not collective. */
SW_API sw_status sw_layout_set_masterless(sw_layout *layout, int param, bool masterless);

/** What sw_layout_set_masterless() has set, or false if there is no such parameter. In a model's
 *  own layout it is always false under fp32. Not collective. */
SW_API bool sw_layout_is_masterless(const sw_layout *layout, int param);

/** The number of units, the root included. Not collective. */
SW_API int sw_layout_unit_count(const sw_layout *layout);

/** A unit's name, owned by the layout, or NULL if there is no such unit. Not collective. */
SW_API const char *sw_layout_unit_name(const sw_layout *layout, int unit);

/** The number of parameters; a tied one counts once. Not collective. */
SW_API int sw_layout_param_count(const sw_layout *layout);

/** Describes a parameter, or gives NULL if there is no such parameter. The layout owns the result,
 *  which lasts until the layout changes. Not collective. */
SW_API const sw_param_info *sw_layout_param(const sw_layout *layout, int param);

/** The parameter with this name or alias, or -1. Not collective. */
SW_API int sw_layout_find(const sw_layout *layout, const char *name);

#endif
