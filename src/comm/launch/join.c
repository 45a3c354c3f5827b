/* Finds out from the environment who started this process, and joins the other ranks. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/config.h"
#include "base/numbers.h"
#include "comm/launch/roster.h"
#include "comm/state.h"

typedef enum join_method {
    BY_SEGMENT,
    BY_MPI,
    BY_NOTHING
} join_method;

typedef struct launcher {
    const char *name;
    const char *rank_variable;
    const char *size_variable; /* NULL if only MPI can tell */
    int fewest_ranks; /* one task alone, such as an interactive shell, may start its own ranks */
    join_method method;
    const char *advice;     /* for when joining fails */
    bool (*is_meant)(void); /* NULL unless others set these variables too */
} launcher;

#define MPI_ADVICE "start it with the mpirun of the MPI that it was built with"

#define TORCHRUN_ADVICE                                                                            \
    "torchrun can only start Python scripts that use shardwright.torch; start this program with "  \
    "`shardwright run`, -n or mpirun"

static bool is_under_torchrun(void)
{
    return getenv("TORCHELASTIC_RUN_ID") != NULL;
}

static bool is_outside_srun(void)
{
    return !getenv("SLURM_STEP_NUM_TASKS");
}

static bool is_pmix_not_slurms(void)
{
    const char *job = getenv("PMIX_NAMESPACE");
    return is_outside_srun() || (job && strncmp(job, "slurm", strlen("slurm")) != 0);
}

/* The innermost launcher comes first. A Slurm batch script has SLURM_PROCID too, but only a task
 * that srun started has a step. Job scripts often export RANK and WORLD_SIZE for PyTorch's sake, so
 * alone they count only where nothing else does. */
static const launcher launchers[] = {
    {"shardwright", SW_RANK_VARIABLE, SW_SIZE_VARIABLE, 1, BY_SEGMENT, "", NULL},
    {"torchrun", "RANK", "WORLD_SIZE", 2, BY_NOTHING, TORCHRUN_ADVICE, is_under_torchrun},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", 1, BY_MPI, MPI_ADVICE, NULL},
    {"mpirun", "PMI_RANK", "PMI_SIZE", 2, BY_MPI, MPI_ADVICE, NULL},
    {"mpirun", "PMI_RANK", "PMI_SIZE", 1, BY_MPI, MPI_ADVICE, is_outside_srun},
    {"mpirun", "PMIX_RANK", NULL, 0, BY_MPI, MPI_ADVICE, is_pmix_not_slurms},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", 2, BY_MPI,
     "pass srun the --mpi option that suits this MPI, such as --mpi=pmix", NULL},
    {"torchrun", "RANK", "WORLD_SIZE", 2, BY_NOTHING, TORCHRUN_ADVICE, NULL},
};

/* -1 unless it holds a number of 0 or more. */
static int variable_value(const char *name)
{
    const char *text = getenv(name);
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : -1;
    return text && *text && !*end && value >= 0 && value <= INT_MAX ? (int)value : -1;
}

static const launcher *find_launcher(void)
{
    for (size_t i = 0; i < SW_COUNT_OF(launchers); i++) {
        const launcher *candidate = &launchers[i];
        if (variable_value(candidate->rank_variable) >= 0 &&
            (!candidate->size_variable ||
             variable_value(candidate->size_variable) >= candidate->fewest_ranks) &&
            (!candidate->is_meant || candidate->is_meant()))
            return candidate;
    }
    return NULL;
}

bool sw_is_replacement(void)
{
    return variable_value(SW_REPLACEMENT_VARIABLE) > 0;
}

const char *sw_launcher_name(void)
{
    const launcher *found = find_launcher();
    return found ? found->name : NULL;
}

static sw_status check_joined(const launcher *found, int joined)
{
    int rank = variable_value(found->rank_variable);
    int size = found->size_variable ? variable_value(found->size_variable) : -1;
    if (size < 0 ? rank < joined : size == joined) return SW_OK;
    if (size < 0)
        return SW_FAIL(SW_ERR_UNSUPPORTED, "%s says that this is rank %d, but MPI joined %d; %s",
                       found->rank_variable, rank, joined, found->advice);
    return SW_FAIL(SW_ERR_UNSUPPORTED, "%s started %d ranks, but MPI joined %d; %s", found->name,
                   size, joined, found->advice);
}

