/* Runs a graph with parameters of its own on any backend, and checks their gradients. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "nn/graphs.h"

#define MAX_ELEMS 128 /* of a parameter */
#define CLASS_COUNT 3
#define LOSS_FACTOR 0.5F
#define STEP 0x1p-6F
/* A central difference is off by about STEP^2 times the third derivative, and by the rounding of
 * the loss over STEP. */
#define TOLERANCE 1e-3

typedef float param_values[GRAPH_MAX_PARAMS][MAX_ELEMS];

typedef struct trial {
    const graph *which;
    const sw_backend *backend;
    sw_tape *tape;
    float *memory; /* on the backend: the weights, then the gradients */
    param_values weights, gradients;
    sw_weight params[GRAPH_MAX_PARAMS];
    int param_count;
    unsigned frozen, written; /* a bit a parameter */
    int open_count;           /* of units */
    sw_row_score scores[GRAPH_ROWS];
} trial;

sw_weight graph_param(graph_scope *scope, int64_t rows, int64_t cols)
{
    sw_weight weight = {scope->param_count++, rows, cols};
    return scope->params[weight.param] = weight;
}

static sw_status begin_unit(void *owner, int unit, bool backward)
{
    (void)unit, (void)backward;
    ((trial *)owner)->open_count++;
    return SW_OK;
}

static sw_status end_unit(void *owner, int unit, bool backward)
{
    (void)unit, (void)backward;
    ((trial *)owner)->open_count--;
    return SW_OK;
}

static const void *weights_of(void *owner, int param)
{
    return ((trial *)owner)->memory + param * MAX_ELEMS;
}

static bool is_frozen(void *owner, int param)
{
    return ((trial *)owner)->frozen >> param & 1;
}

static sw_status gradient_of(void *owner, int param, float **gradient, bool *fresh)
{
    trial *state = owner;
    *gradient = state->memory + (GRAPH_MAX_PARAMS + param) * MAX_ELEMS;
    *fresh = !(state->written >> param & 1);
    state->written |= 1U << param;
    return SW_OK;
}

typedef struct block_call {
    trial *state;
    graph_scope scope;
} block_call;

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    (void)tape;
    block_call call = *(const block_call *)context;
    sw_tensor y = call.state->which->block(&call.scope, x);
    call.state->param_count = call.scope.param_count;
    return y;
}

static void forward(sw_tape *tape, const void *context)
{
    static const int32_t rows[] = {0, 1, 2, 3, 4, 5, 6}, ids[] = {4, 0, 2, 2, 1, 4, 4};
    static const int32_t labels[] = {0, 2, 1, 1, 0, 2, 2}, offsets[] = {0, 3, GRAPH_ROWS};
    static const int32_t sample_ids[] = {0, 1, 0, 1, 1, 1, 0};
    static const sw_origin origins[] = {{8, 0}, {8, 1}, {8, 2}, {5, 0}, {5, 1}, {5, 2}, {5, 3}};
    static const sw_rotary rotary = {4, {1, 0.3F}, 1.1F};
    static const float targets[] = {0.5F, -1, 0, 2, 1, -0.25F, 1};
    trial *state = (trial *)context;
    graph_scope scope = {.tape = tape, .samples = {2, 4}, .params = state->params};
    scope.samples.offsets = sw_tape_upload(tape, offsets, sizeof offsets);
    scope.origins = sw_tape_upload(tape, origins, sizeof origins);
    scope.ids = sw_tape_upload(tape, ids, sizeof ids);
    scope.sample_ids = sw_tape_upload(tape, sample_ids, sizeof sample_ids);
    const int32_t *numbers = sw_tape_upload(tape, rows, sizeof rows);
    scope.rotary_table = sw_op_rotary_table(tape, numbers, GRAPH_ROWS, &rotary);

    sw_weight table = graph_param(&scope, GRAPH_ROWS, state->which->width);
    sw_tensor x = sw_op_embed(
        tape, &(sw_embedding){GRAPH_ROWS, scope.origins, 1, .lookups = {{table, numbers, -1}}});
    block_call call = {state, scope};
    x = sw_tape_block(tape, 1, run_block, &call, sizeof call, x);
    scope.param_count = state->param_count;
    int64_t outputs = state->which->is_regression ? 1 : CLASS_COUNT;
    sw_linear head = {.weight = graph_param(&scope, outputs, x.matrix.cols)};
    head.bias = graph_param(&scope, 1, outputs);
    if (state->which->is_regression)
        sw_op_squared_error(tape, x, head, sw_tape_upload(tape, targets, sizeof targets),
                            LOSS_FACTOR, state->scores);
    else
        sw_op_cross_entropy(tape, x, head, sw_tape_upload(tape, labels, sizeof labels), LOSS_FACTOR,
                            state->scores);
}

