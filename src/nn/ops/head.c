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
    const float *targets;
    bool is_squared_error;
    float factor;
    sw_row_score *host_scores;
} loss_state;

static void score_chunk(sw_tape *tape, const loss_state *state, int64_t first, sw_matrix logits,
                        sw_matrix scores, sw_matrix d_logits)
{
    if (state->is_squared_error) {
        sw_squared_error_args args = {logits, state->targets + first, scores, d_logits,
                                      state->factor};
        SW_LAUNCH(tape, squared_error, &args);
    } else {
        sw_cross_entropy_args args = {logits, state->labels + first, scores, d_logits,
                                      state->factor};
        SW_LAUNCH(tape, cross_entropy, &args);
    }
}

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
        sw_matrix chunk = sw_matrix_rows(logits, 0, count);
        sw_matrix d_chunk = sw_matrix_rows(d_logits, 0, count);
        sw_linear_forward(tape, state->layer, rows, chunk);
        score_chunk(tape, state, first, chunk, sw_matrix_rows(scores, first, count), d_chunk);
        if (!training) continue;
        if (d_x.id)
            sw_linear_input_gradient(tape, state->layer, d_chunk,
                                     sw_matrix_rows(d_x.matrix, first, count), accumulate);
        sw_linear_weight_gradients(tape, state->layer, rows, d_chunk);
    }
    SW_LAUNCH(tape, download, state->host_scores, scores.data,
              scores.rows * (int64_t)sizeof(sw_row_score));
}

static void end_with_loss(sw_tape *tape, loss_state state)
{
    sw_tensor none = {0};
    if (sw_tape_program(tape)->training)
        sw_tape_record(tape, &(sw_node){score, &state, sizeof state, none, {state.x.id}});
    else
        score(tape, &state, none);
}

void sw_op_cross_entropy(sw_tape *tape, sw_tensor x, sw_linear layer, const int32_t *labels,
                         float factor, sw_row_score *host_scores)
{
    end_with_loss(tape, (loss_state){x, layer, labels, NULL, false, factor, host_scores});
}

void sw_op_squared_error(sw_tape *tape, sw_tensor x, sw_linear layer, const float *targets,
                         float factor, sw_row_score *host_scores)
{
    end_with_loss(tape, (loss_state){x, layer, NULL, targets, true, factor, host_scores});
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
