/* Collectives on small host data. See the note in sweep.h. */
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "comm/rank_list.h"
#include "comm/state.h"

sw_status sw_rendezvous(sw_comm *comm, sw_call call)
{
    return sw_sweep_run(comm, &(sw_sweep){.call = call});
}

static sw_status fold_merging(const sw_sweep *self, sw_buffer *mine, sw_bytes theirs)
{
    if (theirs.size != mine->size)
        return SW_FAIL(SW_ERR_MISMATCH, "%s: one rank passed %zu bytes and another %zu",
                       self->call.name, mine->size, theirs.size);
    (*(const sw_merge_fn *)self->context)(mine->data, theirs.data, theirs.size);
    return SW_OK;
}

sw_status sw_combine(sw_comm *comm, sw_call call, void *data, size_t size_bytes, sw_merge_fn merge)
{
    SW_TRY(sw_sweep_run(
        comm, &(sw_sweep){call, {data, size_bytes}, .fold = fold_merging, .context = &merge}));
    if (size_bytes > 0) memcpy(data, comm->sweeps.result.data, size_bytes);
    return SW_OK;
}

static void merge_digests(void *mine, const void *theirs, size_t size_bytes)
{
    (void)size_bytes;
    sw_consensus_merge(mine, theirs);
}

sw_status sw_compare(sw_comm *comm, sw_call call, uint64_t digest, bool *is_same)
{
    sw_consensus all = {digest, 0};
    SW_TRY(sw_combine(comm, call, &all, sizeof all, merge_digests));
    *is_same = !all.differences;
    return SW_OK;
}

/* In a gathered result, each rank's bytes follow one of these. */
typedef struct record_head {
    _Alignas(max_align_t) size_t size_bytes;
} record_head;

static sw_status fold_records(const sw_sweep *self, sw_buffer *mine, sw_bytes theirs)
{
    (void)self;
    size_t end = mine->size, start = (size_t)sw_round_up((int64_t)end, _Alignof(max_align_t));
    SW_TRY(sw_buffer_resize(mine, start));
    memset(mine->data + end, 0, start - end);
    return sw_buffer_append(mine, theirs.data, theirs.size);
}

static void index_records(sw_comm *comm)
{
    size_t at = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        comm->sweeps.offsets[rank] = at;
        at += sizeof(record_head) +
              (size_t)sw_round_up((int64_t)sw_exchanged(comm, rank).size, _Alignof(max_align_t));
    }
}

sw_bytes sw_exchanged(const sw_comm *comm, int rank)
{
    const record_head *head = (void *)(comm->sweeps.result.data + comm->sweeps.offsets[rank]);
    return (sw_bytes){head + 1, head->size_bytes};
}

static sw_status gather(sw_comm *comm, sw_call call, sw_bytes mine,
                        sw_bytes (*conclude)(const sw_sweep *self, sw_buffer *result))
{
    record_head head;
    memset(&head, 0, sizeof head);
    head.size_bytes = mine.size;
    return sw_sweep_run(
        comm, &(sw_sweep){call, {&head, sizeof head}, mine, fold_records, conclude, comm});
}

static sw_bytes keep_at_root(const sw_sweep *self, sw_buffer *result)
{
    (void)result;
    index_records((sw_comm *)self->context);
    return (sw_bytes){0};
}

sw_status sw_gather(sw_comm *comm, sw_call call, sw_bytes mine)
{
    return gather(comm, call, mine, keep_at_root);
}

/* The lowest rank that passed another number of bytes than rank 0, or 0. */
static int odd_rank(const sw_comm *comm)
{
    for (int rank = 1; rank < comm->size; rank++)
        if (sw_exchanged(comm, rank).size != sw_exchanged(comm, 0).size) return rank;
    return 0;
}

static sw_status check_sizes(const sw_comm *comm, sw_call call)
{
    int rank = odd_rank(comm);
    if (rank == 0) return SW_OK;
    return SW_FAIL(SW_ERR_MISMATCH, "%s: rank 0 passed %zu bytes but rank %d passed %zu", call.name,
                   sw_exchanged(comm, 0).size, rank, sw_exchanged(comm, rank).size);
}

sw_status sw_exchange(sw_comm *comm, sw_call call, sw_bytes mine, bool any_size)
{
    SW_TRY(gather(comm, call, mine, NULL));
    index_records(comm);
    return any_size ? SW_OK : check_sizes(comm, call);
}

/* Of the lowest rank that failed. */
typedef struct outcome {
    sw_status status;
    int rank;
    char message[SW_ERROR_CAPACITY];
} outcome;

