#include "nn/cuda/backend.h"

#include "base/memory.h"
#include "nn/cuda/cublas.h"
#include "nn/cuda/state.h"
#include "nn/cuda/transfers.h"

static sw_status allocate(void *state, int64_t size_bytes, void **memory)
{
    const sw_device *device = ((sw_cuda_state *)state)->device;
    *memory = device->alloc(device, (size_t)size_bytes);
    return *memory ? SW_OK : SW_ERR_MEMORY;
}

static void release(void *state, void *memory, int64_t size_bytes)
{
    const sw_device *device = ((sw_cuda_state *)state)->device;
    if (memory) device->free(device, memory, (size_t)size_bytes);
}

static sw_status upload(void *state, void *memory, const void *host, int64_t size_bytes)
{
    return sw_transfers_upload(((sw_cuda_state *)state)->transfers, memory, host, size_bytes);
}

static sw_status download(void *state, void *host, const void *memory, int64_t size_bytes)
{
    return sw_transfers_download(((sw_cuda_state *)state)->transfers, host, memory, size_bytes);
}

static sw_status finish(void *state)
{
    return sw_transfers_finish(((sw_cuda_state *)state)->transfers);
}

static void destroy(void *state)
{
    sw_cuda_state *self = state;
    sw_transfers_destroy(self->transfers);
    sw_cuda_stream_of(self);
    sw_cublas_destroy(self->cublas);
    release(self, self->workspace, SW_CUDA_WORKSPACE_BYTES);
    release(self, self->scratch, SW_CUDA_SCRATCH_BYTES);
    sw_free(self);
}

static const sw_kernels kernels = {.allocate = allocate,
                                   .release = release,
                                   .upload = upload,
                                   .download = download,
                                   .finish = finish,
                                   .destroy = destroy,
                                   .zero = sw_cuda_zero_matrix,
                                   .copy = sw_cuda_copy_matrix,
                                   .matmul = sw_cuda_matmul,
                                   .fused_matmul = sw_cuda_fused_matmul,
                                   .column_sum = sw_cuda_column_sum,
                                   .gather = sw_cuda_gather,
                                   .scatter_add = sw_cuda_scatter_add,
                                   .mean_rows = sw_cuda_mean_rows,
                                   .activation = sw_cuda_activation,
                                   .dropout = sw_cuda_dropout,
                                   .norm = sw_cuda_norm,
                                   .norm_backward = sw_cuda_norm_backward,
                                   .rotary_table = sw_cuda_rotary_table,
                                   .rotate = sw_cuda_rotate,
                                   .attention = sw_cuda_attention,
                                   .attention_backward = sw_cuda_attention_backward,
                                   .cross_entropy = sw_cuda_cross_entropy,
                                   .squared_error = sw_cuda_squared_error};

sw_status sw_backend_create_cuda(const sw_device *device, sw_backend *out)
{
    sw_cuda_state *state = sw_calloc(1, sizeof *state);
    *out = (sw_backend){
        .kernels = kernels, .state = state, .is_scarce = true, .has_tensor_cores = true};
    if (!state) return SW_ERR_MEMORY;
    state->device = device;
    state->scratch_bytes = SW_CUDA_SCRATCH_BYTES;
    SW_TRY(allocate(state, SW_CUDA_SCRATCH_BYTES, &state->scratch));
    SW_TRY(allocate(state, SW_CUDA_WORKSPACE_BYTES, &state->workspace));
    SW_TRY(sw_transfers_create(device, &state->transfers));
    sw_cuda_stream_of(state); /* a handle belongs to the current device */
    return sw_cublas_create(&state->cublas);
}
