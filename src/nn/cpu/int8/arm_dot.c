#include "nn/cpu/int8/loops.h"

#ifdef __aarch64__
#if !defined(__ARM_FEATURE_DOTPROD) && !defined(__clang__)
#pragma GCC target("arch=armv8.2-a+dotprod")
#endif
#include "nn/cpu/int8/product.h"

SW_DEFINE_INT8_PRODUCT(sw_int8_arm_dot)
#endif
