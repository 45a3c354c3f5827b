#include "data/unpack.h"

#include <lzma.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/memory.h"

#define GZIP_SIGNATURE "\x1F\x8B\x08"

typedef enum outcome {
    GOING,
    WHOLE,
    SURPLUS, /* after a whole piece, and no start of another */
    DAMAGED,
    TOO_WIDE,
    NO_MEMORY
} outcome;

typedef struct codec {
    const char *name;
    bool (*start)(sw_unpacker *unpacker);
    /* WHOLE where the data may end. */
    outcome (*step)(sw_unpacker *unpacker, sw_byte_range *in, sw_byte_range *out);
} codec;

struct sw_unpacker {
    const codec *codec;
    bool is_whole, has_surplus;
    z_stream gzip;
    ZSTD_DCtx *zstd;
    lzma_stream xz;
};

static void leave(sw_byte_range *range, size_t size)
{
    range->at += range->size - size;
    range->size = size;
}

static bool start_gzip(sw_unpacker *unpacker)
{
    return inflateInit2(&unpacker->gzip, MAX_WBITS + 16) == Z_OK; /* 16 asks for gzip's header */
}

static outcome step_gzip(sw_unpacker *unpacker, sw_byte_range *in, sw_byte_range *out)
{
    z_stream *gzip = &unpacker->gzip;
    if (unpacker->is_whole) {
        /* Tapes and some archivers pad with zeros. */
        while (in->size > 0 && *in->at == 0) leave(in, in->size - 1);
        if (in->size == 0) return WHOLE;
        if (*in->at != (uint8_t)GZIP_SIGNATURE[0]) return SURPLUS;
        inflateReset(gzip);
    }
    gzip->next_in = in->at;
    gzip->avail_in = (uInt)in->size;
    gzip->next_out = out->at;
    gzip->avail_out = (uInt)out->size;
    int result = inflate(gzip, Z_NO_FLUSH);
    leave(in, gzip->avail_in);
    leave(out, gzip->avail_out);
    if (result == Z_OK || result == Z_BUF_ERROR) return GOING;
    if (result == Z_DATA_ERROR && gzip->total_in <= 2) return SURPLUS; /* within the signature */
    return result == Z_STREAM_END ? WHOLE : result == Z_MEM_ERROR ? NO_MEMORY : DAMAGED;
}

static bool start_zstd(sw_unpacker *unpacker)
{
    unpacker->zstd = ZSTD_createDCtx();
    return unpacker->zstd && !ZSTD_isError(ZSTD_DCtx_setParameter(
                                 unpacker->zstd, ZSTD_d_windowLogMax, SW_MAX_WINDOW_LOG2));
}

static outcome step_zstd(sw_unpacker *unpacker, sw_byte_range *in, sw_byte_range *out)
{
    ZSTD_inBuffer from = {in->at, in->size, 0};
    ZSTD_outBuffer to = {out->at, out->size, 0};
    size_t result = ZSTD_decompressStream(unpacker->zstd, &to, &from);
    leave(in, from.size - from.pos);
    leave(out, to.size - to.pos);
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_no_error: return result == 0 ? WHOLE : GOING;
    case ZSTD_error_frameParameter_windowTooLarge: return TOO_WIDE;
    case ZSTD_error_memory_allocation: return NO_MEMORY;
    default: return DAMAGED;
    }
}

static bool start_xz(sw_unpacker *unpacker)
{
    const uint64_t limit_bytes = (1U << SW_MAX_WINDOW_LOG2) + (1U << 20); /* with its own state */
    return lzma_stream_decoder(&unpacker->xz, limit_bytes, LZMA_CONCATENATED) == LZMA_OK;
}

static outcome step_xz(sw_unpacker *unpacker, sw_byte_range *in, sw_byte_range *out)
{
    lzma_stream *xz = &unpacker->xz;
    xz->next_in = in->at;
    xz->avail_in = in->size;
    xz->next_out = out->at;
    xz->avail_out = out->size;
    lzma_ret result = lzma_code(xz, in->size > 0 ? LZMA_RUN : LZMA_FINISH);
    leave(in, xz->avail_in);
    leave(out, xz->avail_out);
    switch (result) {
    case LZMA_OK:
    case LZMA_BUF_ERROR: return GOING;
    case LZMA_STREAM_END: return WHOLE;
    case LZMA_MEMLIMIT_ERROR: return TOO_WIDE;
    case LZMA_MEM_ERROR: return NO_MEMORY;
    default: return DAMAGED;
    }
}

static bool has_at(sw_byte_range start, size_t offset, const char *bytes)
{
    size_t size = strlen(bytes);
    return start.size >= offset + size && memcmp(start.at + offset, bytes, size) == 0;
}

static const codec *recognize(sw_byte_range start)
{
    static const codec gzip = {"gzip", start_gzip, step_gzip},
                       zstd = {"zstd", start_zstd, step_zstd}, xz = {"xz", start_xz, step_xz};
    /* pzstd starts with a frame that is to be skipped. */
    bool is_skippable = has_at(start, 1, "\x2A\x4D\x18") && start.at[0] >> 4 == 5;
    if (has_at(start, 0, "\x28\xB5\x2F\xFD") || is_skippable) return &zstd;
    if (has_at(start, 0, GZIP_SIGNATURE)) return &gzip;
    return has_at(start, 0, "\xFD\x37zXZ") ? &xz : NULL;
}

static sw_status refuse_memory(const codec *kind)
{
    return SW_FAIL(SW_ERR_MEMORY, "out of memory to unpack %s data", kind->name);
}

sw_status sw_unpacker_create(sw_byte_range start, sw_unpacker **out)
{
    *out = NULL;
    const codec *kind = recognize(start);
    if (!kind) return SW_OK;
    sw_unpacker *unpacker = sw_calloc(1, sizeof *unpacker);
    if (!unpacker) return SW_ERR_MEMORY;
    unpacker->codec = kind;
    if (!kind->start(unpacker)) {
        sw_unpacker_destroy(unpacker);
        return refuse_memory(kind);
    }
    *out = unpacker;
    return SW_OK;
}

void sw_unpacker_destroy(sw_unpacker *unpacker)
{
    if (!unpacker) return;
    inflateEnd(&unpacker->gzip); /* each takes a state that is all zeros */
    ZSTD_freeDCtx(unpacker->zstd);
    lzma_end(&unpacker->xz);
    sw_free(unpacker);
}

sw_status sw_unpacker_run(sw_unpacker *unpacker, sw_byte_range *in, sw_byte_range *out, bool *ended)
{
    const char *name = unpacker->codec->name;
    bool is_drained = in->size == 0;
    size_t room = out->size;
    *ended = is_drained && unpacker->is_whole;
    if (*ended) return SW_OK;
    outcome result = unpacker->codec->step(unpacker, in, out);
    unpacker->is_whole = result == WHOLE;
    *ended = unpacker->has_surplus = result == SURPLUS;
    if (result == NO_MEMORY) return refuse_memory(unpacker->codec);
    if (result == DAMAGED) return SW_FAIL(SW_ERR_INPUT, "the %s data is damaged", name);
    if (result == TOO_WIDE)
        return SW_FAIL(SW_ERR_INPUT,
                       "the %s data needs a window above the limit of %d MiB; unpack it first",
                       name, 1 << (SW_MAX_WINDOW_LOG2 - 20));
    if (result == GOING && is_drained && out->size == room)
        return SW_FAIL(SW_ERR_INPUT, "the %s data is cut off", name);
    return SW_OK;
}

bool sw_unpacker_has_surplus(const sw_unpacker *unpacker)
{
    return unpacker->has_surplus;
}
