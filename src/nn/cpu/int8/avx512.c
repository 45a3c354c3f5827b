#include "nn/cpu/int8/loops.h"

#ifdef __x86_64__
#include "nn/cpu/int8/product.h"

SW_DEFINE_INT8_PRODUCT(sw_int8_avx512)
#endif
