#include "nn/harness/rig.h"

#include <inttypes.h>
#include <math.h>

#include "base/memory.h"
#include "nn/reference/reference.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) ((void)(memory), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(memory, size) ((void)(memory), (void)(size))
#endif

#define GUARD_BYTES 256
#define VALUE_COUNT 100003
#define NAN_BYTE 0xff /* in all three types */

static sw_matrix on_host(const sw_rig_buffer *buffer)
{
    sw_matrix matrix = buffer->matrix;
    matrix.data = buffer->host + GUARD_BYTES;
    return matrix;
}

static sw_rig_buffer *add_buffer(sw_rig *test, const char *name, sw_rig_role role, sw_matrix shape)
{
    if (test->count == SW_RIG_MAX_BUFFERS) test->status = SW_FAIL(SW_ERR_STATE, "too many buffers");
    if (test->status != SW_OK) return NULL;
    int64_t elements = shape.rows ? (shape.rows - 1) * shape.stride + shape.cols : 0;
    int64_t size_bytes = elements * sw_element_bytes(shape.dtype) + 2 * GUARD_BYTES;
    sw_rig_buffer *buffer = &test->buffers[test->count++];
    *buffer =
        (sw_rig_buffer){name, role, shape, NULL, sw_calloc((size_t)size_bytes, 1), size_bytes};
    void *memory = NULL;
    test->status = buffer->host
                       ? test->backend->kernels.allocate(test->backend->state, size_bytes, &memory)
                       : SW_ERR_MEMORY;
    if (test->status != SW_OK) return NULL;
    memset(buffer->host, NAN_BYTE, (size_t)size_bytes);
    buffer->memory = memory;
    buffer->matrix.data = buffer->memory + GUARD_BYTES;
    return buffer;
}

static bool is_host_memory(const sw_rig *test)
{
    return test->backend->kernels.allocate == sw_backend_reference().kernels.allocate;
}

static sw_matrix upload(sw_rig *test, const sw_rig_buffer *buffer)
{
    test->status = test->backend->kernels.upload(test->backend->state, buffer->memory, buffer->host,
                                                 buffer->size_bytes);
    if (is_host_memory(test)) { /* so that even reading a guard is an error */
        ASAN_POISON_MEMORY_REGION(buffer->memory, GUARD_BYTES);
        ASAN_POISON_MEMORY_REGION(buffer->memory + buffer->size_bytes - GUARD_BYTES, GUARD_BYTES);
    }
    return buffer->matrix;
}

/* Cut from one table, since drawing each value would take longer than the kernels do. Its length
 * is a prime, so no two rows of a matrix come out the same. */
static const float *normal_values(void)
{
    static float values[VALUE_COUNT];
    if (values[0] == 0)
        sw_random_fill_normal(sw_random_make(0, SW_RANDOM_TEST, 0, 0, 0), 0, VALUE_COUNT, 1,
                              values);
    return values;
}

sw_matrix sw_rig_spread(sw_rig *test, const char *name, sw_rig_role role, sw_dtype dtype,
                        int64_t rows, int64_t cols, float centre, float spread)
{
    sw_matrix shape = {NULL, dtype, rows, cols, cols + test->padding};
    sw_rig_buffer *buffer = add_buffer(test, name, role, shape);
    if (!buffer) return shape;
    if (role == SW_RIG_OUTPUT || role == SW_RIG_SCRATCH) return upload(test, buffer);
    const float *values = normal_values();
    sw_matrix host = on_host(buffer);
    int64_t next = test->count * 6151;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < cols; col++)
            sw_set(host, row, col, centre + spread * values[next++ % VALUE_COUNT]);
    if (test->poisoned && test->count == 1 && rows && cols) sw_set(host, rows / 2, cols / 2, NAN);
    return upload(test, buffer);
}

sw_matrix sw_rig_matrix(sw_rig *test, const char *name, sw_rig_role role, sw_dtype dtype,
                        int64_t rows, int64_t cols)
{
    return sw_rig_spread(test, name, role, dtype, rows, cols, 0, 1);
}

void *sw_rig_array(sw_rig *test, const char *name, const void *host, int64_t size_bytes)
{
    sw_rig_buffer *buffer =
        add_buffer(test, name, SW_RIG_INPUT, sw_matrix_dense(NULL, SW_F32, 1, size_bytes / 4));
    if (!buffer) return NULL;
    memcpy(buffer->host + GUARD_BYTES, host, (size_t)size_bytes);
    return upload(test, buffer).data;
}

