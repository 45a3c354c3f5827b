/* Products, put in the shapes that cuBLASLt takes and is fast at.
 *
 * Its fastest kernels want whole 16-byte pieces along each matrix's rows, which a vocabulary of
 * 50,257 doesn't give. So a long, ragged side is cut into a round part and a thin rest. So is
 * a long depth, at a multiple of SW_CUBLAS_DEPTH_MULTIPLE. */
#include "nn/cuda/cublas.h"
#include "nn/parts.h"

#define PIECE_BYTES 16
#define PIECE_ELEMS 8
#define LONG_SIDE 1024

/* Whether cuBLASLt takes it as a bias, or as room for a sum. */
static bool suits_epilogue(sw_matrix vector, sw_matrix out)
{
    return !vector.data || (vector.dtype == out.dtype && (uintptr_t)vector.data % PIECE_BYTES == 0);
}

/* Where a side is 1, releases of cuBLASLt up to 12.8 get a bias or its gradient wrong. */
static bool may_have_epilogue(const sw_matmul_args *args)
{
    return args->out.rows > 1 && args->out.cols > 1 && sw_depth_of(args) > 1;
}

static sw_status multiply(void *state, sw_matmul_args args)
{
    bool is_empty = sw_depth_of(&args) == 0;
    bool takes_bias = may_have_epilogue(&args) && suits_epilogue(args.bias, args.out);
    if (!is_empty && (!args.bias.data || takes_bias)) {
        sw_status status = sw_cublas_multiply(state, &(sw_fused_matmul_args){.product = args});
        if (status != SW_ERR_UNSUPPORTED || !args.bias.data) return status;
    }
    if (!args.accumulate)
        SW_TRY(sw_cuda_copy_matrix(state, &(sw_copy_args){.bias = args.bias, .out = args.out}));
    args.bias = (sw_matrix){0};
    args.accumulate = true;
    return is_empty ? SW_OK : sw_cublas_multiply(state, &(sw_fused_matmul_args){.product = args});
}

/* Where to cut a side, or 0 for nowhere. */
static int64_t cut_of(int64_t length, int64_t multiple)
{
    return length >= LONG_SIDE && length % multiple ? length - length % multiple : 0;
}

static int64_t cols_cut(const sw_matmul_args *args)
{
    return cut_of(args->out.cols, PIECE_ELEMS);
}

static int64_t rows_cut(const sw_matmul_args *args)
{
    return args->transpose_a ? cut_of(args->out.rows, PIECE_ELEMS) : 0;
}

static int64_t depth_cut(const sw_matmul_args *args)
{
    return cut_of(sw_depth_of(args), SW_CUBLAS_DEPTH_MULTIPLE);
}

static sw_matrix part_of(sw_matrix matrix, bool of_cols, int64_t first, int64_t end)
{
    return of_cols ? sw_matrix_cols(matrix, first, end - first)
                   : sw_matrix_rows(matrix, first, end - first);
}

static sw_matmul_args with_rows(sw_matmul_args args, int64_t first, int64_t end)
{
    args.a = part_of(args.a, args.transpose_a, first, end);
    args.out = part_of(args.out, false, first, end);
    return args;
}

static sw_matmul_args with_cols(sw_matmul_args args, int64_t first, int64_t end)
{
    args.b = part_of(args.b, !args.transpose_b, first, end);
    args.bias = part_of(args.bias, true, first, end);
    args.out = part_of(args.out, true, first, end);
    return args;
}

static sw_matmul_args with_depth(sw_matmul_args args, int64_t first, int64_t end)
{
    args.a = part_of(args.a, !args.transpose_a, first, end);
    args.b = part_of(args.b, args.transpose_b, first, end);
    return args;
}

/* The two parts meet in fp32, so that the result is rounded once. */
static sw_status multiply_cutting_depth(sw_cuda_state *state, sw_matmul_args args, int64_t cut)
{
    sw_matrix out = args.out;
    bool in_place = out.dtype == SW_F32;
    int64_t room = in_place ? out.rows : state->scratch_bytes / (int64_t)sizeof(float) / out.cols;
    if (room == 0) return multiply(state, args);
    for (int64_t first = 0; first < out.rows; first += room) {
        sw_matmul_args band =
            with_rows(args, first, first + room < out.rows ? first + room : out.rows);
        sw_copy_args result = {.out = band.out, .accumulate = args.accumulate};
        if (!in_place) {
            result.in = band.out = sw_matrix_dense(state->scratch, SW_F32, band.out.rows, out.cols);
            band.accumulate = false;
        }
        SW_TRY(multiply(state, with_depth(band, 0, cut)));
        band.bias = (sw_matrix){0};
        band.accumulate = true;
        SW_TRY(multiply(state, with_depth(band, cut, sw_depth_of(&args))));
        if (!in_place) SW_TRY(sw_cuda_copy_matrix(state, &result));
    }
    return SW_OK;
}

static sw_status multiply_cutting(sw_cuda_state *state, sw_matmul_args args)
{
    int64_t cut = cols_cut(&args);
    if (cut) {
        SW_TRY(multiply_cutting(state, with_cols(args, 0, cut)));
        return multiply_cutting(state, with_cols(args, cut, args.out.cols));
    }
    cut = rows_cut(&args);
    if (cut) {
        SW_TRY(multiply_cutting(state, with_rows(args, 0, cut)));
        return multiply_cutting(state, with_rows(args, cut, args.out.rows));
    }
    cut = depth_cut(&args);
    return cut ? multiply_cutting_depth(state, args, cut) : multiply(state, args);
}

sw_status sw_cuda_matmul(void *state, const sw_matmul_args *args)
{
    return args->out.rows && args->out.cols ? multiply_cutting(state, *args) : SW_OK;
}

/* Not in fp32, since nothing is promised of the accuracy of cuBLASLt's GELU. */
static bool may_fuse(const sw_fused_matmul_args *args)
{
    const sw_matmul_args *product = &args->product;
    sw_matrix input = args->gelu_input, out = product->out;
    if (product->a.dtype == SW_F32 || !may_have_epilogue(product)) return false;
    if (cols_cut(product) || rows_cut(product)) return false;
    if (!input.data) return !args->sum.accumulate && suits_epilogue(args->sum.row, out);
    return !depth_cut(product) && suits_epilogue(product->bias, out) &&
           input.stride % PIECE_ELEMS == 0 && (uintptr_t)input.data % PIECE_BYTES == 0;
}

sw_status sw_cuda_fused_matmul(void *state, const sw_fused_matmul_args *args)
{
    static const sw_kernels parts = {.matmul = sw_cuda_matmul,
                                     .column_sum = sw_cuda_column_sum,
                                     .activation = sw_cuda_activation};
    int64_t cut = depth_cut(&args->product);
    sw_fused_matmul_args round = *args, rest = *args;
    if (cut) round.product = with_depth(args->product, 0, cut);
    sw_status status = may_fuse(args) ? sw_cublas_multiply(state, &round) : SW_ERR_UNSUPPORTED;
    if (status == SW_ERR_UNSUPPORTED) return sw_fused_matmul_in_parts(&parts, state, args);
    if (status != SW_OK || !cut) return status;
    rest.product = with_depth(args->product, cut, sw_depth_of(&args->product));
    rest.product.accumulate = rest.sum.accumulate = true;
    return sw_fused_matmul_in_parts(&parts, state, &rest);
}
