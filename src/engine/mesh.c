#include "engine/mesh.h"

#include "base/error.h"
#include "base/numbers.h"

const char *sw_strategy_name(sw_strategy strategy)
{
    static const char *const names[] = {"ddp", "zero1", "zero2", "fsdp", "hsdp"};
    return (unsigned)strategy < SW_COUNT_OF(names) ? names[strategy] : NULL;
}

/* Of `count` ranks that lie `stride` apart, those that aren't near one of them. */
static int far_count(int count, int stride, int near_count)
{
    return count - (int)sw_min(count, sw_max(1, near_count / stride));
}

double sw_mesh_gradient_traffic(const sw_mesh *mesh, double microbatches, int near_count)
{
    int size = sw_mesh_size(mesh), team = sw_mesh_team_size(mesh);
    double contributions = microbatches * far_count(team, 1, near_count) / team;
    int slices = far_count(size / team, team, near_count) +
                 far_count(mesh->replicate_count, mesh->shard_count, near_count);
    return contributions + (double)slices / size;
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

static sw_reduce choose_reduce(sw_mesh exact, int microbatch_count, int host_count)
{
    sw_mesh fast = exact;
    exact.reduce = SW_REDUCE_EXACT;
    fast.reduce = SW_REDUCE_FAST;
    int size = sw_mesh_size(&exact), per_host = (int)sw_ceil_div(size, host_count);
    double microbatches = microbatch_count > 0 ? (double)microbatch_count / size : 1;
    double saved = sw_mesh_gradient_traffic(&exact, microbatches, per_host) -
                   sw_mesh_gradient_traffic(&fast, microbatches, per_host);
    return saved > 1e-9 ? SW_REDUCE_FAST : SW_REDUCE_EXACT;
}

sw_status sw_mesh_choose(const sw_model_config *config, int rank_count, int host_count,
                         sw_mesh *mesh)
{
    if (!sw_strategy_name(config->strategy))
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no strategy %d", (int)config->strategy);
    if ((unsigned)config->reduce > SW_REDUCE_FAST)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no reduction %d", (int)config->reduce);
    if ((unsigned)config->compute_dtype > SW_F16)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no type %d", (int)config->compute_dtype);
    *mesh = (sw_mesh){.strategy = config->strategy, .reduce = config->reduce};
    SW_TRY(choose_shape(config, rank_count, host_count, mesh));
    if (mesh->reduce == SW_REDUCE_AUTO)
        mesh->reduce = choose_reduce(*mesh, config->microbatches_per_step, host_count);
    return SW_OK;
}
