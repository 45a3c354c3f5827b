/* Chunks: eight neighbours in a row of a matrix of any type, as floats. A whole, aligned chunk
 * moves in 16-byte accesses. Kernels that use them wait for memory, so they look at the type as
 * they run, and are compiled once. */
#ifndef SW_NN_CUDA_CHUNK_CUH
#define SW_NN_CUDA_CHUNK_CUH

#include "nn/cuda/instructions.cuh"
#include "nn/cuda/threads.cuh"

constexpr int CHUNK = 8;

struct chunk {
    float at[CHUNK];
};

#define FOR_CHUNK(index) UNROLLED (index, CHUNK)

__device__ inline char *address_of(const sw_matrix &matrix, int64_t row, int64_t col)
{
    return (char *)matrix.data + (row * matrix.stride + col) * sw_element_bytes(matrix.dtype);
}

__device__ inline float widen(sw_dtype dtype, uint16_t bits)
{
    return dtype == SW_BF16 ? __uint_as_float((uint32_t)bits << 16) : widen_f16(bits);
}

__device__ inline uint32_t narrow(sw_dtype dtype, float low, float high)
{
    return dtype == SW_BF16 ? pack_pair<SW_BF16>(low, high) : pack_pair<SW_F16>(low, high);
}

__device__ inline float &float_at(const sw_matrix &matrix, int64_t row, int64_t col)
{
    return ((float *)matrix.data)[row * matrix.stride + col];
}

__device__ inline float load_one(const sw_matrix &matrix, int64_t row, int64_t col)
{
    if (matrix.dtype == SW_F32) return float_at(matrix, row, col);
    return widen(matrix.dtype, *(const uint16_t *)address_of(matrix, row, col));
}

__device__ inline void store_one(const sw_matrix &matrix, int64_t row, int64_t col, float value)
{
    if (matrix.dtype == SW_F32)
        float_at(matrix, row, col) = value;
    else
        *(uint16_t *)address_of(matrix, row, col) = (uint16_t)narrow(matrix.dtype, value, 0);
}

__device__ inline chunk filled(float value)
{
    chunk values;
    FOR_CHUNK (i) values.at[i] = value;
    return values;
}

/* Lets a loop that isn't unrolled go through a chunk without indexing it. */
__device__ inline void shift_in(chunk &values, float last)
{
    FOR_CHUNK (i) values.at[i] = i + 1 < CHUNK ? values.at[(i + 1) % CHUNK] : last;
}

__device__ inline chunk widen_chunk(sw_dtype dtype, uint4 bits)
{
    const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
    chunk values;
    FOR_CHUNK (i) values.at[i] = widen(dtype, (uint16_t)(pairs[i / 2] >> i % 2 * 16));
    return values;
}

__device__ inline uint4 narrow_chunk(sw_dtype dtype, const chunk &values)
{
    const float *at = values.at;
    return {narrow(dtype, at[0], at[1]), narrow(dtype, at[2], at[3]), narrow(dtype, at[4], at[5]),
            narrow(dtype, at[6], at[7])};
}

__device__ inline bool moves_whole(const sw_matrix &matrix, const char *address, int64_t col)
{
    return (uintptr_t)address % 16 == 0 && col + CHUNK <= matrix.cols;
}

/* Gives zeros past the row's end, and for a matrix that is left out. */
__device__ inline chunk load(const sw_matrix &matrix, int64_t row, int64_t col)
{
    chunk values = {};
    if (!matrix.data) return values;
    const char *address = address_of(matrix, row, col);
    if (!moves_whole(matrix, address, col)) {
#pragma unroll 1
        for (int i = 0; i < CHUNK; i++)
            shift_in(values, col + i < matrix.cols ? load_one(matrix, row, col + i) : 0);
        return values;
    }
    if (matrix.dtype != SW_F32) return widen_chunk(matrix.dtype, *(const uint4 *)address);
    float4 low = ((const float4 *)address)[0], high = ((const float4 *)address)[1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

/* Stores nothing past the row's end, or in a matrix that is left out. */
__device__ inline void store(const sw_matrix &matrix, int64_t row, int64_t col, chunk values)
{
    if (!matrix.data) return;
    char *address = address_of(matrix, row, col);
    if (!moves_whole(matrix, address, col)) {
#pragma unroll 1
        for (int i = 0; i < CHUNK && col + i < matrix.cols; i++) {
            store_one(matrix, row, col + i, values.at[0]);
            shift_in(values, 0);
        }
    } else if (matrix.dtype != SW_F32) {
        *(uint4 *)address = narrow_chunk(matrix.dtype, values);
    } else {
        ((float4 *)address)[0] = {values.at[0], values.at[1], values.at[2], values.at[3]};
        ((float4 *)address)[1] = {values.at[4], values.at[5], values.at[6], values.at[7]};
    }
}

/* As they would be stored. */
__device__ inline chunk rounded(sw_dtype dtype, const chunk &values)
{
    return dtype == SW_F32 ? values : widen_chunk(dtype, narrow_chunk(dtype, values));
}

__device__ inline chunk operator+(chunk a, const chunk &b)
{
    FOR_CHUNK (i) a.at[i] += b.at[i];
    return a;
}

__device__ inline chunk operator*(chunk a, const chunk &b)
{
    FOR_CHUNK (i) a.at[i] *= b.at[i];
    return a;
}

/* `stats` has the mean and the inverse of the deviation of each row. */
__device__ inline chunk normalised(chunk values, const sw_matrix &stats, int64_t row)
{
    float mean = float_at(stats, row, 0), scale = float_at(stats, row, 1);
    FOR_CHUNK (i) values.at[i] = (values.at[i] - mean) * scale;
    return values;
}

/* Enough whole warps to give each chunk of a row a thread, if a block can. */
inline int threads_for_row(int64_t cols)
{
    return (int)sw_min(MAX_THREADS, sw_round_up(sw_ceil_div(sw_max(cols, 1), CHUNK), WARP));
}

#endif
