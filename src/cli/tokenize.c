#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "train/locate.h"
#include "train/source.h"

typedef struct encoder {
    sw_tokenizer *tokenizer;
    sw_ids ids;
} encoder;

static sw_status print_record(void *context, const sw_record *record)
{
    encoder *state = context;
    state->ids.count = 0;
    SW_TRY(record->text ? sw_tokenizer_encode(state->tokenizer, record->text, record->text_size,
                                              true, &state->ids)
                        : sw_ids_append(&state->ids, record->ids, record->id_count));
    putchar('[');
    for (size_t i = 0; i < state->ids.count; i++)
        printf("%s%" PRId32, i ? "," : "", state->ids.items[i]);
    puts("]");
    return SW_OK;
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
    return sw_records_visit(&files, print_record, state);
}

int cli_tokenize(const cli_options *options)
{
    cli_console console = cli_console_open();
    sw_observer observer = cli_console_observer(&console);
    encoder state = {0};
    sw_status status = tokenize(options, &observer, &state);
    sw_ids_free(&state.ids);
    sw_tokenizer_destroy(state.tokenizer);
    return cli_finish(&console, status);
}
