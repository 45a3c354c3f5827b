/* Attention a tile of queries and keys at a time, so that the score matrix never exists (Dao,
 * "FlashAttention-2", 2023). A task works within one sample, and owns all that it writes. */
#include <math.h>
#include <string.h>

#include "base/maths.h"
#include "base/numbers.h"
#include "nn/cpu/workers.h"

#define QUERY_TILE SW_KEY_TILE
/* Tiles on its edge are half hidden, so attention with a mask gains from smaller ones. */
#define MASKED_QUERY_TILE (QUERY_TILE / 2)

typedef struct head_task {
    const sw_loops *loops;
    sw_worker_memory *memory;
    const sw_attention_args *args;
    int64_t head, key_head, width;
    int64_t first_row, length, query_tile;
    sw_dtype weight_dtype; /* in which weights go into products */
    sw_dropout_line line;
} head_task;

/* Consecutive tokens of the task's sample. */
typedef struct span {
    int64_t first, count;
} span;

static int64_t group_size(const sw_attention_args *args)
{
    return args->q.cols / args->k.cols;
}

static int64_t query_tile_of(const sw_attention_args *args)
{
    return args->causal || args->window ? MASKED_QUERY_TILE : QUERY_TILE;
}

/* `index` counts the heads of q, sample after sample. */
static head_task task_at(const sw_worker *worker, const sw_attention_args *args, int64_t index)
{
    const int32_t *offset = &args->offsets[index / args->head_count];
    return (head_task){.loops = worker->loops,
                       .memory = worker->memory,
                       .args = args,
                       .head = index % args->head_count,
                       .key_head = index % args->head_count / group_size(args),
                       .width = args->q.cols / args->head_count,
                       .first_row = offset[0],
                       .length = offset[1] - offset[0],
                       .query_tile = query_tile_of(args),
                       .weight_dtype = worker->loops->multiplies_bf16 && args->q.dtype == SW_BF16
                                           ? SW_BF16
                                           : SW_F32};
}

static sw_matrix query_part(const head_task *task, sw_matrix matrix, span tokens)
{
    return sw_matrix_block(matrix, task->first_row + tokens.first, task->head * task->width,
                           tokens.count, task->width);
}

static sw_matrix key_part(const head_task *task, sw_matrix matrix, span tokens)
{
    return sw_matrix_block(matrix, task->first_row + tokens.first, task->key_head * task->width,
                           tokens.count, task->width);
}

static sw_matrix pair_tile(const head_task *task, int which, span queries, span keys)
{
    return (sw_matrix){task->memory->attention.pairs[which], SW_F32, queries.count, keys.count,
                       SW_PAIR_TILE_STRIDE};
}

static sw_matrix head_tile(const head_task *task, int which, span tokens)
{
    return sw_matrix_dense(task->memory->attention.heads[which], SW_F32, tokens.count, task->width);
}

static float *floats_at(sw_matrix matrix, int64_t row)
{
    return sw_matrix_rows(matrix, row, 1).data;
}

static float *log_sum_at(const head_task *task, int64_t query)
{
    return floats_at(task->args->log_sums, task->first_row + query) + task->head;
}

/* The window, which may span all tokens. */
static int64_t reach(const head_task *task)
{
    return task->args->window ? task->args->window : task->args->past_count + task->length;
}

/* The keys that `query` sees are those below this. */
static int64_t horizon(const head_task *task, int64_t query)
{
    const sw_attention_args *args = task->args;
    int64_t ahead = args->causal ? 1 : reach(task);
    return args->past_count + sw_min(query + ahead, task->length);
}

/* And they start here. */
static int64_t first_seen(const head_task *task, int64_t query)
{
    return sw_max(task->args->past_count + query + 1 - reach(task), 0);
}

/* Tiles of keys start where dropout's groups do. */
static int64_t first_tile_seen(const head_task *task, span queries)
{
    return first_seen(task, queries.first) / SW_KEY_TILE * SW_KEY_TILE;
}

/* Hides the keys that the window has left behind, or if none remains, clears the row. */
static bool apply_window(const head_task *task, int64_t query, const sw_score_row *row)
{
    int64_t hidden_count = sw_max(first_seen(task, query) - row->first_key, 0);
    if (hidden_count >= row->visible_count) {
        memset(row->products, 0, (size_t)row->key_count * sizeof(float));
        return false;
    }
    for (int64_t i = 0; i < hidden_count; i++) row->products[i] = -INFINITY;
    return true;
}

