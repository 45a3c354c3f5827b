/* What a strategy means on a number of ranks. */
#ifndef SW_ENGINE_MESH_H
#define SW_ENGINE_MESH_H

#include <shardwright/model.h>

/* Fills in all but the rank's own place, or says why there is no such mesh. */
sw_status sw_mesh_choose(const sw_model_config *config, int rank_count, int host_count,
                         sw_mesh *mesh);

static inline int sw_mesh_size(const sw_mesh *mesh)
{
    return mesh->replicate_count * mesh->shard_count;
}

/* Into how many parts the gradient is cut while it accumulates. */
static inline int sw_mesh_gradient_parts(const sw_mesh *mesh)
{
    return mesh->strategy == SW_ZERO1 && mesh->reduce == SW_REDUCE_FAST ? 1 : mesh->shard_count;
}

/* The number of consecutive ranks that add up each other's micro-batches as they come. */
static inline int sw_mesh_team_size(const sw_mesh *mesh)
{
    return mesh->reduce == SW_REDUCE_EXACT ? sw_mesh_size(mesh) : sw_mesh_gradient_parts(mesh);
}

/* Whether a rank drops a unit's whole weights after using them. */
static inline bool sw_mesh_drops_weights(const sw_mesh *mesh)
{
    return mesh->strategy == SW_FSDP || mesh->strategy == SW_HSDP;
}

/* Gradients that a rank sends in a step to ranks outside its run of `near_count`, in whole
 * gradients. `microbatches` is the rank's share. */
double sw_mesh_gradient_traffic(const sw_mesh *mesh, double microbatches, int near_count);

#endif
