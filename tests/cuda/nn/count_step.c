/* Counts the launches and bytes of a training step of GPT-2 (124 M) on one emulated GPU: forward
 * and backward of one micro-batch in bf16 with dropout, then clipping and AdamW. No kernel runs.
 *
 * A launch is a kernel, a call of cuBLASLt, or a copy or fill on a stream. Its bytes are the sizes
 * of the matrices and buffers that it reads, plus those that it writes. What it reads twice counts
 * once, and so does attention's gradient, which is two launches. Ids and labels are left out.
 *
 * The linker sends the backend's calls of its own functions through here, fallbacks included. With
 * --check, it fails if a count is above its limit. */
#include <shardwright/gradients.h>
#include <shardwright/optim.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "comm/comm.h"
#include "doubles/runtime.h"
#include "models/runner.h"
#include "nn/cuda/cublas.h"

#define SAMPLE_COUNT 16
#define SAMPLE_LENGTH 1024
#define LARGEST_REAL_COPY_BYTES ((size_t)1 << 20)

typedef enum part {
    PRODUCTS,
    ATTENTION,
    OTHER_OPS,
    OPTIMIZER,
    COPIES,
    PART_COUNT
} part;

typedef struct tally {
    int64_t launch_count, size_bytes;
} tally;

static const struct {
    const char *name;
    int64_t most_launches;
    double most_gigabytes;
} parts[PART_COUNT] = {{"products", 168, 24.5},
                       {"attention", 36, 3.7},
                       {"other ops", 120, 10.6},
                       {"gradient norm and AdamW", 10, 4.3},
                       {"copies and fills", 16, 0.01}};

static tally tallies[PART_COUNT];
static part current = COPIES;

static int64_t bytes_of(const sw_matrix *matrices, size_t count)
{
    int64_t sum = 0;
    for (const sw_matrix *each = matrices; each < matrices + count; each++)
        if (each->data) sum += each->rows * each->cols * sw_element_bytes(each->dtype);
    return sum;
}

static sw_matrix only_if(bool is_read, sw_matrix matrix)
{
    return is_read ? matrix : (sw_matrix){0};
}

static part enter(part which, int64_t size_bytes)
{
    part outer = current;
    current = which;
    tallies[which].size_bytes += size_bytes;
    return outer;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses, cert-dcl*) */
#define COUNTED(function, type, which, ...)                                                        \
    sw_status __real_##function(void *state, const type *args);                                    \
    sw_status __wrap_##function(void *state, const type *args);                                    \
    sw_status __wrap_##function(void *state, const type *args)                                     \
    {                                                                                              \
        const sw_matrix moved[] = {__VA_ARGS__};                                                   \
        tally before = tallies[which];                                                             \
        part outer = enter(which, bytes_of(moved, SW_COUNT_OF(moved)));                            \
        sw_status status = __real_##function(state, args);                                         \
        if (status == SW_ERR_UNSUPPORTED) tallies[which] = before;                                 \
        current = outer;                                                                           \
        return status;                                                                             \
    }

COUNTED(sw_cublas_multiply, sw_fused_matmul_args, PRODUCTS, args->product.a, args->product.b,
        args->product.bias, args->product.out, only_if(args->product.accumulate, args->product.out),
        args->gelu_input, args->sum.row)
COUNTED(sw_cuda_attention, sw_attention_args, ATTENTION, args->q, args->k, args->v, args->out,
        args->log_sums)
COUNTED(sw_cuda_attention_backward, sw_attention_backward_args, ATTENTION, args->forward.q,
        args->forward.k, args->forward.v, args->forward.out, args->forward.log_sums, args->d_out,
        args->d_q, args->d_k, args->d_v)
COUNTED(sw_cuda_zero_matrix, sw_matrix, OTHER_OPS, *args)
COUNTED(sw_cuda_copy_matrix, sw_copy_args, OTHER_OPS, args->in, args->bias, args->out,
        only_if(args->accumulate, args->out))
COUNTED(sw_cuda_column_sum, sw_column_sum_args, OTHER_OPS, args->in, args->norm_input, args->stats,
        args->out, only_if(args->accumulate, args->out))