static sw_score_row score_row(head_task *task, int64_t query, span keys, float *products)
{
    const sw_attention_args *args = task->args;
    sw_dropout_seek(&task->line, &args->dropout, task->first_row + query, task->head,
                    args->head_count);
    return (sw_score_row){.products = products,
                          .weight_dtype = task->weight_dtype,
                          .first_key = keys.first,
                          .key_count = keys.count,
                          .visible_count = sw_min(keys.count, horizon(task, query) - keys.first),
                          .scale = args->scale,
                          .line = &task->line};
}

/* Asks for the next head's part of a token's row, which the thread will mostly get to next. Heads
 * are too narrow for the hardware to see a pattern, and in backward they come from far away. */
static void fetch_next_head(const head_task *task, const sw_matrix *matrix, int64_t token,
                            int64_t head)
{
    int64_t element_bytes = sw_element_bytes(matrix->dtype), col = (head + 1) * task->width;
    if (col == matrix->cols) return;
    const char *part = (const char *)matrix->data +
                       ((task->first_row + token) * matrix->stride + col) * element_bytes;
    for (int64_t at = 0; at < task->width * element_bytes; at += SW_CACHE_LINE_BYTES)
        __builtin_prefetch(part + at, 0, 2);
}

static void multiply(const head_task *task, sw_matmul_args args)
{
    task->loops->multiply(&args, &task->memory->product);
}

/* out = each row of `a` times each row of `b`. */
static void multiply_pairs(const head_task *task, sw_matrix a, sw_matrix b, sw_matrix out)
{
    multiply(task, (sw_matmul_args){.a = a, .b = b, .transpose_b = true, .out = out});
}

/* out (+)= rows of `values`, mixed by `weights`. */
static void mix(const head_task *task, sw_matrix weights, bool transpose, sw_matrix values,
                sw_matrix out, bool accumulate)
{
    multiply(task, (sw_matmul_args){.a = sw_matrix_overlay(weights, task->weight_dtype),
                                    .transpose_a = transpose,
                                    .b = values,
                                    .out = out,
                                    .accumulate = accumulate});
}

static void copy(const head_task *task, sw_matrix in, sw_matrix out)
{
    task->loops->copy(&(sw_copy_args){.in = in, .out = out}, 0, out.rows);
}

static void attend_queries(head_task *task, span queries)
{
    const sw_attention_args *args = task->args;
    const sw_loops *loops = task->loops;
    sw_matrix out = head_tile(task, 0, queries);
    sw_running_softmax softmax[QUERY_TILE];
    for (int64_t i = 0; i < QUERY_TILE; i++) softmax[i] = (sw_running_softmax){-INFINITY, 0};
    int64_t end = horizon(task, queries.first + queries.count - 1);
    int64_t start = first_tile_seen(task, queries);
    for (int64_t first = start; first < end; first += SW_KEY_TILE) {
        span keys = {first, sw_min(SW_KEY_TILE, end - first)};
        sw_matrix weights = pair_tile(task, 0, queries, keys);
        multiply_pairs(task, query_part(task, args->q, queries), key_part(task, args->k, keys),
                       weights);
        for (int64_t i = 0; i < queries.count; i++) {
            sw_score_row row = score_row(task, queries.first + i, keys, floats_at(weights, i));
            if (first == start) {
                fetch_next_head(task, &args->q, queries.first + i, task->head);
                fetch_next_head(task, &args->out, queries.first + i, task->head);
                fetch_next_head(task, &args->k, queries.first + i, task->key_head);
                fetch_next_head(task, &args->v, queries.first + i, task->key_head);
            }
            if (!apply_window(task, queries.first + i, &row)) continue;
            float correction = loops->softmax_step(&row, &softmax[i]);
            if (first > start) loops->scale(floats_at(out, i), out.cols, correction);
        }
        mix(task, weights, false, key_part(task, args->v, keys), out, first > start);
    }
    float kept_scale = task->line.threshold ? task->line.scale : 1;
    for (int64_t i = 0; i < queries.count; i++) {
        loops->scale(floats_at(out, i), out.cols, kept_scale / softmax[i].sum);
        *log_sum_at(task, queries.first + i) = softmax[i].largest + (float)sw_log(softmax[i].sum);
    }
    copy(task, out, query_part(task, args->out, queries));
}

