/* Before GPUs carry weights, a known pattern goes each way that those will. */
#include "base/memory.h"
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

/* `memory` has the pattern, a piece for each member, and as much room again. */
static sw_status run(sw_comm *comm, const char *call, sw_clique *clique, sw_collective collective,
                     char *memory, float *arrived)
{
    const sw_device *device = comm->device;
    size_t piece_bytes = PIECE_WORDS * sizeof(float), count = (size_t)clique->group.count;
    for (size_t member = 0; member < count; member++) {
        clique->sent[member] = (sw_member_buffer){memory + member * piece_bytes, piece_bytes};
        clique->received[member] =
            (sw_member_buffer){memory + (count + member) * piece_bytes, piece_bytes};
    }
    sw_comm_lock(comm);
    sw_clique_start(comm, clique, collective);
    sw_status status = sw_cliques_await(comm, call);
    sw_comm_unlock(comm);
    SW_TRY(status);
    device->wait(device, SW_COMPUTE, device->mark(device, clique->stream));
    SW_TRY(sw_comm_catch_up(comm, call));
    return device->download(device, arrived, clique->received->data, count * piece_bytes);
}

static sw_status try_collective(sw_comm *comm, const char *call, sw_clique *clique,
                                sw_collective collective, char *memory, float *arrived)
{
    bool gathers = collective == SW_ALL_GATHER;
    SW_TRY(run(comm, call, clique, collective, memory, arrived));
    for (int member = 0; member < clique->group.count; member++)
        if (gathers || member != clique->member)
            SW_TRY(expect(comm, gathers ? "NCCL's all-gather" : "NCCL's sends",
                          arrived + (size_t)member * PIECE_WORDS,
                          sw_group_rank(clique->group, member),
                          (size_t)(gathers ? member : clique->member) * PIECE_WORDS, PIECE_WORDS));
    return SW_OK;
}

sw_status sw_try_clique(sw_comm *comm, sw_call call, sw_clique *clique)
{
    size_t count = (size_t)clique->group.count * PIECE_WORDS;
    size_t size_bytes = 2 * count * sizeof(float);
    char *memory = comm->device->alloc(comm->device, size_bytes);
    float *arrived = sw_calloc(count, sizeof(float));
    sw_status status =
        sw_agree(comm, call, upload_pattern(comm, call.name, arrived ? memory : NULL, count));
    if (!arrived) status = SW_ERR_MEMORY;
    if (status == SW_OK)
        status = sw_agree(comm, call,
                          try_collective(comm, call.name, clique, SW_ALL_GATHER, memory, arrived));
    /* Sends connect every pair, which costs memory, and only gradients need them. */
    if (status == SW_OK && clique->stream == SW_REDUCE)
        status = sw_agree(comm, call,
                          try_collective(comm, call.name, clique, SW_ALL_TO_ALL, memory, arrived));
    sw_free(arrived);
    sw_comm_lock(comm);
    sw_comm_free_buffer(comm, memory, size_bytes);
    sw_comm_unlock(comm);
    return status;
}
