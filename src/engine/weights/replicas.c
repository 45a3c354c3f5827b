/* Finds a replica that has drifted, by checksums. */
#include <xxhash.h>

#include "base/memory.h"
#include "engine/model.h"

static uint64_t checksum(const sw_model *model, int param)
{
    sw_shard shard = sw_store_shard(&model->store, param);
    const void *halves = sw_store_halves(&model->store, param);
    size_t size_bytes = (size_t)shard.elem_count * (halves ? sizeof(uint16_t) : sizeof(float));
    uint64_t result;
    /* The exchange that follows then fails. */
    sw_comm_abort(
        model->site.comm,
        sw_device_checksum(model->site.device, halves ? halves : shard.data, size_bytes, &result));
    return result;
}

static uint64_t checksum_of(const sw_model *model, int rank, int index)
{
    return ((const uint64_t *)sw_exchanged(model->site.comm, rank).data)[index];
}

/* The rank of a replica group that has the commonest checksum; the lowest on a tie. */
static int majority_rank(const sw_model *model, int shard)
{
    int size = sw_comm_size(model->site.comm), stride = model->site.topology.mesh.shard_count;
    int best = shard, best_votes = 0;
    for (int rank = shard;
         rank < size && 2 * best_votes <= model->site.topology.mesh.replicate_count;
         rank += stride) {
        int votes = 0;
        for (int other = shard; other < size; other += stride)
            votes += checksum_of(model, other, 0) == checksum_of(model, rank, 0);
        if (votes > best_votes) {
            best = rank;
            best_votes = votes;
        }
    }
    return best;
}

static sw_status name_drift(const sw_model *model, sw_call call, int drifted, int reference)
{
    int count = model->site.layout->param_count, param = 0;
    uint64_t *checksums = sw_calloc((size_t)count, sizeof *checksums);
    if (!checksums) return sw_comm_abort(model->site.comm, SW_ERR_MEMORY);
    bool is_asked = model->site.rank == drifted || model->site.rank == reference;
    for (int i = 0; is_asked && i < count; i++) checksums[i] = checksum(model, i);
    sw_bytes mine = {checksums, is_asked ? (size_t)count * sizeof *checksums : 0};
    sw_status status = sw_exchange(model->site.comm, call, mine, true);
    sw_free(checksums);
    SW_TRY(status);
    while (param < count - 1 &&
           checksum_of(model, drifted, param) == checksum_of(model, reference, param))
        param++;
    return SW_FAIL(SW_ERR_MISMATCH,
                   "%s: replica %d has drifted: %s on rank %d differs from rank %d", call.name,
                   drifted / model->site.topology.mesh.shard_count,
                   model->site.layout->params[param].name, drifted, reference);
}

sw_status sw_model_check_replicas(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    sw_call call = sw_model_call(model, __func__);
    uint64_t total = 0;
    for (int param = 0;
         model->site.topology.mesh.replicate_count > 1 && param < model->site.layout->param_count;
         param++) {
        uint64_t part = checksum(model, param);
        total = XXH3_64bits_withSeed(&part, sizeof part, total);
    }
    SW_TRY(sw_exchange(model->site.comm, call, (sw_bytes){&total, sizeof total}, false));
    for (int shard = 0; shard < model->site.topology.mesh.shard_count; shard++) {
        int reference = majority_rank(model, shard);
        for (int rank = shard; rank < sw_comm_size(model->site.comm);
             rank += model->site.topology.mesh.shard_count)
            if (checksum_of(model, rank, 0) != checksum_of(model, reference, 0))
                return name_drift(model, call, rank, reference);
    }
    return SW_OK;
}
