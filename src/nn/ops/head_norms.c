/* Norms of each head of the queries and keys. Heads are copied to where they lie end to end, so
 * that each is a row for the ordinary kernels. */
#include "nn/ops/product.h"

/* The queries or the keys. */
typedef struct side {
    sw_norm norm;
    int64_t first_col, cols;
    sw_matrix inputs, stats; /* a row a head */
} side;

typedef struct head_norms_state {
    sw_tensor qkv;
    side sides[2];
} head_norms_state;

static sw_matrix by_token(sw_matrix heads, sw_matrix like)
{
    return sw_matrix_dense(heads.data, heads.dtype, like.rows, like.cols);
}

static void copy(sw_tape *tape, sw_matrix in, sw_matrix out)
{
    SW_LAUNCH(tape, copy, &(sw_copy_args){.in = in, .out = out});
}

static sw_tensor make_heads(sw_tape *tape, const side *part)
{
    return sw_tensor_make(tape, part->inputs.dtype, part->inputs.rows, part->inputs.cols);
}

static void head_norms_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const head_norms_state *state = saved;
    for (const side *part = state->sides; part < state->sides + 2; part++) {
        sw_matrix gradient = sw_matrix_cols(d_y.matrix, part->first_col, part->cols);
        sw_tensor heads = make_heads(tape, part);
        sw_norm_backward_args args = {.d_out = heads.matrix,
                                      .sum = part->inputs,
                                      .stats = part->stats,
                                      .weight = sw_tape_weights(tape, part->norm.weight),
                                      .weight_offset = part->norm.weight_offset,
                                      .rms = part->norm.rms,
                                      .d_sum = heads.matrix};
        args.d_weight = sw_vector_gradient(tape, part->norm.weight);
        copy(tape, gradient, by_token(heads.matrix, gradient));
        SW_LAUNCH(tape, norm_backward, &args);
        copy(tape, by_token(heads.matrix, gradient), gradient);
        sw_tensor_drop(tape, heads);
    }
    sw_tape_add_gradient(tape, state->qkv, d_y);
}

static void normalise_side(sw_tape *tape, const side *part, sw_matrix qkv, sw_matrix y)
{
    sw_matrix in = sw_matrix_cols(qkv, part->first_col, part->cols);
    sw_tensor heads = make_heads(tape, part);
    sw_norm_args args = {.in = part->inputs,
                         .weight = sw_tape_weights(tape, part->norm.weight),
                         .weight_offset = part->norm.weight_offset,
                         .epsilon = part->norm.epsilon,
                         .rms = part->norm.rms,
                         .out = heads.matrix,
                         .stats = part->stats};
    copy(tape, in, by_token(part->inputs, in));
    SW_LAUNCH(tape, norm, &args);
    copy(tape, by_token(heads.matrix, in), sw_matrix_cols(y, part->first_col, part->cols));
    sw_tensor_drop(tape, heads);
}

sw_tensor sw_op_head_norms(sw_tape *tape, sw_tensor qkv, sw_heads heads, sw_norm of_queries,
                           sw_norm of_keys)
{
    int64_t query_cols = heads.count * heads.width, key_cols = heads.key_count * heads.width;
    int64_t query_rows = qkv.matrix.rows * heads.count,
            key_rows = qkv.matrix.rows * heads.key_count;
    sw_tensor y = sw_tensor_like(tape, qkv, qkv.matrix.cols);
    y.constant &= !sw_tape_trains(tape, of_queries.weight) && !sw_tape_trains(tape, of_keys.weight);
    sw_tensor inputs = sw_tensor_make(tape, qkv.matrix.dtype, query_rows + key_rows, heads.width);
    sw_tensor stats = sw_tensor_make(tape, SW_F32, query_rows + key_rows, 2);
    head_norms_state state = {
        qkv,
        {{of_queries, 0, query_cols, sw_matrix_rows(inputs.matrix, 0, query_rows),
          sw_matrix_rows(stats.matrix, 0, query_rows)},
         {of_keys, query_cols, key_cols, sw_matrix_rows(inputs.matrix, query_rows, key_rows),
          sw_matrix_rows(stats.matrix, query_rows, key_rows)}}};
    for (int i = 0; i < 2; i++) normalise_side(tape, &state.sides[i], qkv.matrix, y.matrix);
    copy(tape, sw_matrix_cols(qkv.matrix, query_cols + key_cols, key_cols),
         sw_matrix_cols(y.matrix, query_cols + key_cols, key_cols));
    sw_tape_record(tape,
                   &(sw_node){head_norms_backward, &state, sizeof state, y, {inputs.id, stats.id}});
    sw_tensor_drop(tape, inputs);
    return y;
}
