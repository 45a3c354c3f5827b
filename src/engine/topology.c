#include "engine/topology.h"

#include "base/error.h"
#include "base/numbers.h"
#include "comm/comm.h"

#define MOST_RANKS_WITHOUT_VOTES 8

const char *sw_strategy_name(sw_strategy strategy)
{
    static const char *const names[] = {"ddp", "zero1", "zero2", "fsdp", "hsdp"};
    return (unsigned)strategy < SW_COUNT_OF(names) ? names[strategy] : NULL;
}

sw_hosts sw_hosts_of(const sw_comm *comm)
{
    return (sw_hosts){sw_comm_size(comm), sw_comm_host_count(comm), sw_comm_host_size(comm),
                      sw_comm_mapped_size(comm)};
}

bool sw_run_votes(const sw_topology *self, int count, bool is_under_test)
{
    return !sw_run_is_mapped(self, count) || count > (is_under_test ? 2 : MOST_RANKS_WITHOUT_VOTES);
}

bool sw_sum_is_pooled(const sw_topology *self, bool is_on_host)
{
    int size = self->hosts.rank_count;
    return is_on_host && self->has_one_round && size > 1 && self->mesh.shard_count == size &&
           self->team_size == size && self->mesh.strategy != SW_ZERO1 &&
           !sw_run_votes(self, size, false);
}

int sw_presummed_count(const sw_topology *self)
{
    int size = self->hosts.mapped_size;
    bool fits = sw_team_count(self) == 1 && size == self->sum_group && size < self->team_size;
    return fits && size > 1 ? size : 1;
}

int sw_members_per_host(const sw_topology *self, int stride, int count)
{
    int size = self->hosts.host_size, near = size % stride == 0 ? size / stride : 1;
    return near % count == 0 ? count : count % near == 0 ? near : 1;
}

/* Of `count` ranks that lie `stride` apart, those that aren't within a run of `near_count`. */
static int far_count(int count, int stride, int near_count)
{
    return count - (int)sw_min(count, sw_max(1, near_count / stride));
}

/* What a rank sends out of such a run, if every rank sends straight to every other. */
static double direct_traffic(const sw_topology *self, double microbatches, int near_count)
{
    int size = self->hosts.rank_count, team = self->team_size;
    double contributions = microbatches * far_count(team, 1, near_count) / team;
    int slices = far_count(size / team, team, near_count) +
                 far_count(self->mesh.replicate_count, self->mesh.shard_count, near_count);
    return contributions + (double)slices / size;
}

double sw_gradient_traffic(const sw_topology *self, double microbatches)
{
    return direct_traffic(self, microbatches, 1);
}

double sw_gradient_link_traffic(const sw_topology *self, double microbatches)
{
    const sw_hosts *hosts = &self->hosts;
    int per_host = (int)sw_ceil_div(hosts->rank_count, hosts->host_count), team = self->team_size;
    int replicas = self->mesh.replicate_count;
    double contributions =
        microbatches * far_count(team, 1, hosts->host_size) / team / sw_presummed_count(self);
    int slices = far_count(sw_team_count(self), team, hosts->host_size) +
                 replicas / sw_members_per_host(self, self->mesh.shard_count, replicas) - 1;
    return per_host * (contributions + (double)slices / hosts->rank_count);
}

static sw_status choose_shape(const sw_model_config *config, int rank_count, int host_count,
                              sw_mesh *mesh)
{
    int replicas = config->replicate_count, shards = config->shard_count;
    if (replicas == 0 && shards == 0) {
        replicas = config->strategy == SW_DDP ? rank_count : 1;
        if (config->strategy == SW_HSDP) replicas = host_count;
        if (rank_count % replicas != 0)
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "%d ranks don't divide evenly among %d hosts, so hsdp needs a mesh",
                           rank_count, host_count);
    }
    if (shards == 0 && replicas > 0) shards = (int)sw_max(1, rank_count / replicas);
    if (replicas == 0 && shards > 0) replicas = (int)sw_max(1, rank_count / shards);
    if (replicas < 1 || shards < 1 || (int64_t)replicas * shards != rank_count)
        return SW_FAIL(SW_ERR_ARGUMENT, "a mesh of %dx%d doesn't fit %d rank%s", replicas, shards,
                       rank_count, rank_count == 1 ? "" : "s");
    if (config->strategy == SW_DDP && shards > 1)
        return SW_FAIL(SW_ERR_ARGUMENT, "ddp shards nothing, so its mesh is %dx1, not %dx%d",
                       rank_count, replicas, shards);
    if (config->strategy == SW_FSDP && replicas > 1)
        return SW_FAIL(SW_ERR_ARGUMENT, "fsdp has one replica; a mesh of %dx%d needs hsdp",
                       replicas, shards);
    mesh->replicate_count = replicas;
    mesh->shard_count = shards;
    return SW_OK;
}

/* The fewest ranks that hold a gradient between them. */
static int smallest_team(const sw_mesh *mesh)
{
    return mesh->strategy == SW_ZERO1 ? 1 : mesh->shard_count;
}

