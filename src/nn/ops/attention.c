/* Attention, with rotary positions and a cache of keys and values. */
#include "nn/ops.h"
#include "nn/record.h"

sw_matrix sw_op_rotary_table(sw_tape *tape, const int32_t *positions, int64_t row_count,
                             const sw_rotary *rotary)
{
    int64_t size_bytes = rotary->width / 2 * (int64_t)sizeof *rotary->frequencies;
    sw_rotary_table_args args = {.positions = positions};
    args.frequencies = sw_tape_upload(tape, rotary->frequencies, size_bytes);
    args.table = sw_tensor_make(tape, SW_F32, row_count, rotary->width).matrix;
    SW_LAUNCH(tape, rotary_table, &args);
    if (rotary->factor != 1)
        SW_LAUNCH(tape, copy, &(sw_copy_args){args.table, args.table, .scale = rotary->factor});
    return args.table;
}

typedef struct attention_state {
    sw_tensor qkv;
    sw_matrix rotary_table;
    sw_attention_args args;
} attention_state;

/* Turns the queries and keys, or their gradients. */
static void rotate(sw_tape *tape, const attention_state *state, sw_matrix qkv, bool inverse)
{
    sw_matrix both = sw_matrix_cols(qkv, 0, state->args.q.cols + state->args.k.cols);
    sw_rotate_args args = {both, state->rotary_table, state->args.q.cols / state->args.head_count,
                           inverse};
    if (args.table.data) SW_LAUNCH(tape, rotate, &args);
}

static void attention_backward(sw_tape *tape, const void *saved, sw_tensor d_out)
{
    const attention_state *state = saved;
    int64_t query_cols = state->args.q.cols, key_cols = state->args.k.cols;
    sw_tensor d_qkv = sw_tensor_like(tape, state->qkv, state->qkv.matrix.cols);
    sw_attention_backward_args args = {
        .forward = state->args,
        .d_out = d_out.matrix,
        .d_q = sw_matrix_cols(d_qkv.matrix, 0, query_cols),
        .d_k = sw_matrix_cols(d_qkv.matrix, query_cols, key_cols),
        .d_v = sw_matrix_cols(d_qkv.matrix, query_cols + key_cols, key_cols)};
    args.workspace = args.d_q.dtype == SW_F32
                         ? args.d_q
                         : sw_tensor_make(tape, SW_F32, args.d_q.rows, query_cols).matrix;
    SW_LAUNCH(tape, attention_backward, &args);
    rotate(tape, state, d_qkv.matrix, true);
    sw_tape_add_gradient(tape, state->qkv, d_qkv);
}

/* Appends the new keys and values to the cache, and points `args` at all that it holds. */
static void use_cache(sw_tape *tape, sw_kv_cache cache, sw_matrix qkv, sw_attention_args *args)
{
    int64_t key_cols = args->k.cols, count = cache.count + qkv.rows;
    sw_copy_args copy = {.in = sw_matrix_cols(qkv, args->q.cols, 2 * key_cols),
                         .out = sw_matrix_rows(cache.rows, cache.count, qkv.rows)};
    SW_LAUNCH(tape, copy, &copy);
    args->k = sw_matrix_block(cache.rows, 0, 0, count, key_cols);
    args->v = sw_matrix_block(cache.rows, 0, key_cols, count, key_cols);
    args->past_count = cache.count;
}

sw_tensor sw_op_attention(sw_tape *tape, sw_tensor qkv, const sw_attention *attention)
{
    sw_heads heads = attention->heads;
    int64_t query_cols = heads.count * heads.width, key_cols = heads.key_count * heads.width;
    sw_tensor out = sw_tensor_like(tape, qkv, query_cols);
    sw_tensor log_sums = sw_tensor_make(tape, SW_F32, qkv.matrix.rows, heads.count);
    attention_state state = {
        .qkv = qkv,
        .rotary_table = attention->rotary_table,
        .args = {.q = sw_matrix_cols(qkv.matrix, 0, query_cols),
                 .k = sw_matrix_cols(qkv.matrix, query_cols, key_cols),
                 .v = sw_matrix_cols(qkv.matrix, query_cols + key_cols, key_cols),
                 .head_count = heads.count,
                 .scale = attention->scale,
                 .causal = attention->causal,
                 .window = attention->window,
                 .sample_count = attention->samples.count,
                 .max_length = attention->samples.max_length,
                 .offsets = attention->samples.offsets,
                 .dropout = sw_tape_dropout(tape, attention->dropout, qkv.origins),
                 .out = out.matrix,
                 .log_sums = log_sums.matrix}};
    rotate(tape, &state, qkv.matrix, false);
    if (attention->cache.rows.data) use_cache(tape, attention->cache, qkv.matrix, &state.args);
    SW_LAUNCH(tape, attention, &state.args);
    sw_node node = {attention_backward, &state, sizeof state, out, {qkv.id, out.id, log_sums.id}};
    sw_tape_record(tape, &node);
    return out;
}
