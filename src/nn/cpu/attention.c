/* Attention a tile of queries and keys at a time, so that the score matrix never exists (Dao,
 * "FlashAttention-2", 2023). A task is one head of one sample, and owns all that it writes. */
#include <math.h>

#include "base/numbers.h"
#include "nn/cpu/workers.h"

#define QUERY_TILE SW_KEY_TILE

typedef struct head_task {
    sw_worker *worker;
    const sw_attention_args *args;
    int64_t head, width;
    int64_t first_row, length;
} head_task;

/* Consecutive tokens of the task's sample. */
typedef struct span {
    int64_t first, count;
} span;

static head_task task_at(sw_worker *worker, const sw_attention_args *args, int64_t index)
{
    const int32_t *offset = &args->offsets[index / args->head_count];
    return (head_task){.worker = worker,
                       .args = args,
                       .head = index % args->head_count,
                       .width = args->q.cols / args->head_count,
                       .first_row = offset[0],
                       .length = offset[1] - offset[0]};
}

static span span_at(const head_task *task, int64_t first, int64_t most)
{
    return (span){first, sw_min(most, task->length - first)};
}

static sw_matrix part(const head_task *task, sw_matrix matrix, span tokens)
{
    return sw_matrix_block(matrix, task->first_row + tokens.first, task->head * task->width,
                           tokens.count, task->width);
}

static float *floats_at(sw_matrix matrix, int64_t row)
{
    return sw_matrix_rows(matrix, row, 1).data;
}

static float *log_sum_at(const head_task *task, int64_t query)
{
    return floats_at(task->args->log_sums, task->first_row + query) + task->head;
}

static sw_dropout_line line_at(const head_task *task, int64_t query)
{
    return sw_dropout_line_at(&task->args->dropout, task->first_row + query, task->head,
                              task->args->head_count);
}

static sw_score_row score_row(const head_task *task, float *products, span keys,
                              const sw_dropout_line *line)
{
    return (sw_score_row){products, keys.first, keys.count, 1 / sqrtf((float)task->width), line};
}

/* out = each row of `a` times each row of `b`. */
static sw_status multiply_pairs(const head_task *task, sw_matrix a, sw_matrix b, sw_matrix out)
{
    return sw_tile_multiply(task->worker,
                            &(sw_matmul_args){.a = a, .b = b, .transpose_b = true, .out = out});
}

/* out (+)= rows of `values`, mixed by `weights`. */
static sw_status mix(const head_task *task, sw_matrix weights, bool transpose, sw_matrix values,
                     sw_matrix out, bool accumulate)
{
    sw_matmul_args args = {
        .a = weights, .transpose_a = transpose, .b = values, .out = out, .accumulate = accumulate};
    return sw_tile_multiply(task->worker, &args);
}

static sw_status attend_queries(const head_task *task, span queries)
{
    const sw_attention_args *args = task->args;
    const sw_loops *loops = task->worker->loops;
    sw_tile_memory *memory = task->worker->memory;
    sw_matrix out = sw_tile_result(memory->attention.heads[0], queries.count, task->width);
    sw_running_softmax softmax[QUERY_TILE];
    sw_dropout_line lines[QUERY_TILE];
    for (int64_t i = 0; i < queries.count; i++) {
        softmax[i] = (sw_running_softmax){-INFINITY, 0};
        lines[i] = line_at(task, queries.first + i);
    }
    for (int64_t first = 0; first < task->length; first += SW_KEY_TILE) {
        span keys = span_at(task, first, SW_KEY_TILE);
        sw_matrix weights = sw_tile_result(memory->attention.weights[0], queries.count, keys.count);
        SW_TRY(
            multiply_pairs(task, part(task, args->q, queries), part(task, args->k, keys), weights));
        for (int64_t i = 0; i < queries.count; i++) {
            sw_score_row row = score_row(task, floats_at(weights, i), keys, &lines[i]);
            float correction = loops->softmax_step(&row, &softmax[i]);
            if (first > 0) loops->scale(floats_at(out, i), out.cols, correction);
        }
        SW_TRY(mix(task, weights, false, part(task, args->v, keys), out, first > 0));
    }
    for (int64_t i = 0; i < queries.count; i++) {
        loops->scale(floats_at(out, i), out.cols, 1 / softmax[i].sum);
        *log_sum_at(task, queries.first + i) = softmax[i].largest + logf(softmax[i].sum);
    }
    sw_tile_copy(task->worker, (sw_copy_args){.in = out, .out = part(task, args->out, queries)});
    return SW_OK;
}

