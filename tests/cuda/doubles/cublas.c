/* A double of cuBLASLt. It computes on the stream, and holds its caller to the documented rules:
 * attributes' sizes, shapes, leading dimensions, types, the alignment and workspace that the
 * preference promised, what each epilogue needs, and a reduction that rounds once. A broken rule
 * ends the process.
 *
 * It has two habits of the real one. Sums of 16-bit operands are truncated as they grow, as on
 * tensor cores. And given a workspace it loses the last K mod 64 terms, and what a split into
 * equal multiples of 64 leaves over, as releases since 12.6 can.
 *
 * With SW_EMULATION_ROUGH_PRODUCTS it is as inexact as a sound one may be: fp32 sums are rounded
 * after each term, and a product is rounded to its type before it gets the bias. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "nn/cuda/cublas_library.h"

#define REQUIRE(rule) ((rule) ? (void)0 : refuse(__func__, #rule))
#define WORKSPACE_ALIGNMENT_BYTES 256
#define SCRIBBLED_BYTES 4096
#define SPLIT_TERMS 64
#define MOST_PARTS 128
#define TENSOR_CORE_TERMS 16

static void refuse(const char *call, const char *rule)
{
    fprintf(stderr, "cuBLASLt's double: %s requires %s\n", call, rule);
    abort();
}

static void *make(size_t size_bytes)
{
    void *memory = calloc(1, size_bytes);
    REQUIRE(memory);
    return memory;
}

struct cublasLtContext {
    int device;
};

typedef struct layout {
    cudaDataType type;
    int64_t rows, cols, ld;
} layout;

typedef struct operation {
    int32_t transpose_a, transpose_b;
    uint32_t epilogue;
    void *bias, *aux;
    int64_t aux_ld;
} operation;

typedef struct preference {
    uint64_t workspace_bytes;
    uint32_t reduction_mask;
    uint32_t alignment[4]; /* of A, B, C and D */
} preference;

/* It takes all that the preference offers. */
typedef struct algorithm {
    preference needs;
    int64_t shape[3];
} algorithm;

_Static_assert(sizeof(algorithm) <= sizeof(cublasLtMatmulAlgo_t), "it is kept in one");

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    *lightHandle = make(sizeof **lightHandle);
    REQUIRE(cudaGetDevice(&(*lightHandle)->device) == cudaSuccess);
    return CUBLAS_STATUS_SUCCESS;
}

static void check_device(cublasLtHandle_t handle)
{
    int device = -1;
    REQUIRE(handle && cudaGetDevice(&device) == cudaSuccess && device == handle->device);
}