sw_status sw_rig_finish(sw_rig *test)
{
    const sw_backend *backend = test->backend;
    for (sw_rig_buffer *buffer = test->buffers; buffer < test->buffers + test->count; buffer++) {
        if (!buffer->memory) continue;
        if (is_host_memory(test))
            ASAN_UNPOISON_MEMORY_REGION(buffer->memory, (size_t)buffer->size_bytes);
        if (test->status == SW_OK)
            test->status = backend->kernels.download(backend->state, buffer->host, buffer->memory,
                                                     buffer->size_bytes);
    }
    return test->status == SW_OK ? backend->kernels.finish(backend->state) : test->status;
}

void sw_rig_release(sw_rig *test)
{
    for (sw_rig_buffer *buffer = test->buffers; buffer < test->buffers + test->count; buffer++) {
        if (buffer->memory)
            test->backend->kernels.release(test->backend->state, buffer->memory,
                                           buffer->size_bytes);
        sw_free(buffer->host);
    }
    test->count = 0;
}

double sw_rig_spacing(sw_dtype dtype)
{
    return dtype == SW_F32 ? 0x1p-23 : dtype == SW_BF16 ? 0x1p-7 : 0x1p-10;
}

static sw_status check_guards(const sw_rig_buffer *buffer)
{
    int64_t element_bytes = sw_element_bytes(buffer->matrix.dtype), at = 0;
    for (int64_t row = 0; row <= buffer->matrix.rows; row++) {
        int64_t end = row == buffer->matrix.rows
                          ? buffer->size_bytes
                          : GUARD_BYTES + row * buffer->matrix.stride * element_bytes;
        for (; at < end; at++)
            if ((unsigned char)buffer->host[at] != NAN_BYTE)
                return SW_FAIL(SW_ERR_MISMATCH, "a write outside %s, before its row %" PRId64,
                               buffer->name, row);
        at += buffer->matrix.cols * element_bytes;
    }
    return SW_OK;
}

static sw_status check_bits(const sw_rig_buffer *actual, const sw_rig_buffer *expected)
{
    if (memcmp(actual->host, expected->host, (size_t)actual->size_bytes) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_MISMATCH, "%s has other bits", actual->name);
}

static sw_status check_values(const char *name, sw_matrix actual, sw_matrix expected,
                              double tolerance, bool poisoned)
{
    double largest = 0, smallest_step = actual.dtype == SW_F16 ? 0x1p-24 : 0;
    for (int64_t row = 0; row < actual.rows; row++)
        for (int64_t col = 0; col < actual.cols; col++)
            if (fabs(sw_get(expected, row, col)) > largest)
                largest = fabs(sw_get(expected, row, col));
    for (int64_t row = 0; row < actual.rows; row++)
        for (int64_t col = 0; col < actual.cols; col++) {
            double got = sw_get(actual, row, col), wanted = sw_get(expected, row, col);
            double limit =
                sw_rig_spacing(actual.dtype) * fabs(wanted) + smallest_step + tolerance * largest;
            if (poisoned ? isfinite(wanted) || !isfinite(got) : fabs(got - wanted) <= limit)
                continue;
            return SW_FAIL(SW_ERR_MISMATCH, "%s[%" PRId64 "][%" PRId64 "] is %.9g and not %.9g",
                           name, row, col, got, wanted);
        }
    return SW_OK;
}

sw_status sw_rig_check_close(const sw_rig *actual, const sw_rig *expected, double tolerance)
{
    for (int i = 0; i < actual->count; i++) {
        const sw_rig_buffer *got = &actual->buffers[i], *wanted = &expected->buffers[i];
        SW_TRY(check_guards(got));
        if (got->role == SW_RIG_INPUT)
            SW_TRY(check_bits(got, wanted));
        else if (got->role < SW_RIG_CONSUMED)
            SW_TRY(check_values(got->name, on_host(got), on_host(wanted), tolerance,
                                actual->poisoned));
    }
    return SW_OK;
}

sw_status sw_rig_check_same_bits(const sw_rig *actual, const sw_rig *expected)
{
    for (int i = 0; i < actual->count; i++)
        if (actual->buffers[i].role < SW_RIG_CONSUMED)
            SW_TRY(check_bits(&actual->buffers[i], &expected->buffers[i]));
    return SW_OK;
}
