/* Small programs that each put an op between an embedding and a loss, for checking gradients. A new
 * op is a new row in graphs.c. */
#ifndef SW_TESTS_NN_GRAPHS_H
#define SW_TESTS_NN_GRAPHS_H

#include "nn/ops.h"

#define GRAPH_ROWS 7 /* two samples, of 3 and 4 */
#define GRAPH_MAX_PARAMS 12

/* What a graph's block may use. Its parameters are numbered in the order in which it asks for them.
 */
typedef struct graph_scope {
    sw_tape *tape;
    sw_samples samples;
    const sw_origin *origins;
    const int32_t *ids;        /* one a row and below 5, with repeats */
    const int32_t *sample_ids; /* one a row and below 2 */
    sw_matrix rotary_table;    /* for heads of at least 4 */
    sw_weight *params;
    int param_count;
} graph_scope;

typedef struct graph {
    const char *name;
    int64_t width; /* of x */
    sw_tensor (*block)(graph_scope *scope, sw_tensor x);
    bool is_regression;
} graph;

extern const graph graphs[];
extern const int graph_count;

sw_weight graph_param(graph_scope *scope, int64_t rows, int64_t cols);

/* Holds each element's gradient against central differences, in fp32. Recomputing, and freezing
 * other parameters, must then change none of its bits. */
sw_status graph_check(const graph *which, const sw_backend *backend);

#endif
