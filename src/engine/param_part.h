/* Reads a part of a tensor, wherever it is. */
#ifndef SW_ENGINE_PARAM_PART_H
#define SW_ENGINE_PARAM_PART_H

#include <shardwright/model.h>

/* sw_param_read() for elements [first, first + count). Not collective. */
sw_status sw_param_read_part(sw_model *model, int param, int64_t first, int64_t count,
                             float *weights);

#endif
