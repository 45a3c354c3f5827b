/* Tiles of 16-bit rows in shared memory, and a warp's products with them on the tensor cores. */
#ifndef SW_NN_CUDA_TILES_CUH
#define SW_NN_CUDA_TILES_CUH

#include "nn/cuda/chunk.cuh"

constexpr int PIECE_BYTES = 16;

/* A lane has one row in every eight of a patch, which are its lines. */
__device__ inline int row_of(int line)
{
    return lane_index() / 4 + 8 * line;
}

/* It has two neighbours in every eight columns, from this one on. */
__device__ inline int first_col()
{
    return lane_index() % 4 * 2;
}

/* A warp's sums, in registers. */
template <int ROWS, int COLS> struct patch {
    static constexpr int LINES = ROWS / 8;
    float fragments[ROWS / 16][COLS / 8][4] = {};

    /* The element at row_of(line) and first_col() + offset. */
    __device__ float &at(int line, int offset)
    {
        return fragments[line / 2][offset / 8][line % 2 * 2 + offset % 2];
    }

    /* Calls visit(element, line, offset). */
    template <typename Visit> __device__ __forceinline__ void each(Visit visit)
    {
        UNROLLED (j, COLS / 4) {
            int offset = j / 2 * 8 + j % 2;
            UNROLLED (line, LINES) visit(at(line, offset), line, offset);
        }
    }

    template <sw_dtype TYPE> __device__ uint32_t pair_at(int line, int offset)
    {
        return pack_pair<TYPE>(at(line, offset), at(line, offset + 1));
    }
};

/* Each row's 16-byte pieces are permuted, so that a column of eight meets every bank once. */
template <sw_dtype TYPE, int WIDTH> struct tile {
    static constexpr int ROW_BYTES = 2 * WIDTH, PIECES = ROW_BYTES / PIECE_BYTES;
    char *memory;

    /* `row` is a multiple of 8. */
    __device__ tile from_row(int row) const
    {
        return {memory + row * ROW_BYTES};
    }

    __device__ char *piece(int row, int index) const
    {
        return memory + row * ROW_BYTES + (index ^ (row & 7)) * PIECE_BYTES;
    }

    /* The block starts to fetch ROWS rows from `first` on, with zeros where `from` ends. */
    template <int ROWS, int THREADS> __device__ void fetch(const sw_matrix &from, int first) const
    {
        constexpr int AT_ONCE = THREADS / PIECES;
        static_assert(AT_ONCE % 8 == 0 && ROWS % AT_ONCE == 0);
        int row = thread_index() / PIECES, index = thread_index() % PIECES;
        int present_rows = index * CHUNK < (int)from.cols ? (int)from.rows - first - row : 0;
        const uint16_t *start = (const uint16_t *)from.data;
        int64_t offset = (first + row) * from.stride + index * CHUNK;
        UNROLLED (i, ROWS / AT_ONCE) {
            bool present = i * AT_ONCE < present_rows;
            copy_start(from_row(i * AT_ONCE).piece(row, index),
                       start + (present ? offset + i * AT_ONCE * from.stride : 0), present);
        }
    }

    /* The dot products of this tile's first ROWS rows with the first COLS rows of `other`. */
    template <int ROWS, int COLS>
    __device__ __forceinline__ patch<ROWS, COLS> dots(tile other) const
    {
        patch<ROWS, COLS> sums;
        int lane = lane_index();
        UNROLLED (k, WIDTH / 16) {
            uint32_t a[ROWS / 16][4], b[4];
            UNROLLED (i, ROWS / 16)
                load_matrices<false>(a[i], from_row(16 * i).piece(lane % 16, 2 * k + lane / 16));
            UNROLLED (j, COLS / 16) {
                int row = lane % 8 + lane / 16 * 8;
                load_matrices<false>(b, other.from_row(16 * j).piece(row, 2 * k + lane / 8 % 2));
                multiply_add_all(sums, j, a, b);
            }
        }
        return sums;
    }

    /* sums += weights, rounded to TYPE, times this tile. */
    template <int ROWS, int DEPTH>
    __device__ __forceinline__ void add_to(patch<ROWS, WIDTH> &sums,
                                           patch<ROWS, DEPTH> &weights) const
    {
        int lane = lane_index();
        UNROLLED (k, DEPTH / 16) {
            uint32_t a[ROWS / 16][4], b[4];
            UNROLLED (line, ROWS / 8) {
                a[line / 2][line % 2] = weights.template pair_at<TYPE>(line, 16 * k);
                a[line / 2][line % 2 + 2] = weights.template pair_at<TYPE>(line, 16 * k + 8);
            }
            UNROLLED (j, WIDTH / 16) {
                load_matrices<true>(b, from_row(16 * k).piece(lane % 16, 2 * j + lane / 16));
                multiply_add_all(sums, j, a, b);
            }
        }
    }

    /* Stores `sums` from row `first` on, by way of this tile, so that memory gets whole pieces. */
    template <int ROWS>
    __device__ __forceinline__ void store_through(const sw_matrix &to, int first,
                                                  patch<ROWS, WIDTH> &sums) const
    {
        __syncwarp();
        UNROLLED (line, ROWS / 8)
            UNROLLED (j, PIECES)
                *(uint32_t *)(piece(row_of(line), j) + 2 * first_col()) =
                    sums.template pair_at<TYPE>(line, 8 * j);
        __syncwarp();
        int index = lane_index() % PIECES;
        int end = index * CHUNK < to.cols ? min(ROWS, (int)to.rows - first) : 0;
#pragma unroll 1
        for (int row = lane_index() / PIECES; row < end; row += WARP / PIECES)
            ((uint4 *)((uint16_t *)to.data + (first + row) * to.stride))[index] =
                *(const uint4 *)piece(row, index);
    }

    /* Into all the rows of the 16 columns from 16 `j` on. */
    template <int ROWS, int COLS>
    __device__ __forceinline__ static void multiply_add_all(patch<ROWS, COLS> &sums, int j,
                                                            const uint32_t (&a)[ROWS / 16][4],
                                                            const uint32_t (&b)[4])
    {
        UNROLLED (i, ROWS / 16) {
            multiply_add<TYPE>(sums.fragments[i][2 * j], a[i], b[0], b[1]);
            multiply_add<TYPE>(sums.fragments[i][2 * j + 1], a[i], b[2], b[3]);
        }
    }
};

#endif
