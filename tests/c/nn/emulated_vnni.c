/* The 8-bit product around VNNI's instruction, for processors that lack it. */
#define SW_EMULATE_VNNI
#include "nn/cpu/int8/product.h"

sw_int8_product emulated_vnni_product;
SW_DEFINE_INT8_PRODUCT(emulated_vnni_product)
