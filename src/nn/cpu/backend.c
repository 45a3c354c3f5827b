#include "nn/cpu/backend.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "nn/cpu/workers.h"
#include "nn/parts.h"

#define TASK_ELEMS 32768 /* enough work to be worth handing to a thread */
#define MIN_TASK_ROWS 8
#define STRIP_MULTIPLE 32 /* whole cache lines */

/* Whole huge pages, which spread a packed block evenly over the sets of the cache. */
#define WORKER_BYTES ((size_t)4 << 20)
_Static_assert(sizeof(sw_worker_memory) <= WORKER_BYTES, "a worker's memory is too small");

#define RUNS_A_THREAD 6

typedef struct job {
    sw_workers *workers;
    sw_work_fn work;
    const void *args;
    int64_t task_count, run_length;
} job;

static void run_tasks(void *context, int64_t run, int index)
{
    const job *current = context;
    sw_worker *worker = &current->workers->each[index];
    int64_t end = sw_min((run + 1) * current->run_length, current->task_count);
    for (int64_t task = run * current->run_length; task < end && worker->status == SW_OK; task++) {
        worker->status = current->work(worker, current->args, task);
        if (worker->status != SW_OK)
            snprintf(worker->message, sizeof worker->message, "%s", sw_last_error());
    }
}

static sw_status run_job(job all)
{
    sw_workers *workers = all.workers;
    sw_pool_run(workers->pool, sw_ceil_div(all.task_count, all.run_length), run_tasks, &all);
    sw_status status = SW_OK;
    for (sw_worker *worker = workers->each; worker < workers->each + workers->count; worker++) {
        if (worker->status != SW_OK) status = sw_set_error(worker->status, worker->message);
        worker->status = SW_OK;
    }
    return status;
}

sw_status sw_workers_run(sw_workers *workers, int64_t task_count, sw_work_fn work, const void *args)
{
    return run_job((job){workers, work, args, task_count, 1});
}

sw_status sw_workers_run_in_runs(sw_workers *workers, int64_t task_count, sw_work_fn work,
                                 const void *args)
{
    int64_t run_length = sw_max(task_count / (RUNS_A_THREAD * workers->count), 1);
    return run_job((job){workers, work, args, task_count, run_length});
}

typedef struct ranges {
    sw_range_fn loop;
    const void *args;
    int64_t count, step;
} ranges;

static void run_range(void *context, int64_t task, int worker)
{
    (void)worker;
    const ranges *all = context;
    all->loop(all->args, task * all->step, sw_min((task + 1) * all->step, all->count));
}

static sw_status run_ranges(sw_workers *workers, ranges all)
{
    sw_pool_run(workers->pool, sw_ceil_div(all.count, all.step), run_range, &all);
    return SW_OK;
}

static sw_status by_rows(void *state, sw_range_fn loop, const void *args, sw_matrix matrix)
{
    int64_t step = sw_max(TASK_ELEMS / sw_max(matrix.cols, 1), MIN_TASK_ROWS);
    return run_ranges(state, (ranges){loop, args, matrix.rows, step});
}

/* For sums over rows: one thread adds up a column, in order, so the cuts change no bit. */
static sw_status by_columns(void *state, sw_range_fn loop, const void *args, sw_matrix matrix)
{
    const sw_workers *workers = state;
    int64_t cols = sw_max(matrix.cols, 1);
    int64_t strip_count = sw_round_up(sw_ceil_div(cols, SW_STRIP_COLS), workers->count);
    int64_t step = sw_round_up(sw_ceil_div(cols, strip_count), STRIP_MULTIPLE);
    return run_ranges(state, (ranges){loop, args, matrix.cols, step});
}

static const sw_loops *loops_of(const sw_workers *workers)
{
    return workers->options.loops;
}

static void zero_rows(const void *matrix, int64_t first, int64_t end)
{
    sw_matrix rows = sw_matrix_rows(*(const sw_matrix *)matrix, first, end - first);
    sw_backend_reference().kernels.zero(NULL, &rows);
}

static sw_status zero(void *state, const sw_matrix *matrix)
{
    return by_rows(state, zero_rows, matrix, *matrix);
}

static sw_status matmul(void *state, const sw_matmul_args *args)
{
    if (args->out.rows != 1 || args->transpose_a) return sw_cpu_matmul(state, args);
    return by_columns(state, loops_of(state)->multiply_one_row, args, args->out);
}

static sw_status copy(void *state, const sw_copy_args *args)
{
    return by_rows(state, loops_of(state)->copy, args, args->out);
}