static sw_status attend_head(sw_worker *worker, const void *args, int64_t index)
{
    head_task task = task_at(worker, args, index);
    for (int64_t first = 0; first < task.length; first += QUERY_TILE)
        SW_TRY(attend_queries(&task, span_at(&task, first, QUERY_TILE)));
    return SW_OK;
}

sw_status sw_cpu_attention(void *state, const sw_attention_args *args)
{
    return sw_workers_run(state, args->sample_count * args->head_count, attend_head, args);
}

/* Computes a tile's weights again, and the gradients of its products. */
static sw_status revisit_tile(const head_task *task, const sw_attention_backward_args *args,
                              span queries, span keys, sw_matrix weights, sw_matrix gradients)
{
    const sw_attention_args *forward = task->args;
    const sw_loops *loops = task->worker->loops;
    sw_matrix out = part(task, forward->out, queries), d_out = part(task, args->d_out, queries);
    SW_TRY(multiply_pairs(task, part(task, forward->q, queries), part(task, forward->k, keys),
                          weights));
    SW_TRY(multiply_pairs(task, d_out, part(task, forward->v, keys), gradients));
    float out_dots[QUERY_TILE];
    for (int64_t i = 0; i < queries.count; i++) out_dots[i] = loops->dot(&out, &d_out, i);
    for (int64_t i = 0; i < queries.count; i++) {
        sw_dropout_line line = line_at(task, queries.first + i);
        sw_score_row row = score_row(task, floats_at(weights, i), keys, &line);
        loops->softmax_backward(&row, *log_sum_at(task, queries.first + i), out_dots[i],
                                floats_at(gradients, i));
    }
    return SW_OK;
}

/* Adds a tile of keys' share to the queries' gradient, which is rounded only after the last. */
static void add_query_gradient(const head_task *task, const sw_attention_backward_args *args,
                               span queries, span keys, sw_matrix share)
{
    sw_matrix earlier = part(task, args->workspace, queries);
    if (keys.first > 0)
        sw_tile_copy(task->worker, (sw_copy_args){.in = earlier, .out = share, .accumulate = true});
    bool is_last = keys.first + keys.count == task->length;
    sw_matrix out = is_last ? part(task, args->d_q, queries) : earlier;
    sw_tile_copy(task->worker, (sw_copy_args){.in = share, .out = out});
}

static sw_status differentiate_keys(const head_task *task, const sw_attention_backward_args *args,
                                    span keys)
{
    sw_tile_memory *memory = task->worker->memory;
    sw_matrix d_k = sw_tile_result(memory->attention.heads[0], keys.count, task->width);
    sw_matrix d_v = sw_tile_result(memory->attention.heads[1], keys.count, task->width);
    for (int64_t first = 0; first < task->length; first += QUERY_TILE) {
        span queries = span_at(task, first, QUERY_TILE);
        sw_matrix weights = sw_tile_result(memory->attention.weights[0], queries.count, keys.count);
        sw_matrix gradients =
            sw_tile_result(memory->attention.weights[1], queries.count, keys.count);
        sw_matrix d_q = sw_tile_result(memory->attention.heads[2], queries.count, task->width);
        SW_TRY(revisit_tile(task, args, queries, keys, weights, gradients));
        SW_TRY(mix(task, weights, true, part(task, args->d_out, queries), d_v, first > 0));
        SW_TRY(mix(task, gradients, true, part(task, task->args->q, queries), d_k, first > 0));
        SW_TRY(mix(task, gradients, false, part(task, task->args->k, keys), d_q, false));
        add_query_gradient(task, args, queries, keys, d_q);
    }
    sw_tile_copy(task->worker, (sw_copy_args){.in = d_k, .out = part(task, args->d_k, keys)});
    sw_tile_copy(task->worker, (sw_copy_args){.in = d_v, .out = part(task, args->d_v, keys)});
    return SW_OK;
}

static sw_status differentiate_head(sw_worker *worker, const void *context, int64_t index)
{
    const sw_attention_backward_args *args = context;
    head_task task = task_at(worker, &args->forward, index);
    for (int64_t first = 0; first < task.length; first += SW_KEY_TILE)
        SW_TRY(differentiate_keys(&task, args, span_at(&task, first, SW_KEY_TILE)));
    return SW_OK;
}

sw_status sw_cpu_attention_backward(void *state, const sw_attention_backward_args *args)
{
    int64_t task_count = args->forward.sample_count * args->forward.head_count;
    return sw_workers_run(state, task_count, differentiate_head, args);
}
