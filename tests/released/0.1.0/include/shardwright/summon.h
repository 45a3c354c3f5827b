/* A summon gives a rank its own whole fp32 copy of a unit or of the model. */
#ifndef SHARDWRIGHT_SUMMON_H
#define SHARDWRIGHT_SUMMON_H

#include <shardwright/model.h>

#define SW_ALL_UNITS (-1)

typedef struct sw_summon sw_summon;

typedef enum sw_summon_flag {
    SW_SUMMON_WRITE_BACK = 1, /* at the end, each owner keeps its slice of its changed copy */
    SW_SUMMON_RANK0_ONLY = 2, /* other ranks get no copy; excludes write-back */
    SW_SUMMON_GRADIENTS = 4   /* also finishes and copies the gradient */
} sw_summon_flag;

/** Copies the tensors stored in `unit`, or in SW_ALL_UNITS. Until the end this rank's brackets read
 *  the copy, and the model can't be edited or stepped. Summons nest and then share the copy.
 *  Release `*out` with sw_summon_end(); it is NULL on failure. Collective with SW_SUMMON_GRADIENTS,
 *  otherwise not collective. */
SW_API sw_status sw_summon_begin(sw_model *model, int unit, unsigned flags, sw_summon **out);

/** The whole tensor, owned by the summon, or NULL if this rank has no copy. Not collective. */
SW_API float *sw_summon_weights(const sw_summon *summon, int param);

/** The whole gradient as sw_gradient_shard() defines it, owned by the summon, or NULL if this rank
 *  has no copy or the parameter has no gradient. Not collective. */
SW_API const float *sw_summon_gradient(const sw_summon *summon, int param);

/** Frees the summon whatever the status. Accepts NULL. Collective over the shard group if it
 *  writes back a copy that was changed; otherwise not collective. */
SW_API sw_status sw_summon_end(sw_summon *summon);

#endif
