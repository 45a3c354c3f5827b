/* The low-rank part of linear layers that share an input. All of it does nothing for layers without
 * adapters. */
#ifndef SW_NN_OPS_ADAPTERS_H
#define SW_NN_OPS_ADAPTERS_H

#include "nn/ops.h"

/* Layers whose results lie side by side. */
typedef struct sw_layers {
    const sw_linear *each;
    int count;
} sw_layers;

/* Adds to `y`, and gives what backward needs: each adapter's scale dropout(x) A', side by side. */
sw_tensor sw_adapters_forward(sw_tape *tape, sw_layers layers, sw_tensor x, sw_matrix y);

/* Computes the gradients of the B's, and gives that of `low`, which sw_adapters_forward() gave. */
sw_tensor sw_adapters_backward(sw_tape *tape, sw_layers layers, sw_tensor low, sw_matrix d_y);

/* Adds to `d_x`. */
void sw_adapters_input_gradient(sw_tape *tape, sw_layers layers, sw_tensor d_low, sw_matrix d_x);

/* Computes the gradients of the A's. */
void sw_adapters_weight_gradients(sw_tape *tape, sw_layers layers, sw_matrix x, sw_tensor d_low);

#endif