/* Leaves the gradients in `state`. They start as NaN, since fresh ones may hold garbage. */
static sw_status run(trial *state, bool recompute, double *loss)
{
    const sw_kernels *kernels = &state->backend->kernels;
    void *backend = state->backend->state;
    float *gradients = state->memory + GRAPH_MAX_PARAMS * MAX_ELEMS;
    memset(state->gradients, 0xff, sizeof(param_values));
    state->written = 0;
    SW_TRY(kernels->upload(backend, state->memory, state->weights, sizeof(param_values)));
    SW_TRY(kernels->upload(backend, gradients, state->gradients, sizeof(param_values)));
    sw_program program = {forward,
                          state,
                          {state, begin_unit, end_unit, weights_of, is_frozen, gradient_of},
                          .dtype = SW_F32,
                          .training = true,
                          .recompute = recompute,
                          .for_gpu = state->backend->has_tensor_cores};
    SW_TRY(sw_tape_run(state->tape, &program));
    if (state->open_count) return SW_FAIL(SW_ERR_STATE, "a unit was left open");
    *loss = 0;
    for (int row = 0; row < GRAPH_ROWS; row++) *loss += LOSS_FACTOR * state->scores[row].loss;
    SW_TRY(kernels->download(backend, state->gradients, gradients, sizeof(param_values)));
    return kernels->finish(backend);
}

static int64_t size_of(const trial *state, int param)
{
    return state->params[param].rows * state->params[param].cols;
}

static sw_status check_element(trial *state, int param, int element, float gradient)
{
    float *weight = &state->weights[param][element], centre = *weight;
    double above = 0, below = 0;
    *weight = centre + STEP;
    SW_TRY(run(state, false, &above));
    *weight = centre - STEP;
    SW_TRY(run(state, false, &below));
    *weight = centre;
    double slope = (above - below) / (2 * STEP);
    if (fabs(gradient - slope) <= TOLERANCE * fmax(1, fabs(slope))) return SW_OK;
    return SW_FAIL(SW_ERR_MISMATCH,
                   "element %d of parameter %d has the gradient %g, and the slope %g", element,
                   param, gradient, slope);
}

static sw_status check_unchanged(trial *state, unsigned frozen, bool recompute,
                                 param_values expected)
{
    double loss = 0;
    state->frozen = frozen;
    SW_TRY(run(state, recompute, &loss));
    if (state->written & frozen) return SW_FAIL(SW_ERR_STATE, "a frozen parameter got a gradient");
    for (int param = 0; param < GRAPH_MAX_PARAMS; param++)
        if (!is_frozen(state, param) &&
            memcmp((char *)state->gradients[param], (char *)expected[param], sizeof *expected) != 0)
            return SW_FAIL(SW_ERR_MISMATCH,
                           "parameter %d has other bits with frozen = %#x and recompute = %d",
                           param, frozen, recompute);
    return SW_OK;
}

static sw_status check(trial *state)
{
    /* No value comes within a step of 0, where ReLU has its kink. */
    for (int param = 0; param < GRAPH_MAX_PARAMS; param++) {
        float *weights = state->weights[param];
        sw_random_fill_normal(sw_random_make(0, SW_RANDOM_TEST, (uint64_t)param, 0, 0), 0,
                              MAX_ELEMS, 0.5F, weights);
        for (int i = 0; i < MAX_ELEMS; i++) weights[i] += copysignf(2 * STEP, weights[i]);
    }
    double loss = 0;
    param_values gradients;
    SW_TRY(run(state, false, &loss));
    memcpy(gradients, state->gradients, sizeof gradients);
    for (int param = 0; param < GRAPH_MAX_PARAMS; param++)
        for (int element = 0; element < size_of(state, param); element++)
            SW_TRY(check_element(state, param, element, gradients[param][element]));
    for (unsigned frozen = 0; frozen < 1U << (state->param_count + 2); frozen++) {
        SW_TRY(check_unchanged(state, frozen, false, gradients));
        SW_TRY(check_unchanged(state, frozen, true, gradients));
    }
    return SW_OK;
}

sw_status graph_check(const graph *which, const sw_backend *backend)
{
    trial state = {.which = which, .backend = backend};
    void *memory = NULL;
    SW_TRY(backend->kernels.allocate(backend->state, 2 * sizeof(param_values), &memory));
    state.memory = memory;
    sw_status status = sw_tape_create(backend, &state.tape);
    if (status == SW_OK) status = check(&state);
    sw_tape_destroy(state.tape);
    backend->kernels.release(backend->state, memory, 2 * sizeof(param_values));
    return status;
}
