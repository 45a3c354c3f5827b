/* What a model would need on some number of ranks, worked out without allocating it. */
#ifndef SHARDWRIGHT_PLAN_H
#define SHARDWRIGHT_PLAN_H

#include <shardwright/model.h>

typedef struct sw_plan_config {
    size_t struct_size;
    int rank_count;
    int ranks_per_host;  /* 0 puts all on one host */
    bool maps_memory;    /* the ranks of a host read each other's memory in place */
    int optimizer_slots; /* values a trainable element: 2 for AdamW and LAMB, 1 for momentum */
    bool ema;
    int unused; /* where older callers have padding, which may hold anything */
    sw_device_kind device;
    sw_dtype state_dtype; /* of the optimizer's slots */
} sw_plan_config;
/* clang-format off */
#define SW_PLAN_CONFIG_INIT {sizeof(sw_plan_config), 1, 0, true, 2, false, 0, SW_DEVICE_CPU, SW_F32}
/* clang-format on */

/* Bytes on the rank that needs most. Memory that ranks map together counts for its owner alone.
 * With a GPU they are the GPU's, so offloaded shards don't count. */
typedef struct sw_plan {
    size_t struct_size;
    int replicate_count, shard_count;
    sw_reduce reduce;
    int64_t weight_bytes; /* master weights and the compute copy */
    int64_t gradient_bytes;
    int64_t optimizer_bytes;
    int64_t ema_bytes;
    int64_t buffer_bytes;  /* fetched units and gradients on their way */
    int64_t traffic_bytes; /* moved between ranks in a step, mean over ranks; in place if mapped */
    int64_t sum_group;     /* as sw_model_sum_group() would give */
    /* In a step on the regular schedule, in which each unit runs once in each pass. */
    int64_t link_bytes;     /* that a host sends to other hosts */
    int64_t message_count;  /* control messages, of the rank that sends most */
    int64_t transfer_count; /* and its transfers */
} sw_plan;
/* clang-format off */
#define SW_PLAN_INIT {sizeof(sw_plan), 0, 0, SW_REDUCE_AUTO, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
/* clang-format on */

/** Fills the caller's `plan`, taking microbatches_per_step from `model_config` (one a rank if 0).
 *  Borrows its arguments for the call. Not collective. */
SW_API sw_status sw_plan_compute(const sw_layout *layout, const sw_model_config *model_config,
                                 const sw_plan_config *config, sw_plan *plan);

#endif
