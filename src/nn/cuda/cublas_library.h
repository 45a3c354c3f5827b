/* cuBLASLt's functions, found when they are needed: the library is too large to load at every
 * start, and a machine without a GPU need not have it. */
#ifndef SW_NN_CUDA_CUBLAS_LIBRARY_H
#define SW_NN_CUDA_CUBLAS_LIBRARY_H

#include <cublasLt.h>

#include "base/error.h"

#define SW_CUBLAS_FUNCTIONS(EACH)                                                                  \
    EACH(cublasLtCreate)                                                                           \
    EACH(cublasLtDestroy)                                                                          \
    EACH(cublasLtGetStatusString)                                                                  \
    EACH(cublasLtMatrixLayoutCreate)                                                               \
    EACH(cublasLtMatrixLayoutDestroy)                                                              \
    EACH(cublasLtMatmulDescCreate)                                                                 \
    EACH(cublasLtMatmulDescDestroy)                                                                \
    EACH(cublasLtMatmulDescSetAttribute)                                                           \
    EACH(cublasLtMatmulPreferenceCreate)                                                           \
    EACH(cublasLtMatmulPreferenceDestroy)                                                          \
    EACH(cublasLtMatmulPreferenceSetAttribute)                                                     \
    EACH(cublasLtMatmulAlgoGetHeuristic)                                                           \
    EACH(cublasLtMatmulAlgoConfigGetAttribute)                                                     \
    EACH(cublasLtMatmul)

#define SW_CUBLAS_MEMBER(name) __typeof__(name) *(name);

typedef struct sw_cublas_library {
    SW_CUBLAS_FUNCTIONS(SW_CUBLAS_MEMBER)
} sw_cublas_library;

/* The library stays loaded. */
sw_status sw_cublas_load(sw_cublas_library *library);

#endif
