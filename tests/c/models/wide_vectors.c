/* The loops with AVX-512's vectors, patches and blocks, for processors that have only AVX2. */
#include "nn/cpu/loops.h"

#ifdef __x86_64__
#define SW_EMULATED_VECTORS "models/wide_vectors.h"
#include "nn/cpu/loops/table.h"

const sw_loops wide_vector_loops = SW_LOOPS_INIT;
#endif
