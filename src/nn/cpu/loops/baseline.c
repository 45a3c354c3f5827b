#include "nn/cpu/loops/table.h"

const sw_loops sw_loops_baseline = SW_LOOPS_INIT;
