/* Sums of products of bytes, four to a lane. All that differs between instruction sets is here.
 *
 * x86 multiplies unsigned bytes by signed ones, so there 128 is added to each byte of `a`, and a
 * sum starts from minus what that adds. Without an instruction for dot products, a lane holds two
 * 16-bit sums. They may wrap on the way, but end in range: see Note [8-bit products]. */
#ifndef SW_NN_CPU_INT8_DOTS_H
#define SW_NN_CPU_INT8_DOTS_H

#include "nn/cpu/loops/vector.h"

typedef int16_t short_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t ushort_vec __attribute__((vector_size(VECTOR_BYTES)));

#define SIGN_BITS 0x80808080U

/* clang-format off */
#if defined(SW_EMULATE_VNNI) /* by the tests, to run the code around it on any processor */
#define A_OFFSET SIGN_BITS
#define HAS_DOTS
INLINE uvec add_dots(uvec sum, uvec a, uvec b)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 255) * (uvec)((ivec)(b << (24 - shift)) >> 24);
    return sum;
}
#elif defined(__AVX512VNNI__)
#define A_OFFSET SIGN_BITS
#define HAS_DOTS
INLINE uvec add_dots(uvec sum, uvec a, uvec b)
{
    return (uvec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
#elif defined(__AVXVNNI__) && !defined(__AVX512F__)
#define A_OFFSET SIGN_BITS
#define HAS_DOTS
INLINE uvec add_dots(uvec sum, uvec a, uvec b)
{
    return (uvec)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}
#elif defined(__ARM_FEATURE_DOTPROD)
#define A_OFFSET 0U
#define HAS_DOTS
INLINE uvec add_dots(uvec sum, uvec a, uvec b)
{
    return (uvec)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
}
#elif defined(__AVX512BW__)
#define A_OFFSET SIGN_BITS
INLINE ushort_vec pair_dots(uvec a, uvec b)
{
    return (ushort_vec)_mm512_maddubs_epi16((__m512i)a, (__m512i)b);
}
INLINE ivec total_of(uvec sum) { return (ivec)_mm512_madd_epi16((__m512i)sum, _mm512_set1_epi16(1)); }
#elif defined(__AVX2__) && VECTOR_BYTES == 32
#define A_OFFSET SIGN_BITS
INLINE ushort_vec pair_dots(uvec a, uvec b)
{
    return (ushort_vec)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}
INLINE ivec total_of(uvec sum) { return (ivec)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)); }
#else
#define A_OFFSET 0U
INLINE ushort_vec high_bytes(ushort_vec x) { return (ushort_vec)((short_vec)x >> 8); }
INLINE ushort_vec pair_dots(uvec a, uvec b)
{
    return high_bytes((ushort_vec)a << 8) * high_bytes((ushort_vec)b << 8) +
           high_bytes((ushort_vec)a) * high_bytes((ushort_vec)b);
}
INLINE ivec total_of(uvec sum) { return ((ivec)(sum << 16) >> 16) + ((ivec)sum >> 16); }
#endif

#ifdef HAS_DOTS
INLINE uvec negated(uvec sum) { return -sum; }
INLINE ivec total_of(uvec sum) { return (ivec)sum; }
#else
INLINE uvec add_dots(uvec sum, uvec a, uvec b) { return (uvec)((ushort_vec)sum + pair_dots(a, b)); }
INLINE uvec negated(uvec sum) { return (uvec)-(ushort_vec)sum; }
#endif
/* clang-format on */

INLINE uvec broadcast_bytes(const float *word)
{
#if VECTOR_BYTES == 32
    return (uvec)_mm256_broadcast_ss(word); /* faster on Zen 3 than the integers' broadcast */
#else
    return (uvec)broadcast(word);
#endif
}

/* Integer sums may be reordered, and compilers do so until the registers run out. */
#if defined(__aarch64__)
#define KEEP_IN_REGISTER(x) __asm__ volatile("" : "+w"(x))
#elif defined(__x86_64__) && !defined(SW_EMULATE_VNNI)
#define KEEP_IN_REGISTER(x) __asm__ volatile("" : "+v"(x))
#else
#define KEEP_IN_REGISTER(x) (void)(x)
#endif

#endif
