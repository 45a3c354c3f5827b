#include <stdio.h>

#include "base/cpu.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "data/encode.h"
#include "train/source/locate.h"
#include "train/source/source.h"

typedef struct encoder {
    sw_tokenizer *tokenizer;
    sw_file_list list;
    sw_survey survey;
    sw_buffer line;
} encoder;

/* Writes a comma after each. printf() would take as long as the tokenizing. */
static char *write_ids(char *out, const int32_t *ids, size_t count)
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

static sw_status print_record(void *context, const sw_encoded_record *record)
{
    encoder *state = context;
    sw_tokenizer_info around = {0};
    if (record->kind != SW_RECORD_TOKENS) around = *sw_tokenizer_get_info(state->tokenizer);
    size_t count = around.prefix.count + record->count + around.suffix.count;
    SW_TRY(sw_buffer_resize(&state->line, count * strlen("-2147483648,") + strlen("[]\n")));
    char *end = stpcpy(state->line.data, "[");
    end = write_ids(end, around.prefix.items, around.prefix.count);
    end = write_ids(end, record->ids, record->count);
    end = write_ids(end, around.suffix.items, around.suffix.count);
    end = stpcpy(end - (count > 0), "]\n");
    size_t size = (size_t)(end - state->line.data);
    if (fwrite(state->line.data, 1, size, stdout) == size) return SW_OK;
    return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot write to standard output");
}

static sw_status tokenize(const cli_options *options, const sw_observer *observer, encoder *state)
{
    const sw_settings *settings = &options->settings;
    if (sw_names_preset(settings->model))
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--model %s is a preset, and has no tokenizer until it is trained; give a "
                       "run's model folder",
                       settings->model);
    sw_path folder;
    sw_hub_options hub = {.skip_weights = true, .observer = *observer};
    SW_TRY(sw_locate_model(settings->model, &hub, &folder));
    SW_TRY(sw_tokenizer_load(folder.text, &state->tokenizer));

    const char *standard_input = "-";
    sw_paths paths = options->operands.count ? options->operands : (sw_paths){&standard_input, 1};
    sw_data_source files = sw_data_source_of(settings, &paths, observer);
    files.observer.progress = NULL; /* a bar would run into the output */
    SW_TRY(sw_file_list_make(&files, &state->list));
    int thread_count = options->thread_count ? (int)options->thread_count : sw_cpu_usable_cores();
    SW_TRY(sw_records_encode(&files, &state->list, state->tokenizer, thread_count, &state->survey,
                             print_record, state));
    sw_survey_tell(&state->survey, &files);
    return SW_OK;
}

int cli_tokenize(const cli_options *options)
{
    cli_console console = cli_console_open();
    sw_observer observer = cli_console_observer(&console);
    encoder state = {0};
    sw_status status = tokenize(options, &observer, &state);
    sw_buffer_free(&state.line);
    sw_survey_free(&state.survey);
    sw_file_list_free(&state.list);
    sw_tokenizer_destroy(state.tokenizer);
    return cli_finish(&console, status);
}
