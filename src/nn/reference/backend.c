/* Host memory as a device, and the reference table. */
#include "base/memory.h"
#include "nn/reference/reference.h"

static sw_status allocate(void *state, int64_t size_bytes, void **memory)
{
    (void)state;
    *memory = sw_pages_alloc((size_t)size_bytes);
    return *memory ? SW_OK : SW_ERR_MEMORY;
}

static void release(void *state, void *memory, int64_t size_bytes)
{
    (void)state;
    sw_pages_free(memory, (size_t)size_bytes);
}

static sw_status transfer(void *state, void *to, const void *from, int64_t size_bytes)
{
    (void)state;
    if (size_bytes) memcpy(to, from, (size_t)size_bytes);
    return SW_OK;
}

static sw_status finish(void *state)
{
    (void)state;
    return SW_OK;
}

static sw_status zero(void *state, const sw_matrix *matrix)
{
    (void)state;
    int64_t element_bytes = sw_element_bytes(matrix->dtype);
    for (int64_t row = 0; row < matrix->rows; row++)
        memset((char *)matrix->data + row * matrix->stride * element_bytes, 0,
               (size_t)(matrix->cols * element_bytes));
    return SW_OK;
}

sw_backend sw_backend_reference(void)
{
    sw_backend backend = {.kernels = {.allocate = allocate,
                                      .release = release,
                                      .upload = transfer,
                                      .download = transfer,
                                      .finish = finish,
                                      .zero = zero}};
    sw_reference_add_linear(&backend.kernels);
    sw_reference_add_int8(&backend.kernels);
    sw_reference_add_rowwise(&backend.kernels);
    sw_reference_add_attention(&backend.kernels);
    return backend;
}
