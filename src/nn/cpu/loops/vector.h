/* Vectors as wide as the instruction set that this file is compiled for. All that differs between
 * instruction sets is here. */
#ifndef SW_NN_CPU_LOOPS_VECTOR_H
#define SW_NN_CPU_LOOPS_VECTOR_H

#include "base/half.h"
#include "nn/matrix.h"

#define INLINE static inline __attribute__((always_inline))

/* A loop whose count is a constant once it is inlined. Given a number, Clang would unroll by it
 * before inlining, and then keep the loop's vectors in memory. */
#ifdef __clang__
#define UNROLLED_FOR _Pragma("clang loop unroll(full)") for
#else
#define UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif

/* The tests define SW_EMULATED_VECTORS as a header that spells AVX-512's instructions in plain C.
 */
#if defined(__AVX512F__) || defined(SW_EMULATED_VECTORS)
#define VECTOR_BYTES 64
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

/* Whether fmadd() rounds once. */
#if VECTOR_BYTES > 16 || defined(__aarch64__)
#define HAS_FUSED_PRODUCTS true
#else
#define HAS_FUSED_PRODUCTS false
#endif

#define FETCH_AHEAD_ROWS 2

enum {
    LANES = VECTOR_BYTES / 4
};

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t uvec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t wide_vec __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t half_vec __attribute__((vector_size(VECTOR_BYTES / 2)));

