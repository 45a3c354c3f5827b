/* Before GPUs carry weights, a known pattern goes each way that those will. */
#include "base/memory.h"
#include "base/numbers.h"
#include "comm/state.h"

/* Of a window; enough for several of the copy engines' and the staged carrier's units. */
#define WINDOW_WORDS ((size_t)1 << 16)
#define PIECE_WORDS ((size_t)64)

/* Floats hold these exactly, and so do sums of many. */
static float value_of(int rank, size_t index)
{
    return (float)((index * 7 + (size_t)rank * 13) % 251 + 1);
}

static sw_status upload_pattern(sw_comm *comm, const char *call, void *to, size_t count)
{
    float *values = sw_calloc(count, sizeof *values);
    if (!values || !to) {
        sw_free(values);
        return SW_ERR_MEMORY;
    }
    for (size_t i = 0; i < count; i++) values[i] = value_of(comm->rank, i);
    comm->device->upload(comm->device, to, values, count * sizeof *values);
    sw_free(values);
    return sw_comm_catch_up(comm, call);
}

/* `arrived` must hold `count` values of that rank's pattern, from `first` on. */
static sw_status expect(const sw_comm *comm, const char *way, const float *arrived, int rank,
                        size_t first, size_t count)
{
    size_t wrong = 0;
    while (wrong < count && arrived[wrong] == value_of(rank, first + wrong)) wrong++;
    if (wrong == count) return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM,
                   "a test pattern from rank %d reached rank %d damaged, by %s; "
                   "SHARDWRIGHT_MAPPING=0 avoids peer memory and SHARDWRIGHT_NCCL=0 avoids NCCL",
                   rank, comm->rank, way);
}

/* The window's second half takes the first half of that rank's. */
static sw_status try_read(sw_comm *comm, const char *call, const sw_window *window, int rank)
{
    size_t size_bytes = WINDOW_WORDS * sizeof(float);
    int pending = 0;
    sw_comm_lock(comm);
    bool is_pulled = sw_peers_find(comm, window->id, rank, 0, size_bytes) != NULL;
    sw_window_read(comm, window, rank, 0, size_bytes, window->memory + size_bytes, &pending);
    sw_status status = sw_window_await(comm, call, &pending);
    sw_comm_unlock(comm);
    SW_TRY(status);
    float *arrived = sw_calloc(WINDOW_WORDS, sizeof(float));
    if (!arrived) return SW_ERR_MEMORY;
    status = comm->device->download(comm->device, arrived, window->memory + size_bytes, size_bytes);
    if (status == SW_OK)
        status = expect(comm, is_pulled ? "peer memory" : "way of the host", arrived, rank, 0,
                        WINDOW_WORDS);
    sw_free(arrived);
    return status;
}

static sw_status try_neighbours(sw_comm *comm, sw_call call, const sw_window *window)
{
    SW_TRY(sw_agree(comm, call, upload_pattern(comm, call.name, window->memory, WINDOW_WORDS)));
    sw_group near = sw_group_around(comm->rank, comm->reached_size);
    sw_status status = SW_OK;
    if (near.count > 1)
        status = try_read(comm, call.name, window, near.first + (comm->rank + 1) % near.count);
    if (status == SW_OK && near.count < comm->size)
        status = try_read(comm, call.name, window, (comm->rank + near.count) % comm->size);
    return sw_agree(comm, call, status);
}

sw_status sw_try_reads(sw_comm *comm, sw_call call)
{
    sw_window window;
    sw_status status = sw_window_open(comm, call, 2 * WINDOW_WORDS * sizeof(float), 1, &window);
    if (status == SW_OK) status = try_neighbours(comm, call, &window);
    sw_comm_lock(comm);
    sw_window_close(comm, &window);
    sw_comm_unlock(comm);
    return status;
}

typedef struct trial {
    const char *name;
    sw_collective collective;
    bool is_uneven; /* the first member's piece is shorter */
} trial;

