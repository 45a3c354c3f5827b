#include "nn/cpu/loops.h"

#ifdef __x86_64__
#include "nn/cpu/loops/table.h"

const sw_loops sw_loops_avx512_bf16 = SW_LOOPS_INIT;

#ifdef SW_HAVE_AMX
#include "nn/cpu/loops/tiles.h"

const sw_loops sw_loops_amx = SW_LOOPS_WITH(multiply_with_tiles, true);
#else
const sw_loops sw_loops_amx = SW_LOOPS_INIT;
#endif
#endif