/* clang-format off */
#ifdef SW_EMULATED_VECTORS
#include SW_EMULATED_VECTORS
#elif VECTOR_BYTES == 64
#include <immintrin.h>
INLINE vec fmadd(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE float largest_of(vec x) { return _mm512_reduce_max_ps(x); }
INLINE uvec widen(half_vec x) { return (uvec)_mm512_cvtepu16_epi32((__m256i)x); }
INLINE half_vec narrow(uvec x) { return (half_vec)_mm512_cvtepi32_epi16((__m512i)x); }
INLINE vec from_f16(half_vec x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE half_vec to_f16(vec x) { return (half_vec)_mm512_maskz_cvtps_ph(0xffff, x, 0); }
INLINE wide_vec multiply_low(wide_vec a, uint32_t b)
{
    return (wide_vec)_mm512_mul_epu32((__m512i)a, _mm512_set1_epi64(b));
}
INLINE void interleave(vec a, vec b, vec *low, vec *high)
{
    ivec order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *low = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *high = _mm512_permutex2var_ps(a, (__m512i)(order + 8), b);
}
INLINE void put_halves(float *low, float *high, vec x)
{
    _mm256_storeu_ps(low, _mm512_castps512_ps256(x));
    _mm256_storeu_ps(high, _mm512_extractf32x8_ps(x, 1));
}
#elif VECTOR_BYTES == 32
#include <immintrin.h>
INLINE vec fmadd(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec larger(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE float largest_of(vec x)
{
    __m128 y = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    y = _mm_max_ps(y, _mm_movehl_ps(y, y));
    return y[0] > y[1] ? y[0] : y[1];
}
INLINE uvec widen(half_vec x) { return (uvec)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE half_vec narrow(uvec x)
{
    return (half_vec)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                      _mm256_extracti128_si256((__m256i)x, 1));
}
INLINE vec from_f16(half_vec x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE half_vec to_f16(vec x) { return (half_vec)_mm256_cvtps_ph(x, 0); }
INLINE wide_vec multiply_low(wide_vec a, uint32_t b)
{
    return (wide_vec)_mm256_mul_epu32((__m256i)a, _mm256_set1_epi64x(b));
}
INLINE void interleave(vec a, vec b, vec *low, vec *high)
{
    vec evens = _mm256_unpacklo_ps(a, b), odds = _mm256_unpackhi_ps(a, b);
    *low = _mm256_permute2f128_ps(evens, odds, 0x20);
    *high = _mm256_permute2f128_ps(evens, odds, 0x31);
}
INLINE void put_halves(float *low, float *high, vec x) { _mm256_storeu2_m128(high, low, x); }
#else
#ifdef __aarch64__
#include <arm_neon.h>
INLINE vec fmadd(vec a, vec b, vec c)
{
    return (vec)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
INLINE vec from_f16(half_vec x) { return (vec)vcvt_f32_f16((float16x4_t)x); }
INLINE half_vec to_f16(vec x) { return (half_vec)vcvt_f16_f32((float32x4_t)x); }
INLINE wide_vec multiply_low(wide_vec a, uint32_t b)
{
    return (wide_vec)vmull_n_u32(vmovn_u64((uint64x2_t)a), b);
}
#else
INLINE vec fmadd(vec a, vec b, vec c) { return a * b + c; }
static inline vec from_f16(half_vec x)
{
    return (vec){sw_f16_to_f32(x[0]), sw_f16_to_f32(x[1]), sw_f16_to_f32(x[2]), sw_f16_to_f32(x[3])};
}
static inline half_vec to_f16(vec x)
{
    return (half_vec){sw_f32_to_f16(x[0]), sw_f32_to_f16(x[1]),
                      sw_f32_to_f16(x[2]), sw_f32_to_f16(x[3])};
}
INLINE wide_vec multiply_low(wide_vec a, uint32_t b) { return (a & UINT32_MAX) * b; }
#endif
INLINE vec larger(vec a, vec b) { return (vec)(((a > b) & (ivec)a) | (~(a > b) & (ivec)b)); }
INLINE float largest_of(vec x)
{
    x = larger(x, (vec){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}
INLINE uvec widen(half_vec x) { return __builtin_convertvector(x, uvec); }
INLINE half_vec narrow(uvec x) { return __builtin_convertvector(x, half_vec); }
INLINE void interleave(vec a, vec b, vec *low, vec *high)
{
    *low = (vec){a[0], b[0], a[1], b[1]};
    *high = (vec){a[2], b[2], a[3], b[3]};
}
INLINE void put_halves(float *low, float *high, vec x)
{
    low[0] = x[0], low[1] = x[1], high[0] = x[2], high[1] = x[3];
}
#endif
/* clang-format on */

/* sum + the dot product of the two bf16 values in each lane of `a` and `b`. The tests define
 * SW_EMULATE_BF16_PRODUCTS to run the code around the instruction on any processor. */
#if defined(__AVX512BF16__) || defined(SW_EMULATE_BF16_PRODUCTS)
#define HAS_BF16_PRODUCTS true
#else
#define HAS_BF16_PRODUCTS false
#endif
INLINE vec add_pair_products(vec a, vec b, vec sum)
{
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    sum = fmadd((vec)((uvec)a & 0xffff0000U), (vec)((uvec)b & 0xffff0000U), sum);
    return fmadd((vec)((uvec)a << 16), (vec)((uvec)b << 16), sum);
#endif
}

INLINE vec get(const float *words)
{
    vec x;
    memcpy(&x, words, sizeof x);
    return x;
}

INLINE void put(float *words, vec x)
{
    memcpy(words, &x, sizeof x);
}

/* As integers, because a word may be a pair of bf16 values that arithmetic would change. */
INLINE vec broadcast(const float *word)
{
    uint32_t bits;
    memcpy(&bits, word, sizeof bits);
    return (vec)((uvec){0} + bits);
}

/* Each round of interleaving the two halves moves one bit from the row number to the lane's. */
INLINE void transpose(vec square[LANES])
{
#if VECTOR_BYTES == 32 /* where crossing the halves is slow, and so is done in one round alone */
    vec part[LANES];
    UNROLLED_FOR (int i = 0; i < LANES; i += 4) {
        vec low = _mm256_unpacklo_ps(square[i], square[i + 2]);
        vec high = _mm256_unpackhi_ps(square[i], square[i + 2]);
        vec odd_low = _mm256_unpacklo_ps(square[i + 1], square[i + 3]);
        vec odd_high = _mm256_unpackhi_ps(square[i + 1], square[i + 3]);
        part[i] = _mm256_unpacklo_ps(low, odd_low);
        part[i + 1] = _mm256_unpackhi_ps(low, odd_low);
        part[i + 2] = _mm256_unpacklo_ps(high, odd_high);
        part[i + 3] = _mm256_unpackhi_ps(high, odd_high);
    }
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        square[i] = _mm256_permute2f128_ps(part[i], part[i + 4], 0x20);
        square[i + 4] = _mm256_permute2f128_ps(part[i], part[i + 4], 0x31);
    }
#else
    UNROLLED_FOR (int round = 1; round < LANES; round *= 2) {
        vec next[LANES];
        UNROLLED_FOR (int i = 0; i < LANES / 2; i++)
            interleave(square[i], square[i + LANES / 2], &next[2 * i], &next[2 * i + 1]);
        UNROLLED_FOR (int i = 0; i < LANES; i++) square[i] = next[i];
    }
#endif
}

INLINE vec splat(float value)
{
    return value - (vec){0};
}

INLINE vec choose(ivec condition, vec when_true, vec when_false)
{
    return (vec)((condition & (ivec)when_true) | (~condition & (ivec)when_false));
}

/* Replaces the lanes from `count` on, which lie past the end of a row. */
INLINE vec pad(vec x, int64_t count, float filler)
{
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    if (count >= LANES) return x;
    ivec lane;
    memcpy(&lane, numbers, sizeof lane);
    return choose(lane < (int32_t)count, x, splat(filler));
}

/* Calls function(type, ...) with the type as a constant, so that its loops are compiled for each.
 */
#define WITH_TYPE(dtype, function, ...)                                                            \
    do {                                                                                           \
        if ((dtype) == SW_F32)                                                                     \
            function(SW_F32, __VA_ARGS__);                                                         \
        else if ((dtype) == SW_BF16)                                                               \
            function(SW_BF16, __VA_ARGS__);                                                        \
        else                                                                                       \
            function(SW_F16, __VA_ARGS__);                                                         \
    } while (0)

/* One row of a matrix. */
typedef struct row_view {
    char *data;
    sw_dtype dtype;
    int64_t count;
    int64_t ahead_bytes; /* to the same place in a row that a loop gets to soon */
} row_view;

INLINE row_view row_of(const sw_matrix *matrix, int64_t row)
{
    return (row_view){sw_matrix_rows(*matrix, row, 1).data, matrix->dtype, matrix->cols, 0};
}

/* The same where the compiler knows the type. */
INLINE row_view typed_row(const sw_matrix *matrix, sw_dtype dtype, int64_t row)
{
    int64_t stride_bytes = matrix->stride * sw_element_bytes(dtype);
    return (row_view){(char *)matrix->data + row * stride_bytes, dtype, matrix->cols,
                      FETCH_AHEAD_ROWS * stride_bytes};
}

INLINE row_view optional_row(const sw_matrix *matrix, sw_dtype dtype, int64_t row)
{
    return matrix->data ? typed_row(matrix, dtype, row) : (row_view){.dtype = dtype};
}

/* Tells the compiler that two rows are equally long, so that it sees where neither has a tail. */
INLINE row_view as_long_as(row_view model, row_view row)
{
    row.count = model.count;
    return row;
}

INLINE row_view floats(float *values, int64_t count)
{
    return (row_view){(char *)values, SW_F32, count, 0};
}

INLINE vec load_whole(const char *data, sw_dtype dtype)
{
    if (dtype == SW_F32) {
        vec x;
        memcpy(&x, data, sizeof x);
        return x;
    }
    half_vec bits;
    memcpy(&bits, data, sizeof bits);
    return dtype == SW_BF16 ? (vec)(widen(bits) << 16) : from_f16(bits);
}

/* The instruction differs in one way: it takes the subnormals, below 1.2e-38, to be 0. */
INLINE half_vec to_bf16(vec x)
{
#ifdef __AVX512BF16__
    return (half_vec)_mm512_cvtneps_pbh(x);
#else
    uvec bits = (uvec)x;
    uvec rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
    ivec is_nan = (ivec)(bits & 0x7fffffffU) > 0x7f800000;
    return narrow((uvec)choose(is_nan, (vec)(bits | 0x400000U), (vec)rounded) >> 16);
#endif
}

INLINE void store_whole(char *data, sw_dtype dtype, vec x)
{
    if (dtype == SW_F32) {
        memcpy(data, &x, sizeof x);
        return;
    }
    half_vec bits = dtype == SW_BF16 ? to_bf16(x) : to_f16(x);
    memcpy(data, &bits, sizeof bits);
}

static __attribute__((noinline, cold)) vec load_part(const char *data, sw_dtype dtype,
                                                     int64_t count)
{
    char whole[VECTOR_BYTES] = {0};
    memcpy(whole, data, (size_t)(count * sw_element_bytes(dtype)));
    return load_whole(whole, dtype);
}

static __attribute__((noinline, cold)) void store_part(char *data, sw_dtype dtype, int64_t count,
                                                       vec x)
{
    char whole[VECTOR_BYTES];
    store_whole(whole, dtype, x);
    memcpy(data, whole, (size_t)(count * sw_element_bytes(dtype)));
}

/* Lanes past the end of the row read as 0. A tail thus takes the same arithmetic as the rest. */
INLINE vec load(row_view row, int64_t col)
{
    const char *data = row.data + col * sw_element_bytes(row.dtype);
    if (col + LANES > row.count) return load_part(data, row.dtype, row.count - col);
    return load_whole(data, row.dtype);
}

INLINE void store(row_view row, int64_t col, vec x)
{
    char *data = row.data + col * sw_element_bytes(row.dtype);
    if (col + LANES > row.count)
        store_part(data, row.dtype, row.count - col, x);
    else
        store_whole(data, row.dtype, x);
}

/* The same for rows that are in a far cache, if in any. The hardware stops at the end of a page,
 * and foresees little where a loop goes through several matrices. */
INLINE void fetch_ahead(row_view row, int64_t col)
{
    uintptr_t address =
        (uintptr_t)row.data + (uintptr_t)(col * sw_element_bytes(row.dtype) + row.ahead_bytes);
    __builtin_prefetch((const void *)address, 0, 2);
}

INLINE vec stream(row_view row, int64_t col)
{
    fetch_ahead(row, col);
    return load(row, col);
}

INLINE void emit(row_view row, int64_t col, vec x)
{
    fetch_ahead(row, col);
    store(row, col, x);
}

#endif
