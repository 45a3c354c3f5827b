#include "models/family.h"

sw_block_call sw_block_call_at(const void *network, int64_t index, int64_t block_count,
                               const sw_inputs *inputs, sw_attention attention)
{
    int64_t capacity = inputs->cache.rows.rows / block_count;
    attention.samples = inputs->samples;
    attention.cache = (sw_kv_cache){sw_matrix_rows(inputs->cache.rows, index * capacity, capacity),
                                    inputs->cache.count};
    return (sw_block_call){network, index, index == block_count - 1, inputs->wanted, attention};
}

sw_tensor sw_block_attend(sw_tape *tape, const sw_block_call *call, sw_tensor qkv,
                          sw_tensor *residual)
{
    sw_tensor y = sw_op_attention(tape, qkv, &call->attention);
    if (!call->is_last) return y;
    *residual = sw_op_select_rows(tape, *residual, call->wanted);
    return sw_op_select_rows(tape, y, call->wanted);
}
