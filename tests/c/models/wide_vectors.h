/* What nn/cpu/loops/vector.h takes from AVX-512, a lane at a time. Only that file includes it. */
#ifndef SW_TESTS_MODELS_WIDE_VECTORS_H
#define SW_TESTS_MODELS_WIDE_VECTORS_H

#include <immintrin.h>

/* Not inlined, which keeps the loops quick to compile. */
#define EMULATED static __attribute__((noinline, unused))

EMULATED vec fmadd(vec a, vec b, vec c)
{
    union {
        vec whole;
        __m256 halves[2];
    } x = {a}, y = {b}, sum = {c};
    for (int i = 0; i < 2; i++)
        sum.halves[i] = _mm256_fmadd_ps(x.halves[i], y.halves[i], sum.halves[i]);
    return sum.whole;
}

EMULATED vec larger(vec a, vec b)
{
    for (int i = 0; i < LANES; i++) a[i] = a[i] > b[i] ? a[i] : b[i];
    return a;
}

EMULATED float largest_of(vec x)
{
    for (int i = 1; i < LANES; i++) x[0] = x[0] > x[i] ? x[0] : x[i];
    return x[0];
}

EMULATED uvec widen(half_vec x)
{
    return __builtin_convertvector(x, uvec);
}

EMULATED half_vec narrow(uvec x)
{
    return __builtin_convertvector(x, half_vec);
}

EMULATED vec from_f16(half_vec x)
{
    vec wide = {0};
    for (int i = 0; i < LANES; i++) wide[i] = sw_f16_to_f32(x[i]);
    return wide;
}

EMULATED half_vec to_f16(vec x)
{
    half_vec bits = {0};
    for (int i = 0; i < LANES; i++) bits[i] = sw_f32_to_f16(x[i]);
    return bits;
}

EMULATED wide_vec multiply_low(wide_vec a, uint32_t b)
{
    return (a & UINT32_MAX) * b;
}

EMULATED void interleave(vec a, vec b, vec *low, vec *high)
{
    for (int i = 0; i < LANES; i++) {
        (*low)[i] = (i % 2 ? b : a)[i / 2];
        (*high)[i] = (i % 2 ? b : a)[(LANES + i) / 2];
    }
}

EMULATED void put_halves(float *low, float *high, vec x)
{
    for (int i = 0; i < LANES / 2; i++) low[i] = x[i], high[i] = x[LANES / 2 + i];
}

#endif
