/* The loops around the bf16 dot product, for processors that lack the instruction. */
#define SW_EMULATE_BF16_PRODUCTS
#include "nn/cpu/loops/table.h"

const sw_loops emulated_bf16_loops = SW_LOOPS_INIT;
