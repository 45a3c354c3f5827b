/* Parquet and Arrow. The helper turns their rows into JSON; its table.py describes the messages. */
#include "data/readers/readers.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "data/helper/helper.h"

#define TIMEOUT_S 300
#define PROGRESS_STEPS 1000000

static sw_status copy_stream(sw_input_stream *stream, sw_file *copy, sw_buffer *chunk)
{
    for (bool ended = false; !ended;) {
        chunk->size = 0;
        SW_TRY(sw_stream_read(stream, chunk, &ended));
        SW_TRY(sw_file_append(copy, chunk->data, chunk->size));
    }
    return SW_OK;
}

/* These formats are read out of order, so a pipe or a packed file needs a copy. */
static sw_status locate(sw_input_stream *stream, const char *path, sw_file **copy, sw_path *place)
{
    if (sw_stream_is_plain_file(stream) && strcmp(path, "-") != 0 && realpath(path, place->text))
        return SW_OK;
    SW_TRY(sw_file_open_scratch(NULL, copy));
    sw_file_lend(*copy, place);
    sw_buffer chunk = {0};
    sw_status status = copy_stream(stream, *copy, &chunk);
    sw_buffer_free(&chunk);
    return status;
}

static sw_status emit_rows(sw_reading *reading, const sw_buffer *message, int64_t file_size)
{
    char *at, *end = message->data + message->size;
    double share = (double)strtol(message->data, &at, 10) / PROGRESS_STEPS;
    for (char *next; ++at < end; at = next, reading->file.line++) {
        next = strchrnul(at, '\n');
        sw_record row = {.text = at, .text_size = (size_t)(next - at)};
        SW_TRY(sw_reading_emit(reading, row, true));
    }
    sw_observer_progress(reading->progress, reading->name, (int64_t)(share * (double)file_size),
                         file_size);
    return SW_OK;
}

static sw_status exchange(sw_reading *reading, sw_helper *helper, const char *place,
                          const sw_data_file *file, sw_buffer *message)
{
    SW_TRY(sw_helper_send(helper, place, strlen(place), TIMEOUT_S));
    SW_TRY(sw_helper_send(helper, file->path, strlen(file->path), TIMEOUT_S));
    SW_TRY(sw_helper_receive(helper, message, TIMEOUT_S));
    reading->unit = "row";
    reading->file.line = 1;
    if (message->size > 0) {
        sw_record names = {
            .text = message->data, .text_size = message->size, .names_classes = true};
        SW_TRY(sw_reading_emit(reading, names, true));
    }
    for (;;) {
        SW_TRY(sw_helper_receive(helper, message, TIMEOUT_S));
        if (message->size == 0) return SW_OK;
        SW_TRY(emit_rows(reading, message, file->size));
    }
}

sw_status sw_read_columnar(sw_reading *reading, sw_input_stream *stream, const sw_data_file *file,
                           sw_helper **helper)
{
    if (!*helper) SW_TRY(sw_helper_start("table", "reading Parquet or Arrow", helper));
    sw_file *copy = NULL;
    sw_path place;
    sw_buffer message = {0};
    sw_status status = locate(stream, file->path, &copy, &place);
    if (status == SW_OK) status = exchange(reading, *helper, place.text, file, &message);
    sw_buffer_free(&message);
    sw_file_close(copy);
    return status;
}
