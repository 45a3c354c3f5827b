/* What is the same for every device. */
#include "device/device.h"

#include <xxhash.h>

#include "base/memory.h"
#include "device/cuda/cuda.h"

#define CHECKSUM_PIECE_BYTES ((size_t)8 << 20)

#if !SW_HAVE_CUDA
static sw_status refuse_cuda(void)
{
    return SW_FAIL(SW_ERR_UNSUPPORTED,
                   "this build has no CUDA; build it again where nvcc is found");
}

int sw_cuda_device_count(void)
{
    refuse_cuda();
    return 0;
}

sw_status sw_device_open_cuda(const sw_comm_config *config, int local_rank, const sw_device **out)
{
    (void)config, (void)local_rank, (void)out;
    return refuse_cuda();
}
#endif

sw_status sw_device_open(const sw_comm_config *config, int local_rank, const sw_device **out)
{
    if (config->device == SW_DEVICE_CUDA) return sw_device_open_cuda(config, local_rank, out);
    if (config->device != SW_DEVICE_CPU)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no device kind %d", (int)config->device);
    *out = sw_device_cpu(sw_cpu_isa());
    return SW_OK;
}

sw_status sw_device_checksum(const sw_device *device, const void *memory, size_t size_bytes,
                             uint64_t *checksum)
{
    *checksum = device->is_host ? XXH3_64bits(memory, size_bytes) : 0;
    if (device->is_host) return SW_OK;
    char *piece = sw_pages_alloc(CHECKSUM_PIECE_BYTES);
    sw_status status = piece ? SW_OK : SW_ERR_MEMORY;
    for (size_t at = 0; status == SW_OK && at < size_bytes; at += CHECKSUM_PIECE_BYTES) {
        size_t rest = size_bytes - at;
        size_t length = rest < CHECKSUM_PIECE_BYTES ? rest : CHECKSUM_PIECE_BYTES;
        status = device->download(device, piece, (const char *)memory + at, length);
        *checksum = XXH3_64bits_withSeed(piece, length, *checksum);
    }
    sw_pages_free(piece, CHECKSUM_PIECE_BYTES);
    return status;
}
