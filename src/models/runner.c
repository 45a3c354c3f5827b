#include <shardwright/gradients.h>

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "comm/comm.h"
#include "models/staged_batch.h"
#include "nn/backend.h"
#include "nn/cpu/backend.h"
#include "nn/cuda/backend.h"

struct sw_runner {
    const sw_arch *arch;
    sw_model *model;
    sw_backend backend;
    sw_tape *tape;
    sw_staged_batch staged;
    bool recompute, int8;
    sw_kv_cache text;
};

/* One go through the staged micro-batch. */
typedef struct pass {
    const sw_arch *arch;
    const sw_layout *layout; /* says what is frozen */
    sw_model *model;
    const sw_staged_batch *staged;
    float loss_factor;
    float *logits; /* if they are wanted instead of the loss */
    sw_kv_cache cache;
} pass;

static sw_status begin_unit(void *work, int unit, bool backward)
{
    return sw_unit_begin(((pass *)work)->model, unit, backward ? SW_BACKWARD : SW_FORWARD);
}

static sw_status end_unit(void *work, int unit, bool backward)
{
    return sw_unit_end(((pass *)work)->model, unit, backward ? SW_BACKWARD : SW_FORWARD);
}

static const void *weights_of(void *work, int param)
{
    return sw_param_weights(((pass *)work)->model, param);
}

static bool is_frozen(void *work, int param)
{
    return sw_layout_param(((pass *)work)->layout, param)->frozen;
}

static sw_status gradient_of(void *work, int param, float **gradient, bool *fresh)
{
    return sw_param_gradient(((pass *)work)->model, param, gradient, fresh);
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
    const sw_device *device = sw_comm_device(sw_model_comm(model));
    if (status == SW_OK) status = sw_backend_create(device, thread_count, &runner->backend);
    if (status == SW_OK) status = sw_tape_create(&runner->backend, &runner->tape);
    if (status == SW_OK)
        *out = runner;
    else
        sw_runner_destroy(runner);
    return status;
}

void sw_runner_set_int8(sw_runner *runner, bool int8)
{
    runner->int8 = int8;
}

void sw_runner_set_recompute(sw_runner *runner, bool recompute)
{
    runner->recompute = recompute;
}

static int64_t bytes_of(sw_matrix matrix)
{
    return matrix.rows * matrix.stride * sw_element_bytes(matrix.dtype);
}

static void forget_text(sw_runner *runner)
{
    sw_matrix rows = runner->text.rows;
    if (rows.data)
        runner->backend.kernels.release(runner->backend.state, rows.data, bytes_of(rows));
    runner->text = (sw_kv_cache){0};
}

void sw_runner_destroy(sw_runner *runner)
{
    if (!runner) return;
    forget_text(runner);
    sw_staged_batch_free(&runner->staged);
    sw_tape_destroy(runner->tape);
    sw_backend_destroy(&runner->backend);
    sw_free(runner);
}

static void forward(sw_tape *tape, const void *context)
{
    const pass *work = context;
    const sw_staged_batch *staged = work->staged;
    sw_inputs inputs = sw_staged_batch_upload(staged, sw_arch_get_facts(work->arch), tape);
    inputs.cache = work->cache;
    sw_outputs outputs = sw_arch_forward(work->arch, tape, &inputs);
    if (work->logits) {
        sw_op_logits(tape, outputs.hidden, outputs.layer, work->logits);
        return;
    }
    const void *labels = sw_tape_upload(tape, staged->wanted_labels,
                                        staged->wanted_count * (int64_t)sizeof(sw_target));
    if (staged->has_values)
        sw_op_squared_error(tape, outputs.hidden, outputs.layer, labels, work->loss_factor,
                            staged->scores);
    else
        sw_op_cross_entropy(tape, outputs.hidden, outputs.layer, labels, work->loss_factor,
                            staged->scores);
}

static void bind(sw_program *program, pass *work)
{
    program->forward = forward;
    program->context = work;
    program->parameters =
        (sw_parameters){work, begin_unit, end_unit, weights_of, is_frozen, gradient_of};
}

/* Runs on the staged micro-batch, after filling in what the runner knows of the two arguments. */
static sw_status run(sw_runner *runner, sw_program program, pass work)
{
    if (runner->staged.wanted_count == 0) return SW_OK;
    work.arch = runner->arch;
    work.layout = sw_model_layout(runner->model);
    work.model = runner->model;
    work.staged = &runner->staged;
    bind(&program, &work);
    program.dtype = sw_model_compute_dtype(runner->model);
    program.int8 = runner->int8;
    program.for_gpu = sw_comm_device_kind(sw_model_comm(runner->model)) == SW_DEVICE_CUDA;
    return sw_tape_run(runner->tape, &program);
}

static sw_status score(sw_runner *runner, const sw_batch *batch, sw_program program,
                       float loss_factor, sw_batch_result *result)
{
    sw_staged_batch *staged = &runner->staged;
    *result = (sw_batch_result){0};
    SW_TRY(sw_stage_labelled(staged, sw_arch_get_facts(runner->arch), batch));
    SW_TRY(run(runner, program, (pass){.loss_factor = loss_factor}));
    result->label_count = staged->wanted_count;
    result->scores = staged->scores;
    for (int64_t i = 0; i < staged->wanted_count; i++) result->loss_sum += staged->scores[i].loss;
    return SW_OK;
}

