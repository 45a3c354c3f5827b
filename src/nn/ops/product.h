/* The products of a linear layer, without its adapter, for the ops that contain one. */
#ifndef SW_NN_OPS_PRODUCT_H
#define SW_NN_OPS_PRODUCT_H

#include "nn/ops.h"
#include "nn/record.h"

void sw_linear_forward(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix y);
void sw_linear_input_gradient(sw_tape *tape, sw_linear layer, sw_matrix d_y, sw_matrix d_x,
                              bool accumulate);
void sw_linear_weight_gradients(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix d_y);

/* It has no data if there is nothing to compute. */
sw_sum_target sw_vector_gradient(sw_tape *tape, sw_weight vector);

#endif