static int64_t query_tile_count(const sw_attention_args *args)
{
    return sw_ceil_div(args->max_length, query_tile_of(args));
}

/* Empty past the end of the sample. */
static span tile_at(const head_task *task, int64_t first, int64_t size)
{
    return (span){first, sw_max(sw_min(size, task->length - first), 0)};
}

/* A task is a tile of one head's queries. */
static sw_status attend_tile(sw_worker *worker, const void *args, int64_t index)
{
    int64_t tile_count = query_tile_count(args);
    head_task task = task_at(worker, args, index / tile_count);
    span queries = tile_at(&task, index % tile_count * task.query_tile, task.query_tile);
    if (queries.count) attend_queries(&task, queries);
    return SW_OK;
}

sw_status sw_cpu_attention(void *state, const sw_attention_args *args)
{
    int64_t task_count = args->sample_count * args->head_count * query_tile_count(args);
    return sw_workers_run_in_runs(state, task_count, attend_tile, args);
}

static void fetch_for_backward(const head_task *task, const sw_attention_backward_args *args,
                               int64_t token)
{
    const sw_matrix *by_query[] = {&args->forward.q, &args->forward.out, &args->d_out, &args->d_q};
    const sw_matrix *by_key[] = {&args->forward.k, &args->forward.v, &args->d_k, &args->d_v};
    for (size_t i = 0; i < SW_COUNT_OF(by_query); i++)
        fetch_next_head(task, by_query[i], token, task->head);
    if (task->head % group_size(task->args) != 0) return;
    for (size_t i = 0; i < SW_COUNT_OF(by_key); i++)
        fetch_next_head(task, by_key[i], token, task->key_head);
}

/* Note on backward. The gradients of keys and values are sums over queries, and that of queries is
 * a sum over keys. One pass gives all three, but its task must have all that shares a head of keys.
 * Where that would leave threads idle, each tile of keys and each tile of queries is a task. Then
 * the weights are computed twice, but every sum keeps its order, and so its bits. */
enum {
    FOR_KEYS = 1,
    FOR_QUERIES = 2
};

/* Seven products and two softmaxes, in place of five and one. */
#define COST_OF_TWO_PASSES 1.5

/* Computes a tile's weights again, and adds its share to the `wanted` gradients. */
static void differentiate_tile(head_task *task, const sw_attention_backward_args *args,
                               span queries, int64_t first_key, unsigned wanted, bool accumulate)
{
    const sw_attention_args *forward = task->args;
    int64_t key_end = horizon(task, queries.first + queries.count - 1);
    span keys = {first_key, sw_min(SW_KEY_TILE, key_end - first_key)};
    sw_matrix q = query_part(task, forward->q, queries), k = key_part(task, forward->k, keys);
    sw_matrix out = query_part(task, forward->out, queries);
    sw_matrix d_out = query_part(task, args->d_out, queries);
    sw_matrix weights = pair_tile(task, 0, queries, keys);
    sw_matrix gradients = pair_tile(task, 1, queries, keys);
    multiply_pairs(task, q, k, weights);
    multiply_pairs(task, d_out, key_part(task, forward->v, keys), gradients);
    bool is_first = keys.first == first_tile_seen(task, queries);
    float out_dots[QUERY_TILE];
    task->loops->dots(&out, &d_out, out_dots);
    for (int64_t i = 0; i < queries.count; i++) {
        sw_score_row row = score_row(task, queries.first + i, keys, floats_at(weights, i));
        if (is_first) fetch_for_backward(task, args, queries.first + i);
        if (!apply_window(task, queries.first + i, &row))
            memset(floats_at(gradients, i), 0, (size_t)keys.count * sizeof(float));
        else
            task->loops->softmax_backward(&row, *log_sum_at(task, queries.first + i), out_dots[i],
                                          floats_at(gradients, i));
    }
    if (wanted & FOR_KEYS) {
        mix(task, gradients, true, q, head_tile(task, 0, keys), accumulate);
        mix(task, weights, true, d_out, head_tile(task, 1, keys), accumulate);
    }
    if (!(wanted & FOR_QUERIES)) return;

    /* The queries' gradient is rounded only after their last tile of keys. */
    sw_matrix sum = query_part(task, args->workspace, queries);
    sw_matrix d_q = query_part(task, args->d_q, queries);
    bool is_last = keys.first + keys.count == key_end;
    mix(task, gradients, false, k, is_last && is_first ? d_q : sum, !is_first);
    if (is_last && !is_first && sum.data != d_q.data) copy(task, sum, d_q);
}

