/* The output layer, a chunk of rows at a time so that all the logits never exist at once. */
#include "base/numbers.h"
#include "nn/ops/product.h"

/* Each chunk reads the weights and adds to their gradient, so it must not be much smaller. */
#define CHUNK_ROWS 512

/* The fewest chunks, of about equal size. */
static int64_t chunk_rows(const sw_tape *tape, sw_tensor x)
{
    int64_t most = sw_tape_program(tape)->for_gpu ? SW_GPU_HEAD_ROWS : CHUNK_ROWS;
    int64_t rows = x.matrix.rows, chunk_count = sw_max(sw_ceil_div(rows, most), 1);
    return sw_min(sw_round_up(sw_ceil_div(rows, chunk_count), 32), rows);
}

/* Whatever the size of the vocabulary, rows start on a cache line, and on a CPU they are an odd
 * number of lines apart. */
static sw_matrix make_logits(sw_tape *tape, sw_tensor x, sw_linear layer)
{
    int64_t rows = chunk_rows(tape, x), cols = sw_linear_outputs(layer);
    sw_tensor logits = sw_tape_program(tape)->for_gpu
                           ? sw_tensor_make(tape, x.matrix.dtype, rows, sw_round_up(cols, 64))
                           : sw_tensor_make(tape, SW_F32, rows, sw_round_up(cols, 16) | 16);
    return sw_matrix_cols(logits.matrix, 0, cols);
}

typedef struct loss_state {
    sw_tensor x;
    sw_linear layer;
    const int32_t *labels;
    float factor;
    sw_row_score *host_scores;
} loss_state;

/* In training this is the backward function, and forward does nothing: a chunk's logits give their
 * gradient at once, so they are neither saved nor computed twice. */
static void score(sw_tape *tape, const void *saved, sw_tensor none)
{
    const loss_state *state = saved;
    sw_tensor x = state->x, d_x = none;
    bool training = sw_tape_program(tape)->training, accumulate = false;
    if (training && !x.constant) d_x = sw_tape_gradient(tape, x, &accumulate);
    sw_matrix logits = make_logits(tape, x, state->layer);
    sw_matrix d_logits = training ? sw_matrix_overlay(logits, x.matrix.dtype) : none.matrix;
    sw_matrix scores = sw_tensor_make(tape, SW_F32, x.matrix.rows, 2).matrix;
    for (int64_t first = 0; sw_tape_backend(tape) && first < x.matrix.rows; first += logits.rows) {
        int64_t count = sw_min(logits.rows, x.matrix.rows - first);
        sw_matrix rows = sw_matrix_rows(x.matrix, first, count);
        sw_cross_entropy_args args = {.logits = sw_matrix_rows(logits, 0, count),
                                      .labels = state->labels + first,
                                      .scores = sw_matrix_rows(scores, first, count),
                                      .d_logits = sw_matrix_rows(d_logits, 0, count),
                                      .factor = state->factor};
        sw_linear_forward(tape, state->layer, rows, args.logits);
        SW_LAUNCH(tape, cross_entropy, &args);
        if (!training) continue;
        if (d_x.id)
            sw_linear_input_gradient(tape, state->layer, args.d_logits,
                                     sw_matrix_rows(d_x.matrix, first, count), accumulate);
        sw_linear_weight_gradients(tape, state->layer, rows, args.d_logits);
    }
    SW_LAUNCH(tape, download, state->host_scores, scores.data,
              scores.rows * (int64_t)sizeof(sw_row_score));
}

void sw_op_cross_entropy(sw_tape *tape, sw_tensor x, sw_linear layer, const int32_t *labels,
                         float factor, sw_row_score *host_scores)
{
    loss_state state = {x, layer, labels, factor, host_scores};
    sw_tensor none = {0};
    if (sw_tape_program(tape)->training)
        sw_tape_record(tape, &(sw_node){score, &state, sizeof state, none, {x.id}});
    else
        score(tape, &state, none);
}

void sw_op_logits(sw_tape *tape, sw_tensor x, sw_linear layer, float *host_logits)
{
    sw_matrix logits =
        sw_tensor_make(tape, SW_F32, chunk_rows(tape, x), sw_linear_outputs(layer)).matrix;
    for (int64_t first = 0; first < x.matrix.rows; first += logits.rows) {
        int64_t count = sw_min(logits.rows, x.matrix.rows - first);
        sw_linear_forward(tape, layer, sw_matrix_rows(x.matrix, first, count),
                          sw_matrix_rows(logits, 0, count));
        SW_LAUNCH(tape, download, host_logits + first * logits.cols, logits.data,
                  count * logits.cols * (int64_t)sizeof(float));
    }
}
