#include "support/worlds.h"

#include <shardwright/launch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "support/check.h"
#include "support/pipes.h"

/* As a scheduler does that gives each task a GPU of its own. */
static sw_status join_seeing_one_gpu(const sw_comm_config *config, sw_comm **out)
{
    const char *all = getenv("CUDA_VISIBLE_DEVICES"), *rank = getenv("SHARDWRIGHT_RANK");
    char own[64];
    for (long skipped = strtol(rank, NULL, 10); all && skipped > 0; skipped--)
        all = strchr(all, ',') + 1;
    snprintf(own, sizeof own, "%s", all ? all : rank);
    own[strcspn(own, ",")] = 0;
    setenv("CUDA_VISIBLE_DEVICES", own, 1);
    return pipes_join(config, out);
}

/* Its hosts are one machine, where the local rank would give two ranks the same GPU. */
static sw_status join_by_rank(const sw_comm_config *config, sw_comm **out)
{
    sw_comm_config ours = *config;
    const char *rank = getenv("SHARDWRIGHT_RANK");
    ours.device_index = rank ? (int)strtol(rank, NULL, 10) : 0;
    return pipes_join_by_channels(&ours, out);
}

/* An odd count of ranks doesn't fill hosts of 2, and so gets the far transport alone. */
const world worlds[] = {
    {.name = "mapped", .transport = "shm", .shares_memory = true},
    {.name = "unmapped", .transport = "shm", .environment = {"SHARDWRIGHT_MAPPING=0"}},
    {.name = "mpi",
     .transport = "mpi",
     .shares_memory = true,
     .most_ranks = 1,
     .needs_mpirun = true},
    {.name = "mpi-apart",
     .transport = "mpi",
     .shares_memory = true,
     .host_size = 1,
     .fewest_ranks = 2,
     .most_ranks = 3,
     .needs_mpirun = true},
    {.name = "mpi-pairs",
     .transport = "mpi",
     .shares_memory = true,
     .host_size = 2,
     .fewest_ranks = 4,
     .needs_mpirun = true},
    {.name = "host", .transport = "host", .most_ranks = 3, .join = pipes_join},
    {.name = "host-pairs",
     .transport = "host",
     .shares_memory = true,
     .host_size = 2,
     .fewest_ranks = 4,
     .join = pipes_join_by_channels},
    {.name = "peer", .transport = "shm", .gpu_carrier = "peer", .shares_one_gpu = true},
    {.name = "staged",
     .transport = "shm",
     .environment = {"SHARDWRIGHT_MAPPING=0"},
     .gpu_carrier = "staged",
     .shares_one_gpu = true},
    {.name = "nccl",
     .transport = "shm",
     .environment = {"SHARDWRIGHT_MAPPING=0"},
     .gpu_carrier = "nccl"},
    {.name = "mpi-peer", .transport = "mpi", .gpu_carrier = "peer", .needs_mpirun = true},
    {.name = "host-nccl",
     .transport = "host",
     .environment = {"SHARDWRIGHT_MAPPING=0"},
     .gpu_carrier = "nccl",
     .join = pipes_join},
    {.name = "host-staged",
     .transport = "host",
     .environment = {"SHARDWRIGHT_MAPPING=0"},
     .most_ranks = 3,
     .gpu_carrier = "staged",
     .shares_one_gpu = true,
     .join = pipes_join},
    {.name = "host-pairs-staged",
     .transport = "host",
     .host_size = 2,
     .fewest_ranks = 4,
     .gpu_carrier = "staged",
     .shares_one_gpu = true,
     .join = pipes_join_by_channels},
    {.name = "host-pairs-nccl",
     .transport = "host",
     .host_size = 2,
     .fewest_ranks = 4,
     .gpu_carrier = "nccl",
     .join = join_by_rank},
    {.name = "host-blind", .transport = "host", .gpu_carrier = "nccl", .join = join_seeing_one_gpu},
};
const int world_count = SW_COUNT_OF(worlds);