/* Goes through the queries that see `keys`, in all the heads that share them. */
static void differentiate_keys(head_task *task, const sw_attention_backward_args *args, span keys,
                               unsigned wanted)
{
    int64_t head_count = group_size(task->args), first_head = task->key_head * head_count;
    int64_t first_query = task->args->causal ? keys.first : first_seen(task, keys.first);
    int64_t query_end = sw_min(keys.first + keys.count - 1 + reach(task), task->length);
    /* From the last queries on, since they reach the last key and so start all the sums. */
    int64_t size = task->query_tile, last = (query_end - 1) / size * size;
    for (task->head = first_head; task->head < first_head + head_count; task->head++)
        for (int64_t first = last; first + size > first_query; first -= size)
            differentiate_tile(task, args, tile_at(task, first, size), keys.first, wanted,
                               task->head > first_head || first < last);
    copy(task, head_tile(task, 0, keys), key_part(task, args->d_k, keys));
    copy(task, head_tile(task, 1, keys), key_part(task, args->d_v, keys));
}

static int64_t key_head_count(const sw_attention_args *args)
{
    return args->head_count / group_size(args);
}

static sw_status differentiate_group(sw_worker *worker, const void *context, int64_t index)
{
    const sw_attention_backward_args *args = context;
    head_task task = task_at(worker, &args->forward, index * group_size(&args->forward));
    for (int64_t first = 0; first < task.length; first += SW_KEY_TILE)
        differentiate_keys(&task, args, tile_at(&task, first, SW_KEY_TILE), FOR_KEYS | FOR_QUERIES);
    return SW_OK;
}

static int64_t key_task_count(const sw_attention_args *args)
{
    return args->sample_count * key_head_count(args) * sw_ceil_div(args->max_length, SW_KEY_TILE);
}

/* The longest tasks come first: those of keys, and in a causal model early keys and late queries.
 */
static sw_status differentiate_apart(sw_worker *worker, const void *context, int64_t index)
{
    const sw_attention_backward_args *args = context;
    const sw_attention_args *forward = &args->forward;
    if (index < key_task_count(forward)) {
        int64_t group_count = forward->sample_count * key_head_count(forward);
        head_task task = task_at(worker, forward, index % group_count * group_size(forward));
        span keys = tile_at(&task, index / group_count * SW_KEY_TILE, SW_KEY_TILE);
        if (keys.count) differentiate_keys(&task, args, keys, FOR_KEYS);
        return SW_OK;
    }
    index -= key_task_count(forward);
    int64_t head_count = forward->sample_count * forward->head_count;
    head_task task = task_at(worker, forward, index % head_count);
    int64_t tile = query_tile_count(forward) - 1 - index / head_count;
    span queries = tile_at(&task, tile * task.query_tile, task.query_tile);
    if (!queries.count) return SW_OK;
    int64_t end = horizon(&task, queries.first + queries.count - 1);
    for (int64_t first = first_tile_seen(&task, queries); first < end; first += SW_KEY_TILE)
        differentiate_tile(&task, args, queries, first, FOR_QUERIES, false);
    return SW_OK;
}

/* One pass takes at least as long as its longest task. */
static bool gains_from_two_passes(const sw_attention_args *args, int thread_count)
{
    double total = 0, longest = 0;
    for (int64_t sample = 0; sample < args->sample_count; sample++) {
        int64_t length = args->offsets[sample + 1] - args->offsets[sample];
        double pairs = (double)(length * (args->window ? sw_min(args->window, length) : length));
        total += pairs * (double)key_head_count(args);
        if (pairs > longest) longest = pairs;
    }
    return COST_OF_TWO_PASSES * total < longest * thread_count;
}

sw_status sw_cpu_attention_backward(void *state, const sw_attention_backward_args *args)
{
    sw_workers *workers = state;
    const sw_attention_args *forward = &args->forward;
    if (!gains_from_two_passes(forward, workers->count))
        return sw_workers_run_in_runs(workers, forward->sample_count * key_head_count(forward),
                                      differentiate_group, args);
    int64_t query_tasks = forward->sample_count * forward->head_count * query_tile_count(forward);
    return sw_workers_run(workers, key_task_count(forward) + query_tasks, differentiate_apart,
                          args);
}