/* Its operands count twice, for the norm's gradient that has just written them. */
COUNTED(sw_cuda_column_sum_pair, sw_column_sum_args, OTHER_OPS, args[0].in, args[0].in, args[0].out,
        args[1].in, args[1].in, args[1].out)
/* Of a table, as many rows as are looked up. */
COUNTED(sw_cuda_gather, sw_lookup_args, OTHER_OPS, sw_matrix_rows(args->table, 0, args->rows.rows),
        args->rows, only_if(args->accumulate, args->rows))
COUNTED(sw_cuda_scatter_add, sw_lookup_args, OTHER_OPS, args->rows,
        sw_matrix_rows(args->table, 0, 2 * sw_min(args->rows.rows, args->table.rows)))
COUNTED(sw_cuda_activation, sw_activation_args, OTHER_OPS, args->in, args->out, args->gradient,
        args->gradient, args->factor, args->d_factor)
COUNTED(sw_cuda_dropout, sw_dropout_args, OTHER_OPS, args->in, args->residual, args->out)
COUNTED(sw_cuda_norm, sw_norm_args, OTHER_OPS, args->in, args->residual, args->weight, args->bias,
        args->sum, args->out, args->stats)
COUNTED(sw_cuda_norm_backward, sw_norm_backward_args, OTHER_OPS, args->d_out, args->sum,
        args->stats, args->weight, args->d_sum, only_if(args->accumulate, args->d_sum), args->d_in)
COUNTED(sw_cuda_cross_entropy, sw_cross_entropy_args, OTHER_OPS, args->logits, args->scores,
        args->d_logits)

__typeof__(cudaLaunchHostFunc) __wrap_cudaLaunchHostFunc;
__typeof__(cudaMemcpyAsync) __wrap_cudaMemcpyAsync, __real_cudaMemcpyAsync;
__typeof__(cudaMemsetAsync) __wrap_cudaMemsetAsync, __real_cudaMemsetAsync;

/* How the shim and cuBLASLt's double put their work on a stream. */
cudaError_t __wrap_cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t work, void *context)
{
    (void)stream, (void)work, (void)context;
    tallies[current].launch_count++;
    return cudaSuccess;
}

cudaError_t __wrap_cudaMemcpyAsync(void *to, const void *from, size_t size_bytes,
                                   enum cudaMemcpyKind kind, cudaStream_t stream)
{
    tallies[COPIES].launch_count++;
    tallies[COPIES].size_bytes += 2 * (int64_t)size_bytes;
    if (size_bytes > LARGEST_REAL_COPY_BYTES) return cudaSuccess;
    return __real_cudaMemcpyAsync(to, from, size_bytes, kind, stream);
}

cudaError_t __wrap_cudaMemsetAsync(void *to, int value, size_t size_bytes, cudaStream_t stream)
{
    tallies[COPIES].launch_count++;
    tallies[COPIES].size_bytes += (int64_t)size_bytes;
    return __real_cudaMemsetAsync(to, value, size_bytes, stream);
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses, cert-dcl*) */

static sw_device uncounted;

static int64_t update_bytes(const sw_update_buffers *buffers, int64_t count)
{
    int64_t floats = 2 + !!buffers->gradient;
    int64_t moments = !!buffers->moments.first + !!buffers->moments.second;
    return count * (4 * floats + 2 * moments * (int64_t)sw_dtype_size(buffers->moments.dtype) +
                    2 * !!buffers->weights.copy);
}

static void run_pieces(const sw_device *self, sw_bulk_kernel kernel, const sw_bulk_piece *pieces,
                       int count)
{
    int64_t size_bytes = 0;
    for (const sw_bulk_piece *each = pieces; each < pieces + count; each++)
        size_bytes +=
            kernel == SW_BULK_SQUARES ? 4 * each->count : update_bytes(&each->buffers, each->count);
    part outer = enter(OPTIMIZER, size_bytes);
    uncounted.run_pieces(self, kernel, pieces, count);
    current = outer;
}

static void sum_squares(const sw_device *self, const float *values, int64_t count,
                        sw_exact_sum *sum)
{
    part outer = enter(OPTIMIZER, 4 * count);
    uncounted.sum_squares(self, values, count, sum);
    current = outer;
}