static sw_status fold_outcomes(const sw_sweep *self, sw_buffer *mine, sw_bytes theirs)
{
    (void)self;
    if (((const outcome *)(void *)mine->data)->status != SW_OK) return SW_OK;
    mine->size = 0;
    return sw_buffer_append(mine, theirs.data, theirs.size);
}

sw_status sw_agree(sw_comm *comm, sw_call call, sw_status status)
{
    if (!comm)
        return status != SW_OK ? status : SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", call.name);
    outcome mine = {status, comm->rank, ""};
    if (status != SW_OK) snprintf(mine.message, sizeof mine.message, "%s", sw_last_error());
    sw_bytes bytes = {&mine, offsetof(outcome, message) + strlen(mine.message) + 1};
    sw_status swept = sw_sweep_run(comm, &(sw_sweep){call, bytes, .fold = fold_outcomes});
    /* This rank's own failure says more than what came of it. */
    if (swept != SW_OK) return status != SW_OK ? sw_set_error(status, mine.message) : swept;

    const outcome *first = (void *)comm->sweeps.result.data;
    if (first->status == SW_OK) return SW_OK;
    if (first->rank == 0) return sw_set_error(first->status, first->message);
    return SW_FAIL(first->status, "%s (on rank %d)", first->message, first->rank);
}

typedef struct holders {
    const sw_comm *comm;
    const char *value;
} holders;

static bool holds_value(void *context, int rank)
{
    const holders *self = context;
    return strcmp(sw_exchanged(self->comm, rank).data, self->value) == 0;
}

sw_status sw_check_same(sw_comm *comm, sw_call call, const char *what, const char *value)
{
    bool is_same;
    SW_TRY(sw_compare(comm, call, XXH3_64bits(value, strlen(value)), &is_same));
    if (is_same) return SW_OK;
    SW_TRY(sw_exchange(comm, call, (sw_bytes){value, strlen(value) + 1}, true));
    holders first = {comm, sw_exchanged(comm, 0).data};
    for (int rank = 1; rank < comm->size; rank++) {
        if (holds_value(&first, rank)) continue;
        holders other = {comm, sw_exchanged(comm, rank).data};
        return SW_FAIL(SW_ERR_MISMATCH, "%s: %s is %s on %s but %s on %s", call.name, what,
                       first.value, sw_rank_list_of(comm->size, holds_value, &first).text,
                       other.value, sw_rank_list_of(comm->size, holds_value, &other).text);
    }
    return SW_OK;
}

sw_status sw_comm_barrier(sw_comm *comm)
{
    return sw_rendezvous(comm, (sw_call){__func__, 0});
}

sw_status sw_comm_agree(sw_comm *comm, sw_status status)
{
    return sw_agree(comm, (sw_call){__func__, 0}, status);
}

sw_status sw_comm_check_same(sw_comm *comm, const char *what, const char *value)
{
    return sw_check_same(comm, (sw_call){__func__, 0}, what ? what : "the value",
                         value ? value : "");
}

sw_status sw_comm_allgather(sw_comm *comm, const void *mine, size_t size_bytes, void *all)
{
    SW_TRY(sw_exchange(comm, (sw_call){__func__, 0}, (sw_bytes){mine, size_bytes}, false));
    for (int rank = 0; size_bytes > 0 && rank < comm->size; rank++)
        memcpy((char *)all + (size_t)rank * size_bytes, sw_exchanged(comm, rank).data, size_bytes);
    return SW_OK;
}

/* Into rank 0's record, which is all that goes down. Sizes that differ go down for all to see. */
static sw_bytes add_in_rank_order(const sw_sweep *self, sw_buffer *result)
{
    sw_comm *comm = (sw_comm *)self->context;
    index_records(comm);
    if (odd_rank(comm)) return (sw_bytes){result->data, result->size};
    sw_bytes first = sw_exchanged(comm, 0);
    double *sums = (double *)first.data;
    for (size_t i = 0; i < first.size / sizeof *sums; i++) {
        double sum = 0;
        for (int rank = 0; rank < comm->size; rank++)
            sum += ((const double *)sw_exchanged(comm, rank).data)[i];
        sums[i] = sum;
    }
    result->size = sizeof(record_head) + first.size;
    return (sw_bytes){result->data, result->size};
}

sw_status sw_comm_sum(sw_comm *comm, double *values, int count)
{
    sw_call call = {__func__, 0};
    sw_bytes mine = {values, (size_t)(count > 0 ? count : 0) * sizeof *values};
    SW_TRY(gather(comm, call, mine, add_in_rank_order));
    if (comm->sweeps.result.size > sizeof(record_head) + sw_exchanged(comm, 0).size) {
        index_records(comm);
        return check_sizes(comm, call);
    }
    if (mine.size > 0) memcpy(values, sw_exchanged(comm, 0).data, mine.size);
    return SW_OK;
}
