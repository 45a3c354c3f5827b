/* The loops around the bf16 dot product and AMX, for processors that lack the instructions. */
#define SW_EMULATE_BF16_PRODUCTS
#define SW_EMULATED_TILES "nn/emulated_tiles.h"
#include "nn/cpu/loops/table.h"
#include "nn/cpu/loops/tiles.h"

const sw_loops emulated_bf16_loops = SW_LOOPS_INIT;
const sw_loops emulated_tile_loops = SW_LOOPS_WITH(multiply_with_tiles, true);
