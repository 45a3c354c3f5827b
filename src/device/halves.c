#include "device/halves.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/half.h"
#include "base/numbers.h"

#define CHUNK_ELEMS 16384

static float widened(uint16_t half, sw_dtype dtype)
{
    return dtype == SW_BF16 ? sw_bf16_to_f32(half) : sw_f16_to_f32(half);
}

sw_status sw_download_widened(const sw_device *device, void *host, const void *from, sw_dtype dtype,
                              int64_t count)
{
    if (host != from && count > 0)
        SW_TRY(device->download(device, host, from, (size_t)count * sizeof(uint16_t)));
    for (size_t i = (size_t)count; i-- > 0;) {
        uint16_t half;
        memcpy(&half, (char *)host + i * sizeof half, sizeof half);
        float value = widened(half, dtype);
        memcpy((char *)host + i * sizeof value, &value, sizeof value);
    }
    return SW_OK;
}

bool sw_upload_rounded(const sw_device *device, void *to, sw_dtype dtype, const void *host,
                       int64_t count)
{
    bool is_exact = true;
    uint16_t halves[CHUNK_ELEMS];
    for (int64_t done = 0; done < count; done += CHUNK_ELEMS) {
        size_t length = (size_t)sw_min(count - done, CHUNK_ELEMS);
        for (size_t i = 0; i < length; i++) {
            float value;
            memcpy(&value, (const char *)host + ((size_t)done + i) * sizeof value, sizeof value);
            halves[i] = dtype == SW_BF16 ? sw_f32_to_bf16(value) : sw_f32_to_f16(value);
            is_exact &= widened(halves[i], dtype) == value || isnan(value);
        }
        if (to) device->upload(device, (uint16_t *)to + done, halves, length * sizeof *halves);
    }
    return is_exact;
}
