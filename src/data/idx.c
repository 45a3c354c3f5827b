#include "data/idx.h"

#define MAGIC_BYTES 4
#define TYPE_UNSIGNED_BYTE 0x08

static uint32_t big_endian_u32(const uint8_t *bytes)
{
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

sw_status sw_idx_parse(const void *bytes, size_t size, sw_idx *out)
{
    const uint8_t *file = bytes;
    if (size == 0) return SW_FAIL(SW_ERR_INPUT, "the file is empty");
    if (size < MAGIC_BYTES || file[0] != 0 || file[1] != 0)
        return SW_FAIL(SW_ERR_INPUT, "not an IDX file");
    if (file[2] != TYPE_UNSIGNED_BYTE)
        return SW_FAIL(SW_ERR_INPUT, "the IDX type is 0x%02X, and must be 0x08 (bytes)", file[2]);
    int dim_count = file[3];
    if (dim_count < 1 || dim_count > SW_IDX_MAX_DIMS)
        return SW_FAIL(SW_ERR_INPUT, "the IDX array has %d dimensions, and must have 1 to %d",
                       dim_count, SW_IDX_MAX_DIMS);
    size_t header_size = MAGIC_BYTES + 4 * (size_t)dim_count;
    if (size < header_size) return SW_FAIL(SW_ERR_INPUT, "the file is cut off inside its header");

    uint64_t data_size = 1;
    for (size_t at = MAGIC_BYTES; at < header_size; at += 4) {
        data_size *= big_endian_u32(file + at);
        if (data_size == 0 || data_size > SW_IDX_MAX_BYTES)
            return SW_FAIL(SW_ERR_INPUT, "the IDX array must have 1 to %zu bytes",
                           SW_IDX_MAX_BYTES);
    }
    if (size - header_size != data_size)
        return SW_FAIL(SW_ERR_INPUT,
                       "the file is %s: it has %zu bytes of data, and its header says %zu",
                       size - header_size < data_size ? "cut off" : "too long", size - header_size,
                       (size_t)data_size);
    int64_t item_count = big_endian_u32(file + MAGIC_BYTES);
    *out = (sw_idx){dim_count, item_count, (int64_t)data_size / item_count, file + header_size};
    return SW_OK;
}
