/* Conversions between fp32 and the 16-bit types, rounding to nearest even. They have no branches
 * that a compiler can't turn into vector selects. */
#ifndef SW_BASE_HALF_H
#define SW_BASE_HALF_H

#include <stdint.h>
#include <string.h>

#include "base/inline.h"

SW_INLINE uint32_t sw_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

SW_INLINE float sw_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SW_INLINE float sw_bf16_to_f32(uint16_t value)
{
    return sw_f32_from_bits((uint32_t)value << 16);
}

SW_INLINE uint16_t sw_f32_to_bf16(float value)
{
    uint32_t bits = sw_f32_bits(value);
    uint32_t rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
    uint32_t quiet_nan = bits | 0x400000U;
    return (uint16_t)(((bits & 0x7fffffffU) > 0x7f800000U ? quiet_nan : rounded) >> 16);
}

SW_INLINE float sw_f16_to_f32(uint16_t value)
{
    uint32_t magnitude = value & 0x7fffU;
    uint32_t normal = (magnitude << 13) + (112U << 23);
    uint32_t special = (magnitude << 13) | 0x7f800000U;
    uint32_t subnormal = sw_f32_bits((float)(int32_t)magnitude * 0x1p-24F);
    uint32_t bits = magnitude >= 0x7c00U ? special : magnitude >= 0x400U ? normal : subnormal;
    return sw_f32_from_bits(bits | (uint32_t)(value & 0x8000U) << 16);
}

SW_INLINE uint16_t sw_f32_to_f16(float value)
{
    uint32_t bits = sw_f32_bits(value);
    uint32_t magnitude = bits & 0x7fffffffU;
    uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    /* Beside 0.5 the spacing of fp32 is that of fp16's subnormals, so the addition rounds. */
    uint32_t subnormal = sw_f32_bits(sw_f32_from_bits(magnitude) + 0.5F) - sw_f32_bits(0.5F);
    uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    uint32_t finite = magnitude >= (113U << 23) ? normal : subnormal;
    return (uint16_t)((magnitude >= (143U << 23) ? special : finite) | ((bits >> 16) & 0x8000U));
}

#endif