/* A host, where that is several whole replicas, so that it sends one sum. */
static int best_team(const sw_topology *self)
{
    int size = self->hosts.host_size;
    bool is_host = self->mesh.strategy != SW_ZERO1 && size % self->mesh.shard_count == 0 &&
                   size < self->hosts.rank_count;
    return is_host ? size : smallest_team(&self->mesh);
}

static sw_topology in_one_team(sw_topology self, int sum_group)
{
    self.team_size = self.hosts.rank_count;
    self.sum_group = sum_group;
    return self;
}

/* With a `dealt_count` of 0, the sum depends on the mesh. */
static sw_topology in_teams(sw_topology self, int team_size, int dealt_count)
{
    self.team_size = team_size;
    self.dealt_count = dealt_count;
    self.sum_group = team_size * dealt_count;
    if (dealt_count == 0) self.mesh.reduce = SW_REDUCE_FAST;
    return self;
}

static bool fast_would_send_less(sw_topology self, double microbatches)
{
    int per_host = (int)sw_ceil_div(self.hosts.rank_count, self.hosts.host_count);
    sw_topology exact = in_one_team(self, 1), fast = in_teams(self, smallest_team(&self.mesh), 0);
    return direct_traffic(&exact, microbatches, per_host) >
           direct_traffic(&fast, microbatches, per_host) + 1e-9;
}

/* The first, unless the second sends less. */
static sw_topology thriftier(sw_topology first, sw_topology second, double microbatches)
{
    double saving = sw_gradient_link_traffic(&first, microbatches) -
                    sw_gradient_link_traffic(&second, microbatches);
    return saving > 1e-9 ? second : first;
}

static sw_topology thriftiest_in_one_team(sw_topology self, double microbatches)
{
    return thriftier(in_one_team(self, 1), in_one_team(self, self.hosts.host_size), microbatches);
}

static sw_topology thriftiest(sw_topology self, double microbatches, int dealt_count)
{
    return thriftier(thriftiest_in_one_team(self, microbatches),
                     in_teams(self, best_team(&self), dealt_count), microbatches);
}

static sw_topology fastest(sw_topology self, double microbatches)
{
    int team_size = best_team(&self);
    self.mesh.reduce = SW_REDUCE_FAST;
    return team_size < self.hosts.rank_count ? in_teams(self, team_size, 0)
                                             : thriftiest(self, microbatches, 0);
}

static sw_topology with_sum_group(sw_topology self, int sum_group, int dealt_count)
{
    int team_sizes[] = {best_team(&self), smallest_team(&self.mesh)};
    for (size_t i = 0; sum_group > 1 && i < SW_COUNT_OF(team_sizes); i++)
        if (team_sizes[i] < self.hosts.rank_count && sum_group == team_sizes[i] * dealt_count)
            return in_teams(self, team_sizes[i], dealt_count);
    return in_one_team(self, sum_group);
}

static sw_topology choose_sum(sw_topology self, const sw_model_config *config)
{
    int count = config->microbatches_per_step, size = self.hosts.rank_count;
    double microbatches = count > 0 ? (double)count / size : 1;
    int dealt_count = config->deals_microbatches ? (int)sw_ceil_div(count, size) : 0;
    if (config->sum_group > 0) return with_sum_group(self, config->sum_group, dealt_count);
    /* Teams are exact only if they are dealt their micro-batches. */
    if (config->sum_group == SW_SUM_GROUP_AUTO)
        return dealt_count || config->reduce != SW_REDUCE_EXACT
                   ? thriftiest(self, microbatches, dealt_count)
                   : thriftiest_in_one_team(self, microbatches);
    if (config->reduce == SW_REDUCE_FAST) return fastest(self, microbatches);
    if (config->reduce == SW_REDUCE_EXACT || !fast_would_send_less(self, microbatches))
        return in_one_team(self, 1);
    return dealt_count ? thriftiest(self, microbatches, dealt_count) : fastest(self, microbatches);
}

sw_status sw_topology_choose(const sw_model_config *config, sw_hosts hosts, sw_topology *out)
{
    if (!sw_strategy_name(config->strategy))
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no strategy %d", (int)config->strategy);
    if ((unsigned)config->reduce > SW_REDUCE_FAST)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no reduction %d", (int)config->reduce);
    if ((unsigned)config->compute_dtype > SW_F16)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no type %d", (int)config->compute_dtype);
    if (config->sum_group < SW_SUM_GROUP_AUTO)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no sum group of %d", config->sum_group);
    if (config->sum_group != 0 && config->reduce == SW_REDUCE_FAST)
        return SW_FAIL(
            SW_ERR_ARGUMENT,
            "a sum group fixes the order of the sum, which the fast reduction doesn't keep");
    if (config->deals_microbatches && config->microbatches_per_step < 1)
        return SW_FAIL(SW_ERR_ARGUMENT, "deals_microbatches needs microbatches_per_step");
    int count = config->microbatches_per_step;
    *out = (sw_topology){.mesh = {.strategy = config->strategy, .reduce = SW_REDUCE_EXACT},
                         .hosts = hosts,
                         .has_one_round = count > 0 && count <= hosts.rank_count};
    SW_TRY(choose_shape(config, hosts.rank_count, hosts.host_count, &out->mesh));
    *out = choose_sum(*out, config);
    return SW_OK;
}
