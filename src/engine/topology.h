/* What a strategy and a sum group mean on a number of ranks and hosts.
 *
 * A team is a run of ranks that add up each other's micro-batches as they come. As a rule all ranks
 * are one team. Where each of several teams computes a whole sum group, it adds up its own, and the
 * teams add their sums once a step. */
#ifndef SW_ENGINE_TOPOLOGY_H
#define SW_ENGINE_TOPOLOGY_H

#include <shardwright/model.h>

typedef struct sw_hosts {
    int rank_count, host_count;
    int host_size, mapped_size; /* as the communicator gives them */
} sw_hosts;

sw_hosts sw_hosts_of(const sw_comm *comm);

typedef struct sw_topology {
    sw_mesh mesh;
    sw_hosts hosts;
    int team_size;
    int sum_group;      /* 0 for all of a team's micro-batches */
    int dealt_count;    /* of a rank, where teams are dealt whole sum groups; else 0 */
    bool has_one_round; /* the caller expects no rank to have two micro-batches in a step */
} sw_topology;

/* Fills in all but the rank's own place, or says why there is no such mesh. */
sw_status sw_topology_choose(const sw_model_config *config, sw_hosts hosts, sw_topology *out);

static inline int sw_team_count(const sw_topology *self)
{
    return self->hosts.rank_count / self->team_size;
}

/* Whether each run of `count` ranks maps each other's memory. */
static inline bool sw_run_is_mapped(const sw_topology *self, int count)
{
    return count == 1 || (self->hosts.mapped_size > 0 && self->hosts.mapped_size % count == 0);
}

/* Whether such a run votes on what to do next. A few mapped ranks are quicker without. */
bool sw_run_votes(const sw_topology *self, int count, bool is_under_test);

/* Whether a rank holds a whole gradient although the weights are sharded. */
static inline bool sw_gradient_is_whole(const sw_topology *self)
{
    return self->mesh.shard_count == 1 || self->team_size < self->mesh.shard_count;
}

/* Whether the ranks keep their shards of the gradient's sum in one whole buffer, which all map. The
 * step's first micro-batch is written straight into that, so a rank that has no other stages
 * nothing. Otherwise each is better off with private memory, which gets huge pages. */
bool sw_sum_is_pooled(const sw_topology *self, bool is_on_host);

/* Whether a rank drops a unit's whole weights after using them. */
static inline bool sw_drops_weights(const sw_topology *self)
{
    return self->mesh.strategy == SW_FSDP || self->mesh.strategy == SW_HSDP;
}

/* The ranks whose contributions a host adds up before it sends them: a sum group, or 1. */
int sw_presummed_count(const sw_topology *self);
/* Of a group of `count` ranks that lie `stride` apart, how many share each host. */
int sw_members_per_host(const sw_topology *self, int stride, int count);

/* In whole gradients a step, for `microbatches` a rank: what a rank sends, and what a host does. */
double sw_gradient_traffic(const sw_topology *self, double microbatches);
double sw_gradient_link_traffic(const sw_topology *self, double microbatches);

#endif