static sw_status join_mpi(const launcher *found, const sw_comm_config *config, sw_transport **out)
{
    sw_status status = sw_transport_mpi_create(NULL, config, out);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "can't join the ranks of %s", found->name);
    status = check_joined(found, (*out)->size);
    if (status != SW_OK) (*out)->ops->destroy(*out, false);
    return status;
}

static sw_status join_mpi_to_survive(const launcher *found, sw_membership **out)
{
    int size;
    SW_TRY(sw_membership_mpi_create(NULL, &size, out));
    sw_status status = check_joined(found, size);
    if (status != SW_OK) (*out)->ops->destroy(*out, sw_last_error());
    return status;
}

static sw_status join(const launcher *found, const sw_comm_config *config, sw_transport **out)
{
    if (!found) return sw_transport_shm_create(-1, 0, out);
    if (found->method == BY_MPI) return join_mpi(found, config, out);
    if (found->method == BY_NOTHING)
        return SW_FAIL(SW_ERR_UNSUPPORTED, "%s and %s say that this is one of %d ranks, but %s",
                       found->rank_variable, found->size_variable,
                       variable_value(found->size_variable), found->advice);
    int fd = variable_value(SW_SEGMENT_FD_VARIABLE);
    if (fd < 0)
        return SW_FAIL(SW_ERR_UNSUPPORTED, "%s is set, but not by `shardwright run`",
                       SW_RANK_VARIABLE);
    return sw_transport_shm_create(fd, variable_value(SW_RANK_VARIABLE), out);
}

static bool asks_to_survive(const sw_comm_config *config)
{
    sw_comm_config ours = SW_COMM_CONFIG_INIT;
    return sw_config_read(&ours, config, "sw_comm_config") == SW_OK && ours.survives_losses;
}

/* Leaves `*out` NULL where the launcher offers none, which the ranks then refuse together. */
static sw_status find_membership(const launcher *found, sw_membership **out)
{
    if (!found) return sw_membership_alone_create(out);
    if (found->method == BY_MPI) return join_mpi_to_survive(found, out);
    if (found->method != BY_SEGMENT) return SW_OK;
    int socket = variable_value(SW_ROSTER_FD_VARIABLE);
    if (socket >= 0)
        return sw_membership_seat_create(socket, variable_value(SW_RANK_VARIABLE), out);
    return variable_value(SW_SIZE_VARIABLE) == 1 ? sw_membership_alone_create(out) : SW_OK;
}

sw_status sw_comm_create(const sw_comm_config *config, sw_comm **out)
{
    if (!out) return SW_FAIL(SW_ERR_ARGUMENT, "%s: out is NULL", __func__);
    *out = NULL;
    const launcher *found = find_launcher();
    sw_membership *membership = NULL;
    if (asks_to_survive(config)) SW_TRY(find_membership(found, &membership));
    if (membership) return sw_comm_start_surviving(membership, config, out);
    sw_transport *transport;
    SW_TRY(join(found, config, &transport));
    return sw_comm_start(transport, config, out);
}

sw_status sw_comm_create_from_mpi(const void *mpi_comm, const sw_comm_config *config, sw_comm **out)
{
    if (out) *out = NULL;
    if (!out || !mpi_comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    if (asks_to_survive(config)) {
        sw_membership *membership;
        SW_TRY(sw_membership_mpi_create(mpi_comm, &(int){0}, &membership));
        return sw_comm_start_surviving(membership, config, out);
    }
    sw_transport *transport;
    SW_TRY(sw_transport_mpi_create(mpi_comm, config, &transport));
    return sw_comm_start(transport, config, out);
}

sw_status sw_shared_memory_create(int rank_count, int *fd)
{
    if (!fd) return SW_FAIL(SW_ERR_ARGUMENT, "%s: fd is NULL", __func__);
    return sw_segment_create(rank_count, false, fd);
}

sw_status sw_comm_create_from_shared_memory(int fd, int rank, const sw_comm_config *config,
                                            sw_comm **out)
{
    if (out) *out = NULL;
    if (!out || fd < 0) return SW_FAIL(SW_ERR_ARGUMENT, "%s: fd or out is missing", __func__);
    sw_transport *transport;
    SW_TRY(sw_transport_shm_create(fd, rank, &transport));
    return sw_comm_start(transport, config, out);
}

sw_status sw_comm_create_from_host(const sw_host_transport *transport, const sw_comm_config *config,
                                   sw_comm **out)
{
    if (out) *out = NULL;
    if (!out || !transport) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    sw_transport *ours;
    SW_TRY(sw_transport_host_create(transport, config, &ours));
    return sw_comm_start(ours, config, out);
}
