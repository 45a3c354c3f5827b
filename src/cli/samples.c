#include "cli/samples.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "train/job/feed.h"

/* For the keys, and a sample's one label. */
#define FRAME_BYTES 128

/* printf() would take as long as the tokenizing. */
char *cli_write_ids(char *out, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char digits[10];
        int length = 0;
        uint32_t value = ids[i] < 0 ? -(uint32_t)ids[i] : (uint32_t)ids[i];
        do digits[length++] = (char)('0' + value % 10);
        while (value /= 10);
        if (ids[i] < 0) *out++ = '-';
        while (length > 0) *out++ = digits[--length];
        *out++ = ',';
    }
    return out;
}

static char *close_list(char *out)
{
    return stpcpy(out - (out[-1] == ','), "]");
}

static char *write_token_types(char *out, int32_t second_start, int32_t length)
{
    out = stpcpy(out, ",\"token_type_ids\":[");
    for (int32_t i = 0; i < length; i++) out = stpcpy(out, i < second_start ? "0," : "1,");
    return close_list(out);
}

/* A batch has each row's next token, and transformers takes labels before that shift. */
static char *write_unshifted(char *out, const sw_feed *feed, const sw_batch *batch)
{
    const sw_dataset *dataset = sw_feed_dataset(feed);
    sw_sample sample = sw_dataset_sample(dataset, batch->sample_ids[0]);
    out = cli_write_ids(out, sample.labels ? sample.labels : sample.ids, 1);
    sw_dataset_release(dataset, &sample);
    return cli_write_ids(out, batch->labels, (size_t)batch->offsets[1] - 1);
}

static char *write_labels(char *out, const sw_task *task, const sw_feed *feed,
                          const sw_batch *batch)
{
    out = stpcpy(out, ",\"labels\":");
    if (task->has_values) return out + snprintf(out, 32, "%.9g", (double)batch->values[0]);
    if (task->head == SW_HEAD_SEQUENCE) return cli_write_ids(out, batch->labels, 1) - 1;
    out = stpcpy(out, "[");
    if (task->head == SW_HEAD_NEXT_TOKEN) return close_list(write_unshifted(out, feed, batch));
    return close_list(cli_write_ids(out, batch->labels, (size_t)batch->offsets[1]));
}

static sw_status print_feed(const sw_task *task, sw_feed *feed, sw_buffer *line)
{
    for (int64_t index = 0; index < sw_feed_info(feed)->sample_count; index++) {
        sw_batch batch = sw_feed_microbatch(feed, (sw_stretch){.first = index, .count = 1}, 0);
        int32_t length = batch.offsets[1];
        SW_TRY(sw_buffer_resize(line, 3 * CLI_ID_BYTES * (size_t)length + FRAME_BYTES));
        char *end = stpcpy(line->data, "{\"input_ids\":[");
        end = close_list(cli_write_ids(end, batch.token_ids, (size_t)length));
        if (batch.second_starts && batch.second_starts[0] < length)
            end = write_token_types(end, batch.second_starts[0], length);
        end = stpcpy(write_labels(end, task, feed, &batch), "}\n");
        size_t size = (size_t)(end - line->data);
        if (fwrite(line->data, 1, size, stdout) != size)
            return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot write to standard output");
    }
    return SW_OK;
}

sw_status cli_print_samples(const cli_options *options, const sw_path *folder,
                            const sw_paths *paths, int thread_count, const sw_observer *observer)
{
    sw_settings settings = options->settings;
    settings.no_shuffle = true;
    sw_source source = {.folder = *folder, .shows_training = true};
    sw_feed *feed = NULL;
    sw_buffer line = {0};
    sw_status status = sw_source_open(&source, &settings, observer);
    if (status == SW_OK && !sw_source_takes_tokens(&source))
        status = SW_FAIL(SW_ERR_INPUT, "--model %s takes images, not tokens", settings.model);
    if (status == SW_OK)
        status = sw_feed_create(&source, &settings, paths, thread_count, observer, NULL, &feed);
    if (status == SW_OK && source.awaits_labels)
        status = sw_source_adopt_labels(&source, &settings, sw_feed_labels(feed));
    if (status == SW_OK) status = print_feed(source.task, feed, &line);
    sw_buffer_free(&line);
    sw_feed_destroy(feed);
    sw_source_close(&source);
    return status;
}
