#include "train/job/arithmetic.h"

#include <string.h>

#include "comm/comm.h"
#include "comm/rank_list.h"
#include "nn/backend.h"

typedef struct kind {
    const sw_comm *comm;
    const char *name;
} kind;

static kind kind_of(const sw_comm *comm, int rank)
{
    return (kind){comm, sw_exchanged(comm, rank).data};
}

static bool has_kind(void *context, int rank)
{
    const kind *wanted = context;
    return strcmp(kind_of(wanted->comm, rank).name, wanted->name) == 0;
}

sw_status sw_job_compare_arithmetic(sw_job *job, const sw_settings *settings,
                                    const sw_observer *observer)
{
    sw_comm *comm = job->comm;
    bool has_bf16_products = sw_settings_model_config(settings).compute_dtype == SW_BF16 ||
                             settings->algorithm == SW_MUON;
    SW_TRY(sw_comm_agree(
        comm, sw_backend_arithmetic(sw_comm_device(comm), has_bf16_products, &job->arithmetic)));
    sw_bytes mine = {job->arithmetic, strlen(job->arithmetic) + 1};
    SW_TRY(sw_exchange(comm, (sw_call){"comparing the ranks' arithmetic", 0}, mine, true));

    int size = sw_comm_size(comm), rank = 1;
    kind first = kind_of(comm, 0);
    while (rank < size && has_kind(&first, rank)) rank++;
    if (rank == size) return SW_OK;
    kind other = kind_of(comm, rank);
    sw_rank_list firsts = sw_rank_list_of(size, has_kind, &first);
    sw_rank_list others = sw_rank_list_of(size, has_kind, &other);
    sw_observer_noticef(observer,
                        "warning: the arithmetic is %s on %s but %s on %s, so the last bits depend "
                        "on which rank computes what; give all hosts the same SHARDWRIGHT_MAX_ISA "
                        "and SHARDWRIGHT_PRODUCTS=builtin",
                        first.name, firsts.text, other.name, others.text);
    job->arithmetic = "mixed";
    return SW_OK;
}
