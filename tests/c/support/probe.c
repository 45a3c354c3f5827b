#include "support/probe.h"

#include <stdlib.h>

#include "comm/comm.h"
#include "support/check.h"

#define ROOM_BYTES ((size_t)4 << 20)
#define MAX_EXPECTATIONS 4096

typedef struct expectation {
    size_t offset_bytes, size_bytes;
    int param;
} expectation;

/* A device of its own, on the same GPU and stream, since it outlasts communicators. */
static const sw_device *gpu;
static char *terms, *seen, *wanted_bytes;
static expectation expectations[MAX_EXPECTATIONS];
static size_t expectation_count, used_bytes;

static bool is_on_host(sw_comm *comm)
{
    if (sw_comm_device(comm)->is_host) return true;
    if (!gpu) {
        sw_comm_config config = SW_COMM_CONFIG_INIT;
        config.device = SW_DEVICE_CUDA;
        config.device_index = sw_comm_device_index(comm);
        assert_ok(sw_device_open(&config, 0, &gpu));
        assert_non_null(terms = gpu->alloc(gpu, ROOM_BYTES));
        assert_non_null(seen = gpu->alloc_pinned(gpu, ROOM_BYTES));
        assert_non_null(wanted_bytes = malloc(ROOM_BYTES));
    }
    gpu->set_compute_stream(gpu, sw_comm_stream(comm));
    return false;
}

void *probe_read(sw_comm *comm, const void *memory, size_t size_bytes)
{
    void *bytes = malloc(size_bytes + 1);
    assert_ok(sw_comm_download(comm, bytes, memory, size_bytes));
    return bytes;
}

void probe_write(sw_comm *comm, void *memory, const void *bytes, size_t size_bytes)
{
    assert_ok(sw_comm_upload(comm, memory, bytes, size_bytes));
}

void probe_add(sw_comm *comm, float *sum, const float *term, int64_t count)
{
    if (is_on_host(comm)) {
        for (int64_t i = 0; i < count; i++) sum[i] += term[i];
        return;
    }
    assert_true((size_t)count * sizeof *term <= ROOM_BYTES);
    gpu->upload(gpu, terms, term, (size_t)count * sizeof *term);
    gpu->add(gpu, SW_COMPUTE, sum, &(sw_terms){1, .at = {(const float *)(void *)terms}}, count);
}

static void compare(const char *got, const char *wanted, size_t size_bytes, int param)
{
    if (size_bytes == 0 || memcmp(got, wanted, size_bytes) == 0) return;
    size_t at = 0;
    while (got[at] == wanted[at]) at++;
    fail_msg("byte %zu of %zu of parameter %d is wrong", at, size_bytes, param);
}

void probe_expect(sw_comm *comm, const void *memory, const void *wanted, size_t size_bytes,
                  int param)
{
    if (is_on_host(comm)) {
        compare(memory, wanted, size_bytes, param);
        return;
    }
    assert_true(size_bytes <= ROOM_BYTES);
    if (used_bytes + size_bytes > ROOM_BYTES || expectation_count == MAX_EXPECTATIONS)
        probe_settle();
    gpu->copy(gpu, SW_COMPUTE, seen + used_bytes, memory, size_bytes);
    memcpy(wanted_bytes + used_bytes, wanted, size_bytes);
    expectations[expectation_count++] = (expectation){used_bytes, size_bytes, param};
    used_bytes += size_bytes;
}

void probe_settle(void)
{
    char byte;
    if (gpu) assert_ok(gpu->download(gpu, &byte, terms, 1));
    for (const expectation *it = expectations; it < expectations + expectation_count; it++)
        compare(seen + it->offset_bytes, wanted_bytes + it->offset_bytes, it->size_bytes,
                it->param);
    expectation_count = used_bytes = 0;
}

void probe_close(void)
{
    if (!gpu) return;
    gpu->free(gpu, terms, ROOM_BYTES);
    gpu->free_pinned(gpu, seen, ROOM_BYTES);
    gpu->destroy(gpu);
    free(wanted_bytes);
    gpu = NULL;
}
