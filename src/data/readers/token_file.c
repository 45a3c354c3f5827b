/* Files of bare token ids, with the lowest byte first. nanoGPT's have nothing else. llm.c's start
 * with 256 numbers of 32 bits: a date that names the kind of file, a version and the count of ids.
 */
#include "data/readers/readers.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "data/ids.h"
#include "data/readers/binary.h"
#include "data/utf8.h"

#define HEADER_BYTES 1024
#define GPT2_IDS 20240520
#define LLAMA3_IDS 20240801
#define RUN_IDS 8192
#define UNKNOWN_COUNT (-1)
/* Any text of so many tokens has one whose id is below that number, and not zero. */
#define COMMON_IDS 4096

typedef struct layout {
    size_t header_bytes, id_bytes;
    int64_t id_count;
} layout;

static uint32_t number_at(const char *bytes, size_t index, size_t width)
{
    uint32_t value = 0;
    for (size_t i = width; i-- > 0;) value = value << 8 | (unsigned char)bytes[index * width + i];
    return value;
}

static bool has_header(const sw_buffer *start)
{
    if (start->size < 8) return false;
    uint32_t date = number_at(start->data, 0, 4), version = number_at(start->data, 1, 4);
    return date / 10000 == 2024 && version < 256;
}

static bool is_text(const sw_buffer *start)
{
    const unsigned char *bytes = (const unsigned char *)start->data;
    if (start->size >= 2 && bytes[0] >= 0xFE && (bytes[0] ^ bytes[1]) == 1)
        return true; /* UTF-16 */
    for (size_t i = 0; i < start->size; i++)
        if (bytes[i] < ' ' && (bytes[i] < '\t' || bytes[i] > '\r')) return false;
    size_t size = start->size; /* the last character may go on */
    while (size > 1 && sw_utf8_is_continuation(start->data[size - 1])) size--;
    return size == 0 || sw_utf8_check(start->data, size - 1) == SW_OK;
}

bool sw_is_token_file(const sw_buffer *start, bool is_named_so)
{
    if (has_header(start)) return true;
    if (!is_named_so || is_text(start)) return false;
    const sw_binary_kind *kind = sw_binary_by_signature(start);
    return !kind || kind == &sw_binary_idx; /* whose signature is two common ids */
}

static sw_status read_header(const sw_buffer *start, layout *out)
{
    uint32_t date = number_at(start->data, 0, 4), version = number_at(start->data, 1, 4);
    if (!(date == GPT2_IDS && version == 1) && !(date == LLAMA3_IDS && version == 7))
        return SW_FAIL(SW_ERR_INPUT,
                       "the header (%" PRIu32 ", version %" PRIu32
                       ") is like llm.c's, but not that "
                       "of its token ids; a model or a file for evaluation can't be read as data",
                       date, version);
    if (start->size < HEADER_BYTES)
        return SW_FAIL(SW_ERR_INPUT, "the file is cut off in its header");
    *out = (layout){HEADER_BYTES, date == GPT2_IDS ? 2 : 4, number_at(start->data, 2, 4)};
    return SW_OK;
}

/* Ids of 32 bits show by their upper halves, which are zero or nearly so. */
static size_t guess_id_bytes(const sw_buffer *start)
{
    int64_t largest[2] = {0};
    for (size_t i = 0; i < start->size / 2; i++)
        largest[i % 2] = sw_max(largest[i % 2], number_at(start->data, i, 2));
    bool has_upper_halves = largest[1] == 0 || (largest[1] < 16 && largest[0] >= COMMON_IDS);
    return start->size >= 8 && has_upper_halves ? 4 : 2;
}

static sw_status guess_layout(const sw_buffer *start, layout *out)
{
    *out = (layout){0, guess_id_bytes(start), UNKNOWN_COUNT};
    size_t count = start->size / out->id_bytes;
    for (size_t i = 0; i < count; i++)
        if (number_at(start->data, i, out->id_bytes) - 1 < COMMON_IDS) return SW_OK;
    if (count < COMMON_IDS) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the file is binary, and its numbers are not like the token ids of "
                   "any text; they may be a model's weights");
}

/* Leaves in `bytes` only the start of an id that is not yet whole. */
static sw_status emit_runs(sw_reading *reading, size_t id_bytes, sw_buffer *bytes, size_t at)
{
    int32_t ids[RUN_IDS];
    while (bytes->size - at >= id_bytes) {
        size_t count = (size_t)sw_min((int64_t)((bytes->size - at) / id_bytes), RUN_IDS);
        for (size_t i = 0; i < count; i++)
            ids[i] = (int32_t)number_at(bytes->data + at, i, id_bytes);
        sw_record run = {.text = (const char *)ids,
                         .text_size = count * sizeof *ids,
                         .stream_id_bits = 8 * (int)id_bytes};
        SW_TRY(sw_reading_emit(reading, run, false));
        reading->file.line += (int64_t)count;
        at += count * id_bytes;
    }
    memmove(bytes->data, bytes->data + at, bytes->size - at);
    bytes->size -= at;
    return SW_OK;
}

static sw_status read_ids(sw_reading *reading, sw_input_stream *stream, layout form,
                          sw_buffer *bytes)
{
    reading->file.line = 1;
    bool ended = false;
    for (size_t skipped = form.header_bytes; !ended;) {
        SW_TRY(sw_stream_read(stream, bytes, &ended));
        if (bytes->size < skipped) continue;
        SW_TRY(emit_runs(reading, form.id_bytes, bytes, skipped));
        skipped = 0;
    }
    int64_t count = reading->file.line - 1;
    reading->file.line = 0;
    if (form.id_count != UNKNOWN_COUNT && count != form.id_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "the file is %s: its header gives %" PRId64 " tokens, and it has %" PRId64,
                       count < form.id_count ? "cut off" : "damaged", form.id_count, count);
    if (bytes->size == 0) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the file is cut off, or holds no token ids: it ends within one of %zu bits",
                   8 * form.id_bytes);
}

sw_status sw_read_token_file(sw_reading *reading, sw_input_stream *stream)
{
    const sw_buffer *start;
    layout form;
    SW_TRY(sw_stream_peek(stream, &start));
    SW_TRY(has_header(start) ? read_header(start, &form) : guess_layout(start, &form));
    if (sw_kind_is_labelled(reading->source->kind))
        return SW_FAIL(SW_ERR_INPUT, "a stream of token ids has no labels; give records with them");
    if (form.header_bytes == 0)
        sw_observer_noticef(&reading->source->observer,
                            "%s: read as token ids of %zu bits, which must be those of the model's "
                            "tokenizer",
                            reading->name, 8 * form.id_bytes);
    reading->unit = "from token";
    sw_buffer bytes = {0};
    sw_status status = read_ids(reading, stream, form, &bytes);
    sw_buffer_free(&bytes);
    return status;
}
