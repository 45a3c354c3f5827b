#include <shardwright/gradients.h>

#include <string.h>

#include "base/memory.h"
#include "models/staging.h"
#include "nn/cpu/backend.h"

struct sw_runner {
    const sw_arch *arch;
    sw_model *model;
    sw_backend backend;
    sw_tape *tape;
    sw_staging staging;
};

static sw_status begin_unit(void *model, int unit, bool backward)
{
    return sw_unit_begin(model, unit, backward ? SW_BACKWARD : SW_FORWARD);
}

static sw_status end_unit(void *model, int unit, bool backward)
{
    return sw_unit_end(model, unit, backward ? SW_BACKWARD : SW_FORWARD);
}

static const void *weights_of(void *model, int param)
{
    return sw_param_weights(model, param);
}

static sw_status gradient_of(void *model, int param, float **gradient, bool *fresh)
{
    *gradient = NULL;
    if (sw_layout_param(sw_model_layout(model), param)->frozen) return SW_OK;
    return sw_param_gradient(model, param, gradient, fresh);
}

static bool same_params(const sw_layout *ours, const sw_layout *theirs)
{
    int param_count = sw_layout_param_count(ours);
    if (param_count != sw_layout_param_count(theirs)) return false;
    for (int param = 0; param < param_count; param++) {
        const sw_param_info *a = sw_layout_param(ours, param), *b = sw_layout_param(theirs, param);
        if (strcmp(a->name, b->name) != 0 || a->unit != b->unit || a->elem_count != b->elem_count)
            return false;
    }
    return true;
}

sw_status sw_runner_set_model(sw_runner *runner, sw_model *model)
{
    if (!same_params(sw_arch_layout(runner->arch), sw_model_layout(model)))
        return SW_FAIL(SW_ERR_ARGUMENT, "the model does not have the architecture's layout");
    runner->model = model;
    return SW_OK;
}

sw_status sw_runner_create(const sw_arch *arch, sw_model *model, int thread_count, sw_runner **out)
{
    *out = NULL;
    sw_runner *runner = sw_calloc(1, sizeof *runner);
    if (!runner) return SW_ERR_MEMORY;
    runner->arch = arch;
    sw_status status = sw_runner_set_model(runner, model);
    if (status == SW_OK)
        status = sw_backend_create_cpu(sw_cpu_isa(), thread_count, &runner->backend);
    if (status == SW_OK) status = sw_tape_create(&runner->backend, &runner->tape);
    if (status == SW_OK)
        *out = runner;
    else
        sw_runner_destroy(runner);
    return status;
}

void sw_runner_destroy(sw_runner *runner)
{
    if (!runner) return;
    sw_staging_free(&runner->staging);
    sw_tape_destroy(runner->tape);
    sw_backend_destroy(&runner->backend);
    sw_free(runner);
}

sw_status sw_runner_multiply(sw_runner *runner, const sw_product *product)
{
    int64_t rows = product->rows, columns = product->columns, depth = product->depth;
    bool transposes = product->b_is_transposed;
    sw_matmul_args args = {.a = sw_matrix_dense((void *)product->a, SW_BF16, rows, depth),
                           .b = sw_matrix_dense((void *)product->b, SW_BF16,
                                                transposes ? columns : depth,
                                                transposes ? depth : columns),
                           .transpose_b = transposes,
                           .out = sw_matrix_dense(product->product, SW_F32, rows, columns)};
    SW_TRY(runner->backend.kernels.matmul(runner->backend.state, &args));
    return runner->backend.kernels.finish(runner->backend.state);
}

typedef struct pass {
    const sw_arch *arch;
    const sw_staging *staging;
    float loss_factor;
    float *logits; /* if they are wanted instead of the loss */
} pass;

static void forward(sw_tape *tape, const void *context)
{
    const pass *work = context;
    const sw_staging *staging = work->staging;
    sw_inputs inputs = sw_staging_upload(staging, sw_arch_get_facts(work->arch), tape);
    sw_outputs outputs = sw_arch_forward(work->arch, tape, &inputs);
    if (work->logits) {
        sw_op_logits(tape, outputs.hidden, outputs.layer, work->logits);
        return;
    }
    const int32_t *labels = sw_tape_upload(tape, staging->wanted_labels,
                                           staging->wanted_count * (int64_t)sizeof *labels);
    sw_op_cross_entropy(tape, outputs.hidden, outputs.layer, labels, work->loss_factor,
                        staging->scores);
}

/* Runs `program`, whose other fields it fills in, on the staged micro-batch. */
static sw_status run(sw_runner *runner, sw_program program, float loss_factor, float *logits)
{
    if (runner->staging.wanted_count == 0) return SW_OK;
    pass work = {runner->arch, &runner->staging, loss_factor, logits};
    program.forward = forward;
    program.context = &work;
    program.parameters =
        (sw_parameters){runner->model, begin_unit, end_unit, weights_of, gradient_of};
    program.dtype = sw_model_compute_dtype(runner->model);
    return sw_tape_run(runner->tape, &program);
}

static sw_status score(sw_runner *runner, const sw_batch *batch, sw_program program,
                       float loss_factor, sw_batch_result *result)
{
    sw_staging *staging = &runner->staging;
    *result = (sw_batch_result){0};
    SW_TRY(sw_stage_labelled(staging, sw_arch_get_facts(runner->arch), batch));
    SW_TRY(run(runner, program, loss_factor, NULL));
    result->label_count = staging->wanted_count;
    for (int64_t i = 0; i < staging->wanted_count; i++) {
        result->loss_sum += staging->scores[i].loss;
        result->correct_count += staging->scores[i].correct != 0;
    }
    return SW_OK;
}

sw_status sw_runner_train(sw_runner *runner, const sw_batch *batch, float loss_factor,
                          sw_batch_result *result)
{
    sw_program program = {.training = true, .seed = batch->seed, .step = batch->step};
    return score(runner, batch, program, loss_factor, result);
}

sw_status sw_runner_evaluate(sw_runner *runner, const sw_batch *batch, sw_batch_result *result)
{
    return score(runner, batch, (sw_program){0}, 0, result);
}

sw_status sw_runner_predict(sw_runner *runner, const sw_batch *batch, const int32_t *rows,
                            int64_t row_count, float *logits)
{
    SW_TRY(
        sw_stage_rows(&runner->staging, sw_arch_get_facts(runner->arch), batch, rows, row_count));
    return run(runner, (sw_program){0}, 0, logits);
}

sw_status sw_arch_activation_bytes(const sw_arch *arch, const sw_batch_shape *shape, sw_dtype dtype,
                                   int thread_count, int64_t *size_bytes)
{
    sw_staging staging = {.sample_count = shape->sample_count, .wanted_count = shape->label_count};
    *size_bytes = 0;
    if (__builtin_mul_overflow(shape->sample_count, shape->sample_length, &staging.row_count) ||
        staging.row_count < 0 || staging.row_count > INT32_MAX)
        return SW_FAIL(SW_ERR_ARGUMENT, "a micro-batch can hold at most %d tokens", INT32_MAX);
    pass work = {.arch = arch, .staging = &staging};
    sw_program program = {.forward = forward, .context = &work, .dtype = dtype, .training = true};
    sw_tape *tape = NULL;
    SW_TRY(sw_tape_create(NULL, &tape));
    sw_status status = sw_tape_measure(tape, &program, size_bytes);
    sw_tape_destroy(tape);
    *size_bytes += sw_backend_cpu_scratch_bytes(thread_count);
    return status;
}
