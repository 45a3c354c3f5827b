/* The commands that read checkpoints: inspect and export. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "checkpoint/reader.h"
#include "checkpoint/series.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/streams.h"
#include "train/reports/format.h"
#include "train/saving/description.h"
#include "train/saving/export.h"
#include "train/saving/output.h"
#include "train/saving/recipe.h"
#include "train/saving/saver.h"

/* `path` is a checkpoint, a folder of them, or a run's --out, which means its newest. */
static sw_status open_checkpoint(const char *path, sw_checkpoint **out)
{
    *out = NULL;
    sw_path folder, newest;
    bool is_run = sw_dir_has(path, SW_OUTPUT_CHECKPOINTS);
    SW_TRY(sw_path_format(&folder, "%s%s", path, is_run ? "/" SW_OUTPUT_CHECKPOINTS : ""));
    if (sw_path_exists(path) && !sw_path_is_dir(path))
        return SW_FAIL(SW_ERR_INPUT, "%s is a file, and a checkpoint is a folder", path);
    sw_series series = {0};
    sw_status status =
        sw_dir_has(path, SW_MANIFEST_FILE) ? SW_OK : sw_series_list(folder.text, &series);
    if (status == SW_OK && series.count > 0)
        status = sw_path_format(&newest, "%s/%s", folder.text, series.members[0].name);
    else if (status == SW_OK && (is_run || sw_dir_has(path, SW_OUTPUT_METRICS)))
        status = SW_FAIL(SW_ERR_INPUT, "%s has no checkpoint", path);
    if (status == SW_OK) status = sw_checkpoint_open(series.count > 0 ? newest.text : path, out);
    sw_series_free(&series);
    return status;
}

static sw_status print_json(json_t *description)
{
    SW_TRY(sw_recipe_add_aliases(json_object_get(description, "state")));
    sw_buffer text = {0};
    sw_status status = sw_json_dump(
        description, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15), &text);
    if (status == SW_OK) puts(text.data);
    sw_buffer_free(&text);
    return status;
}

static int64_t count_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_items(const char *title, const char *name, json_t *items, bool is_recipe)
{
    if (json_object_size(items) == 0) return;
    cli_print("%s%s", title, name);
    putchar('\n');
    const char *key;
    json_t *value;
    json_object_foreach (items, key, value) {
        if (json_is_object(value)) continue;
        cli_print("  %-22s ", is_recipe ? sw_recipe_title(key) : key);
        json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
        putchar('\n');
    }
}

static void print_text(const sw_checkpoint *checkpoint, json_t *description)
{
    const char *name;
    json_t *value, *state = json_object_get(description, "state");
    int64_t rank_count = count_of(description, "ranks");
    cli_print("%s", sw_checkpoint_path(checkpoint));
    printf(": %s, saved by %" PRId64 " rank%s in format version %" PRId64 "\n",
           sw_format_bytes(count_of(description, "bytes")).text, rank_count, sw_plural(rank_count),
           count_of(description, "format_version"));
    puts("Parts");
    json_object_foreach (json_object_get(description, "parts"), name, value) {
        cli_print("  %-26s", name);
        printf(" %6s tensor%-1s %10s\n", sw_format_count(count_of(value, "tensors")).text,
               sw_plural(count_of(value, "tensors")),
               sw_format_bytes(count_of(value, "bytes")).text);
    }
    json_object_foreach (json_object_get(description, "optimizers"), name, value)
        print_items("Optimizer: ", name, value, false);
    print_items("Base", "", json_object_get(description, "base"), false);
    print_items("State", "", state, false);
    print_items("Settings", "", json_object_get(state, SW_RECIPE_MEMBER), true);
    fputs("Files", stdout);
    for (int i = 0; sw_checkpoint_file_name(checkpoint, i); i++)
        printf("%s%s", i ? ", " : "\n  ", sw_checkpoint_file_name(checkpoint, i));
    puts(sw_checkpoint_file_name(checkpoint, 0) ? "" : "\n  none");
    puts("All checksums match.");
}

int cli_inspect(const cli_options *options)
{
    cli_console console = cli_console_open();
    sw_checkpoint *checkpoint;
    json_t *description = NULL;
    sw_status status = open_checkpoint(options->operands.items[0], &checkpoint);
    if (status == SW_OK) status = sw_checkpoint_verify(checkpoint, NULL);
    if (status == SW_OK) status = sw_describe_checkpoint(checkpoint, &description);
    if (status == SW_OK && options->json) status = print_json(description);
    if (status == SW_OK && !options->json) print_text(checkpoint, description);
    json_decref(description);
    sw_checkpoint_close(checkpoint);
    return cli_finish(&console, status);
}

int cli_export(const cli_options *options)
{
    cli_console console = cli_console_open();
    const sw_settings *settings = &options->settings;
    sw_checkpoint *checkpoint;
    sw_status status = open_checkpoint(options->operands.items[0], &checkpoint);
    sw_observer observer = cli_console_observer(&console);
    if (status == SW_OK)
        status = sw_export_checkpoint(checkpoint, options->exports_ema, settings, &observer);
    if (status == SW_OK && !sw_dir_has(settings->out, SW_CONFIG_FILE))
        cli_warn(&console, "the checkpoint has no config.json, which transformers needs");
    if (status == SW_OK)
        cli_say(&console, "Saved %s from %s", settings->out, sw_checkpoint_path(checkpoint));
    if (status == SW_OK && sw_checkpoint_has_part(checkpoint, SW_PART_ADAPTER))
        cli_say(&console, "That is the merged model, and %s/" SW_OUTPUT_ADAPTER " is the adapter",
                settings->out);
    sw_checkpoint_close(checkpoint);
    return cli_finish(&console, status);
}