static void count_optimizer(sw_device *device)
{
    uncounted = *device;
    device->run_pieces = run_pieces;
    device->sum_squares = sum_squares;
}

static sw_status step(sw_model *model, sw_runner *runner, sw_optimizer *optimizer)
{
    static int32_t ids[SAMPLE_COUNT * SAMPLE_LENGTH], labels[SW_COUNT_OF(ids)];
    int32_t offsets[SAMPLE_COUNT + 1];
    for (int i = 0; i <= SAMPLE_COUNT; i++) offsets[i] = i * SAMPLE_LENGTH;
    for (size_t i = 0; i < SW_COUNT_OF(ids); i++) labels[i] = ids[i] = (int32_t)i;
    sw_batch batch = {SAMPLE_COUNT, offsets, ids, .labels = labels};
    sw_batch_result scored;
    sw_step_result result = {.struct_size = sizeof result};
    memset(tallies, 0, sizeof tallies);
    SW_TRY(sw_microbatch_begin(model));
    SW_TRY(sw_runner_train(runner, &batch, 1, &scored));
    SW_TRY(sw_microbatch_end(model, 1, scored.label_count));
    SW_TRY(sw_optimizer_step(optimizer, &result));
    return result.applied ? SW_OK : SW_FAIL(SW_ERR_STATE, "the step was skipped");
}

static sw_status add_adamw(sw_optimizer *optimizer, int param_count)
{
    sw_group_config group = {sizeof group, .algorithm = SW_ADAMW, .lr = 1e-3,
                             .beta1 = 0.9, .beta2 = 0.999,        .eps = 1e-8};
    int params[256];
    for (int i = 0; i < param_count; i++) params[i] = i;
    return sw_optimizer_add_group(optimizer, &group, params, param_count);
}

/* Counts the second step. The process ends with it, so nothing is released. */
static sw_status count(void)
{
    sw_comm_config comm_config = SW_COMM_CONFIG_INIT;
    sw_model_config model_config = SW_MODEL_CONFIG_INIT;
    sw_optimizer_config optimizer_config = SW_OPTIMIZER_CONFIG_INIT;
    comm_config.device = SW_DEVICE_CUDA;
    model_config.compute_dtype = SW_BF16;
    optimizer_config.max_grad_norm = 1;
    sw_comm *comm;
    sw_arch *arch;
    sw_model *model;
    sw_runner *runner;
    sw_optimizer *optimizer;
    SW_TRY(sw_comm_create(&comm_config, &comm));
    count_optimizer((sw_device *)sw_comm_device(comm));
    SW_TRY(sw_arch_create(json_pack("{ss}", "model_type", "gpt2"), SW_ARCH_OPTIONS_INIT, &arch));
    SW_TRY(sw_model_create(comm, sw_arch_layout(arch), &model_config, &model));
    SW_TRY(sw_runner_create(arch, model, 1, &runner));
    SW_TRY(sw_optimizer_create(model, &optimizer_config, &optimizer));
    SW_TRY(add_adamw(optimizer, sw_layout_param_count(sw_arch_layout(arch))));
    SW_TRY(step(model, runner, optimizer));
    return step(model, runner, optimizer);
}

int main(int argc, char **argv)
{
    bool checks = argc > 1 && strcmp(argv[1], "--check") == 0, has_grown = false;
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    if (count() != SW_OK) {
        fprintf(stderr, "%s\n", sw_last_error());
        return 1;
    }
    printf("GPT-2, one step of %d x %d tokens\n%-30s %9s %8s\n", SAMPLE_COUNT, SAMPLE_LENGTH, "",
           "launches", "GB");
    for (part i = 0; i < PART_COUNT; i++) {
        double gigabytes = (double)tallies[i].size_bytes / 1e9;
        bool is_over = checks && (tallies[i].launch_count > parts[i].most_launches ||
                                  gigabytes > parts[i].most_gigabytes);
        printf("%-30s %9" PRId64 " %8.2f%s\n", parts[i].name, tallies[i].launch_count, gigabytes,
               is_over ? "  over its limit" : "");
        has_grown |= is_over;
    }
    return has_grown;
}
