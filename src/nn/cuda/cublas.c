/* cuBLASLt reads a row-major matrix as its transpose, so it is asked for out' = b' a'. */
#include "nn/cuda/cublas.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "nn/cuda/cublas_library.h"

/* All that its fastest kernels need. To promise more would let addresses choose the algorithm, and
 * with it the bits. */
#define MAX_ALIGNMENT_BYTES 16

struct sw_cublas {
    sw_cublas_library library;
    cublasLtHandle_t handle;
};

/* One product's descriptors. Calls on it do nothing after the first that fails. */
typedef struct plan {
    const sw_cublas_library *library;
    cublasStatus_t status;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t a, b, out;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best;
} plan;

#define CALL(self, function, ...)                                                                  \
    do {                                                                                           \
        if ((self)->status == CUBLAS_STATUS_SUCCESS)                                               \
            (self)->status = (self)->library->function(__VA_ARGS__);                               \
    } while (0)
#define DESCRIBE(self, attribute, type, value)                                                     \
    CALL(self, cublasLtMatmulDescSetAttribute, (self)->operation,                                  \
         CUBLASLT_MATMUL_DESC_##attribute, &(type){value}, sizeof(type))
#define PREFER(self, attribute, type, value)                                                       \
    CALL(self, cublasLtMatmulPreferenceSetAttribute, (self)->preference,                           \
         CUBLASLT_MATMUL_PREF_##attribute, &(type){value}, sizeof(type))

static sw_status status_of(cublasStatus_t status)
{
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return SW_ERR_UNSUPPORTED;
    return status == CUBLAS_STATUS_ALLOC_FAILED ? SW_ERR_MEMORY : SW_ERR_SYSTEM;
}

sw_status sw_cublas_create(sw_cublas **out)
{
    sw_cublas *cublas = *out = sw_calloc(1, sizeof **out);
    if (!cublas) return SW_ERR_MEMORY;
    SW_TRY(sw_cublas_load(&cublas->library));
    cublasLtHandle_t handle = NULL;
    cublasStatus_t status = cublas->library.cublasLtCreate(&handle);
    if (status != CUBLAS_STATUS_SUCCESS)
        return SW_FAIL(status_of(status), "cuBLASLt could not start: %s",
                       cublas->library.cublasLtGetStatusString(status));
    cublas->handle = handle;
    return SW_OK;
}

void sw_cublas_destroy(sw_cublas *cublas)
{
    if (cublas && cublas->handle) cublas->library.cublasLtDestroy(cublas->handle);
    sw_free(cublas);
}

static void lay_out(plan *self, cublasLtMatrixLayout_t *layout, sw_matrix matrix)
{
    static const cudaDataType types[] = {
        [SW_F32] = CUDA_R_32F, [SW_BF16] = CUDA_R_16BF, [SW_F16] = CUDA_R_16F};
    CALL(self, cublasLtMatrixLayoutCreate, layout, types[matrix.dtype], (uint64_t)matrix.cols,
         (uint64_t)matrix.rows, matrix.stride);
}

static uint32_t alignment_of(sw_matrix matrix)
{
    uintptr_t stride_bytes = (uintptr_t)(matrix.stride * sw_element_bytes(matrix.dtype));
    uintptr_t bits = (uintptr_t)matrix.data | stride_bytes | MAX_ALIGNMENT_BYTES;
    return (uint32_t)(bits & -bits);
}

/* cuBLASLt's GELU is the one with tanh, and its A is our b. */
static void describe_epilogue(plan *self, const sw_fused_matmul_args *fused)
{
    static const uint32_t epilogues[][2] = {
        /* without and with a bias */
        [SW_NO_FUSION] = {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
        [SW_THEN_GELU] = {CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS},
        [SW_GELU_GRADIENT] = {CUBLASLT_EPILOGUE_DGELU},
        [SW_SUM_A] = {CUBLASLT_EPILOGUE_BGRADB},
        [SW_SUM_B] = {CUBLASLT_EPILOGUE_BGRADA}};
    const void *bias = fused->product.bias.data, *vector = bias ? bias : fused->sum.row.data;
    DESCRIBE(self, EPILOGUE, uint32_t, epilogues[fused->fusion][bias != NULL]);
    if (vector) DESCRIBE(self, BIAS_POINTER, const void *, vector);
    if (!fused->gelu_input.data) return;
    DESCRIBE(self, EPILOGUE_AUX_POINTER, void *, fused->gelu_input.data);
    DESCRIBE(self, EPILOGUE_AUX_LD, int64_t, fused->gelu_input.stride);
}

static void describe(plan *self, const sw_fused_matmul_args *fused)
{
    const sw_matmul_args *args = &fused->product;
    /* Not TF32: fp32 means fp32, as on the CPU. */
    CALL(self, cublasLtMatmulDescCreate, &self->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    DESCRIBE(self, TRANSA, int32_t, args->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    DESCRIBE(self, TRANSB, int32_t, args->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    describe_epilogue(self, fused);
    lay_out(self, &self->a, args->a);
    lay_out(self, &self->b, args->b);
    lay_out(self, &self->out, args->out);

    CALL(self, cublasLtMatmulPreferenceCreate, &self->preference);
    /* The other schemes round a split sum's parts to the output's type. */
    PREFER(self, REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    PREFER(self, MIN_ALIGNMENT_A_BYTES, uint32_t, alignment_of(args->b));
    PREFER(self, MIN_ALIGNMENT_B_BYTES, uint32_t, alignment_of(args->a));
    PREFER(self, MIN_ALIGNMENT_C_BYTES, uint32_t, alignment_of(args->out));
    PREFER(self, MIN_ALIGNMENT_D_BYTES, uint32_t, alignment_of(args->out));
}

/* Never the winner of a timing, which would differ between runs. The library caches these. */
static void choose(plan *self, cublasLtHandle_t handle, uint64_t workspace_bytes)
{
    int count = 0;
    PREFER(self, MAX_WORKSPACE_BYTES, uint64_t, workspace_bytes);
    CALL(self, cublasLtMatmulAlgoGetHeuristic, handle, self->operation, self->b, self->a, self->out,
         self->out, self->preference, 1, &self->best, &count);
    if (self->status == CUBLAS_STATUS_SUCCESS)
        self->status = count ? self->best.state : CUBLAS_STATUS_NOT_SUPPORTED;
}

static void choose_losing_no_term(plan *self, cublasLtHandle_t handle, int64_t depth)
{
    choose(self, handle, depth % SW_CUBLAS_DEPTH_MULTIPLE ? 0 : SW_CUDA_WORKSPACE_BYTES);
    int32_t part_count = 1;
    size_t written_bytes = 0;
    CALL(self, cublasLtMatmulAlgoConfigGetAttribute, &self->best.algo,
         CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &part_count, sizeof part_count, &written_bytes);
    if (part_count > SW_CUBLAS_DEPTH_MULTIPLE && depth % part_count) choose(self, handle, 0);
}

static void forget(const plan *self)
{
    const cublasLtMatrixLayout_t layouts[] = {self->a, self->b, self->out};
    for (size_t i = 0; i < SW_COUNT_OF(layouts); i++)
        if (layouts[i]) self->library->cublasLtMatrixLayoutDestroy(layouts[i]);
    if (self->operation) self->library->cublasLtMatmulDescDestroy(self->operation);
    if (self->preference) self->library->cublasLtMatmulPreferenceDestroy(self->preference);
}

sw_status sw_cublas_multiply(const sw_cuda_state *state, const sw_fused_matmul_args *fused)
{
    const sw_matmul_args *args = &fused->product;
    cublasLtHandle_t handle = state->cublas->handle;
    cudaStream_t stream = sw_cuda_stream_of(state);
    plan self = {.library = &state->cublas->library};
    describe(&self, fused);
    choose_losing_no_term(&self, handle, sw_depth_of(args));
    const float alpha = 1, beta = args->accumulate ? 1 : 0;
    CALL(&self, cublasLtMatmul, handle, self.operation, &alpha, args->b.data, self.b, args->a.data,
         self.a, &beta, args->out.data, self.out, args->out.data, self.out, &self.best.algo,
         state->workspace, SW_CUDA_WORKSPACE_BYTES, stream);
    forget(&self);
    if (self.status == CUBLAS_STATUS_SUCCESS) return SW_OK;
    return SW_FAIL(status_of(self.status),
                   "cuBLASLt, on a %" PRId64 " x %" PRId64 " x %" PRId64 " product of %s to %s: %s",
                   args->out.rows, args->out.cols, sw_depth_of(args), sw_dtype_name(args->a.dtype),
                   sw_dtype_name(args->out.dtype),
                   self.library->cublasLtGetStatusString(self.status));
}