static sw_status column_sum(void *state, const sw_column_sum_args *args)
{
    return by_columns(state, loops_of(state)->column_sum, args, args->in);
}

static sw_status gather(void *state, const sw_lookup_args *args)
{
    return by_rows(state, loops_of(state)->gather, args, args->rows);
}

static sw_status scatter_add(void *state, const sw_lookup_args *args)
{
    return by_columns(state, loops_of(state)->scatter_add, args, args->rows);
}

static sw_status mean_rows(void *state, const sw_mean_rows_args *args)
{
    return run_ranges(state, (ranges){loops_of(state)->mean_rows, args, args->means.rows, 1});
}

static sw_status activation(void *state, const sw_activation_args *args)
{
    return by_rows(state, loops_of(state)->activation, args, args->in);
}

static const sw_kernels parts = {
    .matmul = matmul, .column_sum = column_sum, .activation = activation};

static sw_status fused_matmul(void *state, const sw_fused_matmul_args *args)
{
    return sw_fused_matmul_in_parts(&parts, state, args);
}

static sw_status dropout(void *state, const sw_dropout_args *args)
{
    return by_rows(state, loops_of(state)->dropout, args, args->in);
}

static sw_status norm(void *state, const sw_norm_args *args)
{
    return by_rows(state, loops_of(state)->norm, args, args->in);
}

static sw_status norm_backward(void *state, const sw_norm_backward_args *args)
{
    SW_TRY(sw_norm_vector_gradients(&parts, state, args));
    if (!args->d_sum.data) return SW_OK;
    return by_rows(state, loops_of(state)->norm_backward, args, args->sum);
}

static sw_status rotate(void *state, const sw_rotate_args *args)
{
    return by_rows(state, loops_of(state)->rotate, args, args->values);
}

static sw_status cross_entropy(void *state, const sw_cross_entropy_args *args)
{
    if (args->logits.dtype != SW_F32) /* which only programs for a GPU have */
        return sw_backend_reference().kernels.cross_entropy(NULL, args);
    return by_rows(state, loops_of(state)->cross_entropy, args, args->logits);
}

static void destroy(void *state)
{
    sw_workers *workers = state;
    if (!workers) return;
    sw_pool_destroy(workers->pool);
    for (int i = 0; i < workers->count; i++) {
        sw_onednn_destroy(workers->each[i].onednn);
        sw_pages_free(workers->each[i].memory, WORKER_BYTES);
    }
    sw_free(workers->each);
    sw_free(workers);
}

static sw_status start_workers(sw_workers *workers, const sw_cpu_options *options, int thread_count)
{
    workers->options = *options;
    SW_TRY(sw_pool_create(thread_count, &workers->pool));
    workers->each = sw_calloc((size_t)thread_count, sizeof *workers->each);
    if (!workers->each) return SW_ERR_MEMORY;
    workers->count = thread_count;
    for (sw_worker *worker = workers->each; worker < workers->each + thread_count; worker++) {
        worker->loops = options->loops;
        worker->memory = sw_pages_alloc(WORKER_BYTES);
        if (!worker->memory) return SW_ERR_MEMORY;
        if (options->uses_onednn) SW_TRY(sw_onednn_create(&worker->onednn));
    }
    return SW_OK;
}

sw_status sw_backend_create_cpu(const sw_cpu_options *options, int thread_count, sw_backend *out)
{
    *out = (sw_backend){0};
    sw_workers *workers = sw_calloc(1, sizeof *workers);
    sw_status status = workers ? start_workers(workers, options, thread_count) : SW_ERR_MEMORY;
    if (status != SW_OK) {
        destroy(workers);
        return status;
    }
    *out = sw_backend_reference();
    out->state = workers;
    sw_kernels *kernels = &out->kernels;
    kernels->destroy = destroy;
    kernels->copy = copy;
    kernels->zero = zero;
    kernels->matmul = matmul;
    kernels->fused_matmul = fused_matmul;
    if (options->int8) kernels->int8_matmul = sw_cpu_int8_matmul;
    kernels->column_sum = column_sum;
    kernels->gather = gather;
    kernels->scatter_add = scatter_add;
    kernels->mean_rows = mean_rows;
    kernels->activation = activation;
    kernels->dropout = dropout;
    kernels->norm = norm;
    kernels->norm_backward = norm_backward;
    kernels->rotate = rotate;
    kernels->attention = sw_cpu_attention;
    kernels->attention_backward = sw_cpu_attention_backward;
    kernels->cross_entropy = cross_entropy;
    return SW_OK;
}

int64_t sw_backend_cpu_scratch_bytes(int thread_count)
{
    return thread_count * (int64_t)WORKER_BYTES;
}
