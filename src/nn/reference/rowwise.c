/* Reference kernels that work on each row by itself. */
#include <math.h>

#include "base/maths.h"
#include "nn/parts.h"
#include "nn/reference/reference.h"

static double activate(sw_activation function, double x, double *slope)
{
    if (function == SW_TANH) {
        *slope = 1 - tanh(x) * tanh(x);
        return tanh(x);
    }
    double gate = x > 0, gate_slope = 0; /* each other function is x times a gate */
    if (function == SW_GELU) {
        gate = erfc(-x * M_SQRT1_2) / 2;
        gate_slope = exp(-x * x / 2) / sqrt(2 * M_PI);
    } else if (function == SW_GELU_TANH) {
        double t = tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
        gate = (1 + t) / 2;
        gate_slope = (1 - t * t) / 2 * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
    } else if (function == SW_SILU) {
        gate = 1 / (1 + exp(-x));
        gate_slope = gate * (1 - gate);
    }
    *slope = gate + x * gate_slope;
    return x * gate;
}

static sw_status activation(void *state, const sw_activation_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->in.rows; row++)
        for (int64_t col = 0; col < args->in.cols; col++) {
            double slope = 0, value = activate(args->function, sw_get(args->in, row, col), &slope);
            double factor = args->factor.data ? sw_get(args->factor, row, col) : 1;
            double d_out = sw_get(args->gradient, row, col);
            sw_set(args->out, row, col, value * factor);
            sw_set(args->gradient, row, col, d_out * factor * slope);
            sw_set(args->d_factor, row, col, d_out * value);
        }
    return SW_OK;
}

static sw_status dropout(void *state, const sw_dropout_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->in.rows; row++) {
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        for (int64_t col = 0; col < args->in.cols; col++) {
            double kept = sw_get(args->in, row, col) * sw_dropout_factor(&line, col);
            sw_set(args->out, row, col, kept + sw_get(args->residual, row, col));
        }
    }
    return SW_OK;
}

static sw_status norm(void *state, const sw_norm_args *args)
{
    SW_TRY(dropout(state, &(sw_dropout_args){args->in, args->sum, args->dropout, args->residual}));
    sw_matrix sum = args->sum.data ? args->sum : args->in;
    for (int64_t row = 0; row < sum.rows; row++) {
        double mean = 0, variance = 0;
        for (int64_t col = 0; !args->rms && col < sum.cols; col++)
            mean += sw_get(sum, row, col) / (double)sum.cols;
        for (int64_t col = 0; col < sum.cols; col++)
            variance += pow(sw_get(sum, row, col) - mean, 2) / (double)sum.cols;
        double scale = 1 / sqrt(variance + args->epsilon);
        sw_set(args->stats, row, 0, mean);
        sw_set(args->stats, row, 1, scale);
        for (int64_t col = 0; col < sum.cols; col++) {
            double unit = (sw_get(sum, row, col) - mean) * scale;
            sw_set(args->out, row, col,
                   unit * (args->weight_offset + sw_get(args->weight, 0, col)) +
                       sw_get(args->bias, 0, col));
        }
    }
    return SW_OK;
}

static sw_status norm_backward(void *state, const sw_norm_backward_args *args)
{
    sw_backend reference = sw_backend_reference();
    SW_TRY(sw_norm_vector_gradients(&reference.kernels, state, args));
    int64_t width = args->sum.cols;
    for (int64_t row = 0; row < args->sum.rows; row++) {
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        double mean = sw_get(args->stats, row, 0), scale = sw_get(args->stats, row, 1);
        double shift = 0, tilt = 0;
        for (int64_t col = 0; col < width; col++) {
            double d_unit = sw_get(args->d_out, row, col) *
                            (args->weight_offset + sw_get(args->weight, 0, col));
            shift += args->rms ? 0 : d_unit / (double)width;
            tilt += d_unit * (sw_get(args->sum, row, col) - mean) * scale / (double)width;
        }
        for (int64_t col = 0; col < width; col++) {
            double unit = (sw_get(args->sum, row, col) - mean) * scale;
            double d_unit = sw_get(args->d_out, row, col) *
                            (args->weight_offset + sw_get(args->weight, 0, col));
            double d_sum = (d_unit - shift - unit * tilt) * scale;
            if (args->accumulate) d_sum += sw_get(args->d_sum, row, col);
            sw_set(args->d_sum, row, col, d_sum);
            sw_set(args->d_in, row, col, d_sum * sw_dropout_factor(&line, col));
        }
    }
    return SW_OK;
}

static sw_status rotary_table(void *state, const sw_rotary_table_args *args)
{
    (void)state;
    int64_t half = args->table.cols / 2;
    for (int64_t row = 0; row < args->table.rows; row++)
        for (int64_t i = 0; i < half; i++) {
            /* In fp32, since models were trained with that rounding of the angle. */
            float angle = (float)args->positions[row] * args->frequencies[i];
            sw_direction direction = sw_direction_of(angle);
            sw_set(args->table, row, i, (float)direction.cosine);
            sw_set(args->table, row, half + i, (float)direction.sine);
        }
    return SW_OK;
}

static sw_status rotate(void *state, const sw_rotate_args *args)
{
    (void)state;
    int64_t half = args->table.cols / 2;
    for (int64_t row = 0; row < args->values.rows; row++)
        for (int64_t head = 0; head < args->values.cols; head += args->head_width)
            for (int64_t i = 0; i < half; i++) {
                double cosine = sw_get(args->table, row, i);
                double sine = sw_get(args->table, row, half + i) * (args->inverse ? -1 : 1);
                double x = sw_get(args->values, row, head + i);
                double y = sw_get(args->values, row, head + half + i);
                sw_set(args->values, row, head + i, x * cosine - y * sine);
                sw_set(args->values, row, head + half + i, y * cosine + x * sine);
            }
    return SW_OK;
}

static sw_status cross_entropy(void *state, const sw_cross_entropy_args *args)
{
    (void)state;
    sw_matrix logits = args->logits;
    for (int64_t row = 0; row < logits.rows; row++) {
        int64_t best = 0, label = args->labels[row];
        for (int64_t col = 1; col < logits.cols; col++)
            if (sw_get(logits, row, col) > sw_get(logits, row, best)) best = col;
        double largest = sw_get(logits, row, best), sum = 0;
        for (int64_t col = 0; col < logits.cols; col++)
            sum += exp(sw_get(logits, row, col) - largest);
        sw_set(args->scores, row, 0, log(sum) + largest - sw_get(logits, row, label));
        sw_set(args->scores, row, 1, (double)best);
        for (int64_t col = 0; col < logits.cols; col++) {
            double probability = exp(sw_get(logits, row, col) - largest) / sum;
            sw_set(args->d_logits, row, col, args->factor * (probability - (col == label)));
        }
    }
    return SW_OK;
}

static sw_status squared_error(void *state, const sw_squared_error_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->predictions.rows; row++) {
        double prediction = sw_get(args->predictions, row, 0);
        double error = prediction - args->targets[row];
        sw_set(args->scores, row, 0, error * error);
        sw_set(args->scores, row, 1, prediction);
        sw_set(args->d_predictions, row, 0, 2 * error * args->factor);
    }
    return SW_OK;
}

void sw_reference_add_rowwise(sw_kernels *kernels)
{
    kernels->activation = activation;
    kernels->dropout = dropout;
    kernels->norm = norm;
    kernels->norm_backward = norm_backward;
    kernels->rotary_table = rotary_table;
    kernels->rotate = rotate;
    kernels->cross_entropy = cross_entropy;
    kernels->squared_error = squared_error;
}