static cublasStatus_t destroy(void *object)
{
    REQUIRE(object);
    free(object);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    return destroy(lightHandle);
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED ? "not supported" : "failed";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld)
{
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16BF || type == CUDA_R_16F);
    REQUIRE(rows > 0 && cols > 0 && ld >= (int64_t)rows);
    layout *made = make(sizeof *made);
    *made = (layout){type, (int64_t)rows, (int64_t)cols, ld};
    *matLayout = (cublasLtMatrixLayout_t)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout)
{
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    REQUIRE(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F);
    operation *made = make(sizeof *made);
    *made = (operation){CUBLAS_OP_N, CUBLAS_OP_N, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
    *matmulDesc = (cublasLtMatmulDesc_t)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc)
{
    return destroy(matmulDesc);
}

static cublasStatus_t set(void *field, size_t field_bytes, const void *value, size_t value_bytes)
{
    REQUIRE(value && value_bytes == field_bytes);
    memcpy(field, value, field_bytes);
    return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) set(&(field), sizeof(field), buf, sizeInBytes)

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes)
{
    operation *self = (operation *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA) return SET(self->transpose_a);
    if (attr == CUBLASLT_MATMUL_DESC_TRANSB) return SET(self->transpose_b);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE) return SET(self->epilogue);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return SET(self->aux);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return SET(self->aux_ld);
    REQUIRE(attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    return SET(self->bias);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref)
{
    preference *made = make(sizeof *made);
    *made = (preference){0, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
    *pref = (cublasLtMatmulPreference_t)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref)
{
    return destroy(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes)
{
    preference *self = (preference *)pref;
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return SET(self->workspace_bytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return SET(self->reduction_mask);
    int which = (int)attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    REQUIRE(which >= 0 && which < 4);
    return SET(self->alignment[which]);
}

/* D = alpha op(A) op(B) + beta C + bias, all column-major. */
typedef struct product {
    operation how;
    layout layouts[4];
    int64_t m, n, k;
    const void *a, *b, *c;
    void *d, *workspace;
    size_t workspace_bytes;
    int64_t summed_k;
    float alpha, beta;
} product;

static bool adds_bias(const operation *how)
{
    return how->epilogue == CUBLASLT_EPILOGUE_BIAS ||
           how->epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
}

static bool applies_gelu(const operation *how)
{
    return how->epilogue == CUBLASLT_EPILOGUE_GELU_AUX ||
           how->epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
}

static void check_epilogue(const product *self)
{
    const operation *how = &self->how;
    bool sums_a = how->epilogue == CUBLASLT_EPILOGUE_BGRADA;
    bool sums_b = how->epilogue == CUBLASLT_EPILOGUE_BGRADB;
    bool has_vector = adds_bias(how) || sums_a || sums_b;
    bool has_aux = applies_gelu(how) || how->epilogue == CUBLASLT_EPILOGUE_DGELU;
    REQUIRE(has_vector || has_aux || how->epilogue == CUBLASLT_EPILOGUE_DEFAULT);
    /* Releases up to 12.8 get these wrong. */
    REQUIRE(!(has_vector || has_aux) || (self->m > 1 && self->n > 1 && self->k > 1));
    REQUIRE(has_vector == (how->bias != NULL) && has_aux == (how->aux != NULL));
    REQUIRE((uintptr_t)how->bias % 16 == 0 && (uintptr_t)how->aux % 16 == 0);
    REQUIRE(!has_aux || (how->aux_ld % 8 == 0 && how->aux_ld >= self->m));
    REQUIRE(!sums_a || how->transpose_a == CUBLAS_OP_N);
    REQUIRE(!sums_b || how->transpose_b == CUBLAS_OP_T);
}

static product product_of(const void *how, const void *a_layout, const void *b_layout,
                          const void *c_layout, const void *d_layout)
{
    REQUIRE(how && a_layout && b_layout && c_layout && d_layout);
    const layout *a = a_layout, *b = b_layout, *c = c_layout, *d = d_layout;
    product self = {.how = *(const operation *)how, .layouts = {*a, *b, *c, *d}};
    int32_t op_a = self.how.transpose_a, op_b = self.how.transpose_b;
    REQUIRE((op_a == CUBLAS_OP_N || op_a == CUBLAS_OP_T) &&
            (op_b == CUBLAS_OP_N || op_b == CUBLAS_OP_T));
    self.m = op_a ? a->cols : a->rows;
    self.k = op_a ? a->rows : a->cols;
    self.n = op_b ? b->rows : b->cols;
    REQUIRE(self.k == (op_b ? b->cols : b->rows));
    REQUIRE(d->rows == self.m && d->cols == self.n && c->rows == self.m && c->cols == self.n);
    REQUIRE(a->type == b->type && c->type == d->type &&
            (d->type == a->type || d->type == CUDA_R_32F));
    check_epilogue(&self);
    return self;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference_, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount)
{
    check_device(lightHandle);
    REQUIRE(preference_ && requestedAlgoCount > 0);
    product self = product_of(operationDesc, Adesc, Bdesc, Cdesc, Ddesc);
    algorithm chosen = {*(const preference *)preference_, {self.m, self.n, self.k}};
    REQUIRE((chosen.needs.reduction_mask & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0);
    /* No epilogue is promised. Here one is missing wherever the output is poorly aligned. */
    *returnAlgoCount =
        self.how.epilogue == CUBLASLT_EPILOGUE_DEFAULT || chosen.needs.alignment[3] >= 16;
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){
        .workspaceSize = chosen.needs.workspace_bytes,
        .state = *returnAlgoCount ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED};
    if (*returnAlgoCount) memcpy(&heuristicResultsArray[0].algo, &chosen, sizeof chosen);
    return CUBLAS_STATUS_SUCCESS;
}

static int32_t part_count_of(const algorithm *chosen)
{
    int64_t count = chosen->needs.workspace_bytes ? (chosen->shape[2] - 1) / SPLIT_TERMS + 1 : 1;
    return (int32_t)(count < MOST_PARTS ? count : MOST_PARTS);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr,
                                                    void *buf, size_t sizeInBytes,
                                                    size_t *sizeWritten)
{
    REQUIRE(attr == CUBLASLT_ALGO_CONFIG_SPLITK_NUM && sizeInBytes == sizeof(int32_t));
    algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    *(int32_t *)buf = part_count_of(&chosen);
    if (sizeWritten) *sizeWritten = sizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

static float get(const void *data, cudaDataType type, int64_t index)
{
    if (type == CUDA_R_32F) return ((const float *)data)[index];
    uint16_t bits = ((const uint16_t *)data)[index];
    return type == CUDA_R_16BF ? sw_bf16_to_f32(bits) : sw_f16_to_f32(bits);
}

static void put(void *data, cudaDataType type, int64_t index, float value)
{
    if (type == CUDA_R_32F)
        ((float *)data)[index] = value;
    else
        ((uint16_t *)data)[index] =
            type == CUDA_R_16BF ? sw_f32_to_bf16(value) : sw_f32_to_f16(value);
}

/* To fp32's 24 bits, towards 0. */
static double truncated(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= ~((UINT64_C(1) << 29) - 1);
    memcpy(&value, &bits, sizeof bits);
    return value;
}

static double rounded(double value, cudaDataType type)
{
    if (type == CUDA_R_32F) return (float)value;
    uint16_t bits;
    put(&bits, type, 0, (float)value);
    return get(&bits, type, 0);
}

static double after_epilogue(const product *self, int64_t i, int64_t j, double value)
{
    const operation *how = &self->how;
    cudaDataType type = self->layouts[3].type;
    if (adds_bias(how)) value += get(how->bias, type, i);
    if (!how->aux) return value;
    int64_t at = i + j * how->aux_ld;
    double x = applies_gelu(how) ? value : get(how->aux, type, at);
    double root = sqrt(2 / M_PI), t = tanh(root * (x + 0.044715 * x * x * x));
    if (!applies_gelu(how))
        return value * (1 + t + x * (1 - t * t) * root * (1 + 3 * 0.044715 * x * x)) / 2;
    put(how->aux, type, at, (float)x);
    return x * (1 + t) / 2;
}

/* Overwrites the vector, which has the type of D, with an operand's sums along k. */
static void sum_operand(const product *self, const void *data, const layout *shape)
{
    for (int64_t i = 0; i < shape->rows; i++) {
        double sum = 0;
        for (int64_t k = 0; k < self->summed_k; k++)
            sum += get(data, shape->type, i + k * shape->ld);
        put(self->how.bias, self->layouts[3].type, i, (float)sum);
    }
}

static void compute(void *context)
{
    product *self = context;
    const layout *a = &self->layouts[0], *b = a + 1, *c = a + 2, *d = a + 3;
    int64_t m = self->m;
    bool is_rough = getenv("SW_EMULATION_ROUGH_PRODUCTS");
    float *left = make(sizeof *left * (size_t)(m * self->k));
    double *sums = make(sizeof *sums * (size_t)m);
    memset(self->workspace, 0xff, self->workspace_bytes);
    for (int64_t k = 0; k < self->k; k++)
        for (int64_t i = 0; i < m; i++)
            left[k * m + i] =
                get(self->a, a->type, self->how.transpose_a ? k + i * a->ld : i + k * a->ld);
    for (int64_t j = 0; j < self->n; j++) {
        memset(sums, 0, sizeof *sums * (size_t)m);
        for (int64_t k = 0; k < self->summed_k; k++) {
            double right =
                get(self->b, b->type, self->how.transpose_b ? j + k * b->ld : k + j * b->ld);
            for (int64_t i = 0; i < m; i++) sums[i] += left[k * m + i] * right;
            if (a->type == CUDA_R_32F && is_rough)
                for (int64_t i = 0; i < m; i++) sums[i] = (float)sums[i];
            if (a->type != CUDA_R_32F && (k + 1) % TENSOR_CORE_TERMS == 0)
                for (int64_t i = 0; i < m; i++) sums[i] = truncated(sums[i]);
        }
        for (int64_t i = 0; i < m; i++) {
            double value = self->alpha * sums[i];
            if (self->beta != 0) value += self->beta * get(self->c, c->type, i + j * c->ld);
            if (is_rough && adds_bias(&self->how)) value = rounded(value, d->type);
            put(self->d, d->type, i + j * d->ld, (float)after_epilogue(self, i, j, value));
        }
    }
    if (self->how.epilogue == CUBLASLT_EPILOGUE_BGRADA) sum_operand(self, self->a, a);
    if (self->how.epilogue == CUBLASLT_EPILOGUE_BGRADB) sum_operand(self, self->b, b);
    free(left);
    free(sums);
    free(self);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream)
{
    check_device(lightHandle);
    REQUIRE(alpha && beta && algo && workspace);
    product *self = make(sizeof *self);
    *self = product_of(computeDesc, Adesc, Bdesc, Cdesc, Ddesc);
    algorithm chosen;
    memcpy(&chosen, algo, sizeof chosen);
    REQUIRE(chosen.shape[0] == self->m && chosen.shape[1] == self->n && chosen.shape[2] == self->k);
    REQUIRE(workspaceSizeInBytes >= chosen.needs.workspace_bytes);
    REQUIRE((uintptr_t)workspace % WORKSPACE_ALIGNMENT_BYTES == 0);
    REQUIRE(C != D || Cdesc == Ddesc);
    const void *operands[] = {A, B, C, D};
    for (int i = 0; i < 4; i++) {
        uint32_t alignment = chosen.needs.alignment[i],
                 size = self->layouts[i].type == CUDA_R_32F ? 4 : 2;
        REQUIRE(operands[i] && alignment >= size && (uintptr_t)operands[i] % alignment == 0);
    }
    self->a = A, self->b = B, self->c = C, self->d = D;
    self->alpha = *(const float *)alpha, self->beta = *(const float *)beta;
    int32_t part_count = part_count_of(&chosen);
    self->summed_k = part_count > 1 ? self->k - self->k % SPLIT_TERMS : self->k;
    if (self->k / part_count % SPLIT_TERMS == 0) self->summed_k = self->k - self->k % part_count;
    self->workspace = workspace;
    self->workspace_bytes =
        workspaceSizeInBytes < SCRIBBLED_BYTES ? workspaceSizeInBytes : SCRIBBLED_BYTES;
    if (cudaLaunchHostFunc(stream, compute, self) == cudaSuccess) return CUBLAS_STATUS_SUCCESS;
    free(self);
    return CUBLAS_STATUS_EXECUTION_FAILED;
}

sw_status sw_cublas_load(sw_cublas_library *library)
{
#define OURS(name) library->name = (name);
    SW_CUBLAS_FUNCTIONS(OURS)
    return SW_OK;
}
