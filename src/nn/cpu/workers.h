/* The CPU backend's state: threads, each with its own scratch memory. */
#ifndef SW_NN_CPU_WORKERS_H
#define SW_NN_CPU_WORKERS_H

#include "base/pool.h"
#include "nn/cpu/loops.h"
#include "nn/cpu/onednn.h"

/* The largest product of a tile. Its operands and result together fit a core's second cache. */
#define SW_TILE_ROWS 256
#define SW_TILE_COLS 256
#define SW_TILE_DEPTH 256

typedef struct sw_tile_memory {
    float packed_a[SW_TILE_ROWS * SW_TILE_DEPTH];
    float packed_b[SW_TILE_DEPTH * SW_TILE_COLS];
    union {
        float product[SW_TILE_ROWS * SW_TILE_COLS];
        struct {
            float weights[2][SW_KEY_TILE * SW_KEY_TILE];
            float heads[3][SW_KEY_TILE * SW_MAX_HEAD_WIDTH];
        } attention;
    };
} sw_tile_memory;

typedef struct sw_worker {
    const sw_loops *loops;
    bool has_bf16; /* else products widen bf16 to fp32, as they always do fp16 */
    sw_onednn *onednn;
    sw_tile_memory *memory;
    sw_status status; /* of its first failed task, whose message is kept for the calling thread */
    char message[SW_ERROR_CAPACITY];
} sw_worker;

typedef struct sw_workers {
    sw_pool *pool;
    int count;
    sw_worker *each;
} sw_workers;

typedef sw_status (*sw_work_fn)(sw_worker *worker, const void *args, int64_t task);

/* Runs tasks 0 to task_count - 1, and fails if one of them did. */
sw_status sw_workers_run(sw_workers *workers, int64_t task_count, sw_work_fn work,
                         const void *args);

/* An fp32 result of sw_tile_multiply() in `memory`, with room for the padding. */
sw_matrix sw_tile_result(float *memory, int64_t rows, int64_t cols);

/* A product of any depth, without bias, into a matrix from sw_tile_result() that is no larger than
 * a tile. `a` may be fp32 whatever the type of `b`. */
sw_status sw_tile_multiply(sw_worker *worker, const sw_matmul_args *args);

static inline void sw_tile_copy(const sw_worker *worker, sw_copy_args args)
{
    worker->loops->copy(&args, 0, args.out.rows);
}

/* Kernels, whose state is the workers. */
sw_status sw_cpu_matmul(void *state, const sw_matmul_args *args);
sw_status sw_cpu_attention(void *state, const sw_attention_args *args);
sw_status sw_cpu_attention_backward(void *state, const sw_attention_backward_args *args);

#endif
