#include "nn/cuda/transfers.h"

#include <sched.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

/* The inputs and scores of a micro-batch of 100,000 tokens. */
#define PINNED_BYTES (INT64_C(8) << 20)
#define ALIGNMENT_BYTES 256
#define MAX_DOWNLOADS 16

typedef struct download {
    void *host;
    const void *pinned;
    size_t size_bytes;
} download;

struct sw_transfers {
    const sw_device *device;
    char *pinned;
    int64_t used_bytes;
    sw_mark last;
    int download_count;
    download downloads[MAX_DOWNLOADS];
};

sw_status sw_transfers_create(const sw_device *device, sw_transfers **out)
{
    *out = sw_calloc(1, sizeof **out);
    if (!*out) return SW_ERR_MEMORY;
    (*out)->device = device;
    (*out)->pinned = device->alloc_pinned(device, PINNED_BYTES);
    return (*out)->pinned ? SW_OK : SW_ERR_MEMORY;
}

void sw_transfers_destroy(sw_transfers *transfers)
{
    if (!transfers) return;
    const sw_device *device = transfers->device;
    if (transfers->pinned) device->free_pinned(device, transfers->pinned, PINNED_BYTES);
    sw_free(transfers);
}

sw_status sw_transfers_finish(sw_transfers *transfers)
{
    const sw_device *device = transfers->device;
    /* The compute stream never waits for another rank, so this ends. */
    while (!device->has_passed(device, transfers->last)) sched_yield();
    sw_status status = device->status(device);
    for (int i = 0; status == SW_OK && i < transfers->download_count; i++) {
        const download *done = &transfers->downloads[i];
        memcpy(done->host, done->pinned, done->size_bytes);
    }
    transfers->download_count = 0;
    transfers->used_bytes = 0;
    return status;
}

static sw_status transfer(sw_transfers *transfers, char *to, const char *from, int64_t size_bytes,
                          bool is_upload)
{
    const sw_device *device = transfers->device;
    for (int64_t at = 0; at < size_bytes;) {
        if (transfers->used_bytes == PINNED_BYTES || transfers->download_count == MAX_DOWNLOADS)
            SW_TRY(sw_transfers_finish(transfers));
        char *pinned = transfers->pinned + transfers->used_bytes;
        size_t length = (size_t)sw_min(size_bytes - at, PINNED_BYTES - transfers->used_bytes);
        if (is_upload) {
            memcpy(pinned, from + at, length);
            device->copy(device, SW_COMPUTE, to + at, pinned, length);
        } else {
            device->copy(device, SW_COMPUTE, pinned, from + at, length);
            transfers->downloads[transfers->download_count++] = (download){to + at, pinned, length};
        }
        transfers->last = device->mark(device, SW_COMPUTE);
        transfers->used_bytes += sw_round_up((int64_t)length, ALIGNMENT_BYTES);
        at += (int64_t)length;
    }
    return device->status(device);
}

sw_status sw_transfers_upload(sw_transfers *transfers, void *memory, const void *host,
                              int64_t size_bytes)
{
    return transfer(transfers, memory, host, size_bytes, true);
}

sw_status sw_transfers_download(sw_transfers *transfers, void *host, const void *memory,
                                int64_t size_bytes)
{
    return transfer(transfers, host, memory, size_bytes, false);
}
