#include <shardwright/types.h>

const char *sw_version(void)
{
    return SW_VERSION_STRING;
}

size_t sw_dtype_size(sw_dtype dtype)
{
    return dtype == SW_F32 ? 4 : 2;
}

const char *sw_dtype_name(sw_dtype dtype)
{
    return dtype == SW_F32 ? "fp32" : dtype == SW_BF16 ? "bf16" : "fp16";
}
