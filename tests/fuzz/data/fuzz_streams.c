/* The input is a file called input.bin: packed or not, with token ids or text. */
#include "../harness.h"

#include <lzma.h>
#include <stdlib.h>
#include <zstd.h>

#include "data/records.h"
#include "data/stream.h"

#define MAX_UNPACKED_BYTES (1 << 20)
#define LLMC_HEADER_NUMBERS 256

static void add_seeds(const void *bytes, size_t size)
{
    uint8_t packed[4096];
    fuzz_add_seed(-1, bytes, size);
    size_t packed_size = ZSTD_compress(packed, sizeof packed / 2, bytes, size, 1);
    FUZZ_EXPECT(!ZSTD_isError(packed_size));
    memcpy(packed + packed_size, packed, packed_size);
    fuzz_add_seed(-1, packed, 2 * packed_size);
    packed_size = 0;
    FUZZ_EXPECT(lzma_easy_buffer_encode(0, LZMA_CHECK_CRC32, NULL, bytes, size, packed,
                                        &packed_size, sizeof packed) == LZMA_OK);
    fuzz_add_seed(-1, packed, packed_size);
}

void fuzz_seeds(void)
{
    setenv("SHARDWRIGHT_PYTHON", "/dev/null", 1); /* what looks like Parquet is refused at once */
    const uint16_t narrow[] = {464, 3797, 13, 50256, 0, 7};
    const uint32_t wide[] = {128000, 791, 13, 0};
    uint32_t gpt2[LLMC_HEADER_NUMBERS + 2] = {20240520, 1, 4},
                                        llama[LLMC_HEADER_NUMBERS + 2] = {20240801, 7, 2};
    add_seeds(narrow, sizeof narrow);
    add_seeds(wide, sizeof wide);
    add_seeds(gpt2, sizeof gpt2);
    add_seeds(llama, sizeof llama);
    add_seeds("one\ntwo\n", strlen("one\ntwo\n"));
}

static sw_status count_id_bytes(void *total, const sw_record *record)
{
    FUZZ_EXPECT(!record->stream_id_bits || (record->ids && record->id_count > 0));
    *(size_t *)total += record->id_count * (size_t)record->stream_id_bits / 8;
    return SW_OK;
}

void fuzz_one(const char *data, size_t size)
{
    const char *path = fuzz_write("input.bin", data, size);
    sw_data_source source = {.paths = &path, .path_count = 1};
    sw_buffer unpacked = {0};
    size_t id_bytes = 0;
    if (fuzz_accepts(sw_stream_read_all(path, &source.observer, MAX_UNPACKED_BYTES, &unpacked)) &&
        fuzz_accepts(sw_records_visit(&source, count_id_bytes, &id_bytes)) && id_bytes > 0)
        FUZZ_EXPECT(id_bytes == unpacked.size ||
                    id_bytes == unpacked.size - LLMC_HEADER_NUMBERS * sizeof(uint32_t));
    sw_buffer_free(&unpacked);
}
