#include "nn/cpu/int8/product.h"

SW_DEFINE_INT8_PRODUCT(sw_int8_baseline)
