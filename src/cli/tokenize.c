#include <stdio.h>

#include "base/cpu.h"
#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/samples.h"
#include "data/encode.h"
#include "train/source/locate.h"
#include "train/source/source.h"

typedef struct encoder {
    sw_tokenizer *tokenizer;
    sw_chat_template *chat_template;
    sw_file_list list;
    sw_survey survey;
    sw_buffer line;
} encoder;

static sw_status print_record(void *context, const sw_encoded_record *record)
{
    encoder *state = context;
    sw_tokenizer_info around = {0};
    if (record->kind != SW_RECORD_TOKENS && record->kind != SW_RECORD_CHAT)
        around = *sw_tokenizer_get_info(state->tokenizer);
    size_t count = around.prefix.count + record->count + around.suffix.count;
    SW_TRY(sw_buffer_resize(&state->line, count * CLI_ID_BYTES + strlen("[]\n")));
    char *end = stpcpy(state->line.data, "[");
    end = cli_write_ids(end, around.prefix.items, around.prefix.count);
    end = cli_write_ids(end, record->ids, record->count);
    end = cli_write_ids(end, around.suffix.items, around.suffix.count);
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
    static const char *const of_samples[] = {"--seq-len", "--task", "--new-head", "--label-column",
                                             "--pair-column"};
    for (size_t i = 0; i < SW_COUNT_OF(of_samples) && !options->prints_labels; i++)
        if (cli_options_has(options, of_samples[i]))
            return SW_FAIL(SW_ERR_ARGUMENT, "%s needs --labels", of_samples[i]);
    sw_path folder;
    sw_hub_options hub = {.skip_weights = true, .observer = *observer};
    SW_TRY(sw_locate_model(settings->model, &hub, &folder));

    const char *standard_input = "-";
    sw_paths paths = options->operands.count ? options->operands : (sw_paths){&standard_input, 1};
    int thread_count = options->thread_count ? (int)options->thread_count : sw_cpu_usable_cores();
    if (options->prints_labels)
        return cli_print_samples(options, &folder, &paths, thread_count, observer);

    if (sw_adapter_in_folder(folder.text) && !sw_tokenizer_in_folder(folder.text)) {
        sw_path adapter = folder, base_name;
        SW_TRY(sw_locate_base(adapter.text, &hub, &base_name, &folder));
    }
    SW_TRY(sw_tokenizer_load(folder.text, &state->tokenizer));
    sw_data_source files = sw_data_source_of(settings, &paths, observer);
    files.observer.progress = NULL; /* a bar would run into the output */
    SW_TRY(sw_chat_template_open(folder.text, files.chat_template, &state->chat_template));
    SW_TRY(sw_file_list_make(&files, &state->list));
    SW_TRY(sw_records_encode(&files, &state->list, state->tokenizer, state->chat_template,
                             thread_count, &state->survey, print_record, state));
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
    sw_chat_template_close(state.chat_template);
    sw_tokenizer_destroy(state.tokenizer);
    return cli_finish(&console, status);
}
