/* The CPU backend's state: threads, each with its own scratch memory. */
#ifndef SW_NN_CPU_WORKERS_H
#define SW_NN_CPU_WORKERS_H

#include "base/pool.h"
#include "nn/cpu/backend.h"
#include "nn/cpu/onednn.h"

/* The largest product that oneDNN gets. In bf16 it fits the second cache of a core with AMX. */
#define SW_TILE_ROWS 256
#define SW_TILE_COLS 384
#define SW_TILE_DEPTH 768

/* Not a power of two, which would crowd a column into a few sets of the cache. */
#define SW_PAIR_TILE_STRIDE (SW_KEY_TILE + 16)

typedef union sw_worker_memory {
    struct {
        sw_product_memory product;
        struct {
            float pairs[2][SW_KEY_TILE * SW_PAIR_TILE_STRIDE];
            float heads[2][SW_KEY_TILE * SW_MAX_HEAD_WIDTH];
        } attention;
    };
    struct {
        float a[SW_TILE_ROWS * SW_TILE_DEPTH];
        float b[SW_TILE_DEPTH * SW_TILE_COLS];
        float out[SW_TILE_ROWS * SW_TILE_COLS];
    } tile;
    sw_int8_memory int8;
} sw_worker_memory;

typedef struct sw_worker {
    const sw_loops *loops;
    sw_onednn *onednn; /* NULL if no product goes to it */
    sw_worker_memory *memory;
    sw_status status; /* of its first failed task, whose message is kept for the calling thread */
    char message[SW_ERROR_CAPACITY];
} sw_worker;

typedef struct sw_workers {
    sw_cpu_options options;
    sw_pool *pool;
    int count;
    sw_worker *each;
} sw_workers;

typedef sw_status (*sw_work_fn)(sw_worker *worker, const void *args, int64_t task);

/* Runs tasks 0 to task_count - 1, and fails if one of them did. */
sw_status sw_workers_run(sw_workers *workers, int64_t task_count, sw_work_fn work,
                         const void *args);

/* The same, but a thread gets runs of neighbouring tasks where there are enough. */
sw_status sw_workers_run_in_runs(sw_workers *workers, int64_t task_count, sw_work_fn work,
                                 const void *args);

/* Kernels, whose state is the workers. */
sw_status sw_cpu_matmul(void *state, const sw_matmul_args *args);
sw_status sw_cpu_int8_matmul(void *state, const sw_matmul_args *args);
sw_status sw_cpu_attention(void *state, const sw_attention_args *args);
sw_status sw_cpu_attention_backward(void *state, const sw_attention_backward_args *args);

#endif