static size_t words_of(trial how, int member)
{
    return PIECE_WORDS - (how.is_uneven && member == 0);
}

/* `memory` has the pattern, a piece for each member, and as much room again. */
static sw_status run(sw_comm *comm, const char *call, sw_clique *clique, trial how, char *memory,
                     float *arrived)
{
    const sw_device *device = comm->device;
    size_t stride = PIECE_WORDS * sizeof(float), all_bytes = (size_t)clique->group.count * stride;
    device->zero(device, memory + all_bytes, all_bytes);
    device->wait(device, SW_REDUCE, sw_comm_mark(comm));
    for (int member = 0; member < clique->group.count; member++) {
        char *piece = memory + (size_t)member * stride;
        size_t size_bytes = words_of(how, member) * sizeof(float);
        clique->sent[member] = (sw_member_buffer){piece, size_bytes};
        clique->received[member] = (sw_member_buffer){piece + all_bytes, size_bytes};
    }
    sw_comm_lock(comm);
    sw_clique_start(comm, clique, how.collective);
    sw_status status = sw_cliques_await(comm, call);
    sw_comm_unlock(comm);
    SW_TRY(status);
    device->wait(device, SW_COMPUTE, device->mark(device, SW_REDUCE));
    SW_TRY(sw_comm_catch_up(comm, call));
    return device->download(device, arrived, memory + all_bytes, all_bytes);
}

/* Leaves this rank's own term of a sum. */
static void subtract_others(const sw_clique *clique, float *sum)
{
    size_t first = (size_t)clique->member * PIECE_WORDS;
    for (int member = 0; member < clique->group.count; member++)
        for (size_t i = 0; member != clique->member && i < PIECE_WORDS; i++)
            sum[i] -= value_of(sw_group_rank(clique->group, member), first + i);
}

static sw_status try_collective(sw_comm *comm, const char *call, sw_clique *clique, trial how,
                                char *memory, float *arrived)
{
    bool gathers = how.collective == SW_ALL_GATHER, adds = how.collective == SW_REDUCE_SCATTER;
    SW_TRY(run(comm, call, clique, how, memory, arrived));
    if (adds) subtract_others(clique, arrived + (size_t)clique->member * PIECE_WORDS);
    for (int member = 0; member < clique->group.count; member++)
        if (gathers || adds == (member == clique->member))
            SW_TRY(expect(comm, how.name, arrived + (size_t)member * PIECE_WORDS,
                          sw_group_rank(clique->group, member),
                          (size_t)(gathers ? member : clique->member) * PIECE_WORDS,
                          words_of(how, member)));
    return SW_OK;
}

sw_status sw_try_clique(sw_comm *comm, sw_call call, sw_clique *clique)
{
    static const trial trials[] = {{"NCCL's all-gather", SW_ALL_GATHER, false},
                                   {"NCCL's broadcasts", SW_ALL_GATHER, true},
                                   {"NCCL's sends", SW_ALL_TO_ALL, false},
                                   {"NCCL's reduce-scatter", SW_REDUCE_SCATTER, false}};
    size_t count = (size_t)clique->group.count * PIECE_WORDS;
    size_t size_bytes = 2 * count * sizeof(float);
    char *memory = comm->device->alloc(comm->device, size_bytes);
    float *arrived = sw_calloc(count, sizeof(float));
    sw_status status =
        sw_agree(comm, call, upload_pattern(comm, call.name, arrived ? memory : NULL, count));
    for (size_t i = 0; i < SW_COUNT_OF(trials) && status == SW_OK && arrived; i++)
        status = sw_agree(comm, call,
                          try_collective(comm, call.name, clique, trials[i], memory, arrived));
    sw_free(arrived);
    sw_comm_lock(comm);
    sw_comm_free_buffer(comm, memory, size_bytes);
    sw_comm_unlock(comm);
    return status;
}