sw_status sw_runner_train(sw_runner *runner, const sw_batch *batch, float loss_factor,
                          sw_batch_result *result)
{
    sw_program program = {
        .training = true, .recompute = runner->recompute, .seed = batch->seed, .step = batch->step};
    return score(runner, batch, program, loss_factor, result);
}

sw_status sw_runner_evaluate(sw_runner *runner, const sw_batch *batch, sw_batch_result *result)
{
    return score(runner, batch, (sw_program){0}, 0, result);
}

sw_status sw_runner_predict(sw_runner *runner, const sw_batch *batch, const int32_t *places,
                            int64_t place_count, float *logits)
{
    SW_TRY(sw_stage_places(&runner->staged, sw_arch_get_facts(runner->arch), batch, places,
                           place_count));
    return run(runner, (sw_program){0}, (pass){.logits = logits});
}

sw_status sw_runner_begin_text(sw_runner *runner, int64_t capacity)
{
    const sw_arch_facts *facts = sw_arch_get_facts(runner->arch);
    forget_text(runner);
    if (facts->head != SW_HEAD_NEXT_TOKEN)
        return SW_FAIL(SW_ERR_ARGUMENT, "a %s model does not continue text", facts->model_type);
    if (capacity < 1 || capacity > facts->max_positions)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "a text of %" PRId64 " tokens does not fit the model's %" PRId64
                       " positions",
                       capacity, facts->max_positions);
    sw_matrix rows = sw_matrix_dense(NULL, sw_model_compute_dtype(runner->model),
                                     facts->block_count * capacity, facts->cache_width);
    SW_TRY(runner->backend.kernels.allocate(runner->backend.state, bytes_of(rows), &rows.data));
    runner->text.rows = rows;
    return SW_OK;
}

sw_status sw_runner_extend_text(sw_runner *runner, const int32_t *token_ids, int64_t count,
                                float *logits)
{
    const sw_arch_facts *facts = sw_arch_get_facts(runner->arch);
    sw_kv_cache *text = &runner->text;
    if (!text->rows.data) return SW_FAIL(SW_ERR_STATE, "no text has begun");
    int64_t room = text->rows.rows / facts->block_count - text->count;
    if (count < 1 || count > room)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "the text has room for %" PRId64 " more tokens, and got %" PRId64, room,
                       count);
    const int32_t offsets[] = {0, (int32_t)count}, last = (int32_t)count - 1;
    sw_batch batch = {.sample_count = 1, .offsets = offsets, .token_ids = token_ids};
    SW_TRY(sw_stage_places(&runner->staged, facts, &batch, &last, 1));
    sw_staged_batch_follow(&runner->staged, text->count);
    SW_TRY(run(runner, (sw_program){0}, (pass){.logits = logits, .cache = *text}));
    text->count += count;
    return SW_OK;
}

sw_status sw_runner_multiply(sw_runner *runner, const sw_product *product)
{
    const sw_backend *backend = &runner->backend;
    int64_t rows = product->rows, cols = product->columns, depth = product->depth;
    bool swap = product->b_is_transposed;
    sw_matmul_args args = {
        .a = sw_matrix_dense((void *)product->a, SW_BF16, rows, depth),
        .b = sw_matrix_dense((void *)product->b, SW_BF16, swap ? cols : depth, swap ? depth : cols),
        .transpose_b = swap,
        .out = sw_matrix_dense(product->product, SW_F32, rows, cols)};
    SW_TRY(backend->kernels.matmul(backend->state, &args));
    return backend->kernels.finish(backend->state);
}

sw_status sw_arch_activation_bytes(const sw_arch *arch, const sw_batch_shape *shape, sw_dtype dtype,
                                   bool recompute, int thread_count, int64_t *size_bytes)
{
    sw_staged_batch staged = {.sample_count = shape->sample_count,
                              .wanted_count = shape->label_count};
    *size_bytes = 0;
    if (__builtin_mul_overflow(shape->sample_count, shape->sample_length, &staged.row_count) ||
        staged.row_count < 0 || staged.row_count > INT32_MAX)
        return SW_FAIL(SW_ERR_ARGUMENT, "a micro-batch can hold at most %d tokens", INT32_MAX);
    pass work = {.arch = arch, .layout = sw_arch_layout(arch), .staged = &staged};
    sw_program program = {.dtype = dtype,
                          .training = true,
                          .recompute = recompute,
                          .for_gpu = shape->device == SW_DEVICE_CUDA};
    bind(&program, &work);
    sw_tape *tape = NULL;
    SW_TRY(sw_tape_create(NULL, &tape));
    sw_status status = sw_tape_measure(tape, &program, size_bytes);
    sw_tape_destroy(tape);
    *size_bytes += shape->device == SW_DEVICE_CUDA ? SW_CUDA_SCRATCH_BYTES + SW_CUDA_WORKSPACE_BYTES
                                                   : sw_backend_cpu_scratch_bytes(thread_count);
    return status;
}