bool world_is_chosen(const world *self)
{
    const char *device = getenv("SW_TEST_DEVICE");
    return (device && strcmp(device, "cuda") == 0) == (self->gpu_carrier != NULL);
}

int world_host_size(const world *self, int rank_count)
{
    if (self->host_size == 0 || self->host_size >= rank_count) return rank_count;
    return rank_count % self->host_size == 0 ? self->host_size : 1;
}

int world_mapped_size(const world *self, int rank_count)
{
    int host_size = world_host_size(self, rank_count);
    return self->shares_memory && (host_size > 1 || rank_count == 1) ? host_size : 0;
}

const world *world_named(const char *name)
{
    for (int i = 0; i < world_count; i++)
        if (strcmp(worlds[i].name, name) == 0) return &worlds[i];
    fail_msg("there is no world named %s", name);
    abort();
}

sw_status world_join(const world *self, const sw_comm_config *config, sw_comm **out)
{
    sw_comm_config ours = *config;
    if (self->gpu_carrier) ours.device = SW_DEVICE_CUDA;
    if (self->shares_one_gpu) ours.device_index = 0;
    return (self->join ? self->join : sw_comm_create)(&ours, out);
}

void world_add_mpirun(job *to)
{
#ifdef SW_MPIEXEC
    /* Open MPI's settings go in the environment, where other MPIs pass them by. MPI's own leaks and
     * locks are not ours to check; the suites count our allocations themselves. */
    job_add(to,
            WORDS("OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
                  "OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_hwloc_base_binding_policy=none",
                  "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe", "OMPI_MCA_pml=ob1",
                  "OMPI_MCA_mpi_yield_when_idle=0", "ASAN_OPTIONS=detect_leaks=0",
                  "TSAN_OPTIONS=ignore_noninstrumented_modules=1:detect_deadlocks=0", SW_MPIEXEC));
#else
    (void)to;
    skip_because("this build has no MPI, or no mpiexec was found");
#endif
}

void world_add_command(const world *self, job *to, int rank_count, const char *const *program)
{
    static const char *const host_sizes[] = {NULL, "SHARDWRIGHT_TEST_HOST_SIZE=1",
                                             "SHARDWRIGHT_TEST_HOST_SIZE=2"};
    static char counts[SW_MAX_LOCAL_RANKS + 1][12];
    snprintf(counts[rank_count], sizeof counts[0], "%d", rank_count);
    if (self->why_missing && self->why_missing()) skip_because(self->why_missing());
    if (self->gpu_carrier && sw_cuda_device_count() < (self->shares_one_gpu ? 1 : rank_count))
        skip_because(sw_cuda_device_count() ? "there are fewer GPUs than ranks" : sw_last_error());
    job_add(to, self->environment);
    if (self->host_size > 0) job_add(to, WORDS(host_sizes[self->host_size]));
    if (self->needs_mpirun)
        world_add_mpirun(to);
    else
        job_add(to, WORDS(own_program(), "--launch"));
    job_add(to, WORDS("-n", counts[rank_count]));
    job_add(to, program);
}

void world_launch_if_asked(int argc, char **argv)
{
    if (argc < 5 || strcmp(argv[1], "--launch") != 0) return;
    sw_launch_config config = SW_LAUNCH_CONFIG_INIT;
    sw_launch_result result = SW_LAUNCH_RESULT_INIT;
    config.rank_count = (int)strtol(argv[3], NULL, 10);
    config.argv = argv + 4;
    config.survives_losses = getenv("SW_TEST_SURVIVE") != NULL;
    config.max_replacements = config.survives_losses;
    assert_ok(sw_launch(&config, &result));
    if (result.failed_rank >= 0)
        printf("launcher: rank %d failed first, signal %d\n", result.failed_rank, result.signal);
    exit(result.exit_status);
}
