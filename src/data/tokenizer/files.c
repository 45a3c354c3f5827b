/* A tokenizer's files: loading, making and listing them. */
#include "data/tokenizer/pipeline.h"

#include <xxhash.h>

#include "base/file.h"

static const char *const file_names[SW_TOKENIZER_FILE_COUNT] = {
    [SW_TOKENIZER_JSON] = "tokenizer.json",
    [SW_TOKENIZER_CONFIG_JSON] = "tokenizer_config.json",
    [SW_SPECIAL_TOKENS_JSON] = "special_tokens_map.json",
    [SW_ADDED_TOKENS_JSON] = "added_tokens.json",
    [SW_VOCAB_JSON] = "vocab.json",
    [SW_VOCAB_TXT] = "vocab.txt",
    [SW_MERGES_TXT] = "merges.txt",
    [SW_CHAT_TEMPLATE] = "chat_template.jinja"};

/* A tokenizer on its way, and its JSON files parsed. */
typedef struct draft {
    sw_tokenizer *tokenizer;
    json_t *json[SW_TOKENIZER_FILE_COUNT];
} draft;

static sw_status finish(draft *made, sw_status status, sw_tokenizer **out)
{
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++) json_decref(made->json[file]);
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT && status == SW_OK; file++) {
        const sw_buffer *contents = &made->tokenizer->files[file];
        uint64_t *digest = &made->tokenizer->info.digest;
        *digest = XXH3_64bits_withSeed(contents->data, contents->size, *digest);
    }
    *out = status == SW_OK ? made->tokenizer : NULL;
    if (status != SW_OK) sw_tokenizer_destroy(made->tokenizer);
    return status;
}

static sw_status assemble(draft *made)
{
    json_t **json = made->json;
    json_t *settings = json[SW_TOKENIZER_CONFIG_JSON], *roles = json[SW_SPECIAL_TOKENS_JSON];
    if (!settings)
        settings = roles;
    else if (roles && json_object_update_missing(settings, roles) != 0)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory for the tokenizer's settings");
    const sw_buffer *files = made->tokenizer->files;
    json_t **spec = &json[SW_TOKENIZER_JSON], *added = json[SW_ADDED_TOKENS_JSON];
    if (!*spec && files[SW_VOCAB_TXT].data)
        SW_TRY(sw_spec_from_vocab(&files[SW_VOCAB_TXT], settings, added, spec));
    else if (!*spec)
        SW_TRY(
            sw_spec_from_merges(json[SW_VOCAB_JSON], &files[SW_MERGES_TXT], settings, added, spec));
    return sw_tokenizer_assemble(made->tokenizer, *spec, settings);
}

static sw_status load(draft *made, const char *folder)
{
    sw_buffer *files = made->tokenizer->files;
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++) {
        sw_path path;
        SW_TRY(sw_path_format(&path, "%s/%s", folder, file_names[file]));
        if (!sw_path_exists(path.text)) continue;
        SW_TRY(sw_file_read_all(path.text, SW_JSON_FILE_LIMIT_BYTES, &files[file]));
        if (file < SW_VOCAB_TXT)
            SW_TRY(sw_json_parse_file(&files[file], path.text, &made->json[file]));
    }
    if (!sw_tokenizer_in_folder(folder))
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has no tokenizer: no tokenizer.json, vocab.txt or merges.txt", folder);
    int main_file = files[SW_TOKENIZER_JSON].data ? SW_TOKENIZER_JSON
                    : files[SW_VOCAB_TXT].data    ? SW_VOCAB_TXT
                                                  : SW_MERGES_TXT;
    sw_status status = assemble(made);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "%s/%s", folder, file_names[main_file]);
}

bool sw_tokenizer_in_folder(const char *folder)
{
    return sw_dir_has(folder, file_names[SW_TOKENIZER_JSON]) ||
           sw_dir_has(folder, file_names[SW_VOCAB_TXT]) ||
           sw_dir_has(folder, file_names[SW_MERGES_TXT]);
}

sw_status sw_tokenizer_load(const char *folder, sw_tokenizer **out)
{
    draft made = {.tokenizer = sw_calloc(1, sizeof *made.tokenizer)};
    return finish(&made, made.tokenizer ? load(&made, folder) : SW_ERR_MEMORY, out);
}

static sw_status make_files(draft *made, const sw_buffer *vocab_txt)
{
    sw_buffer *files = made->tokenizer->files;
    made->json[SW_TOKENIZER_CONFIG_JSON] =
        json_pack("{ss sb}", "tokenizer_class", "BertTokenizer", "do_lower_case", 1);
    SW_TRY(sw_buffer_append(&files[SW_VOCAB_TXT], vocab_txt->data, vocab_txt->size));
    SW_TRY(assemble(made));
    for (int file = SW_TOKENIZER_JSON; file <= SW_TOKENIZER_CONFIG_JSON; file++) {
        SW_TRY(sw_json_dump(made->json[file], JSON_INDENT(2), &files[file]));
        SW_TRY(sw_buffer_append_text(&files[file], "\n"));
    }
    return SW_OK;
}

sw_status sw_tokenizer_from_vocab(const sw_buffer *vocab_txt, sw_tokenizer **out)
{
    draft made = {.tokenizer = sw_calloc(1, sizeof *made.tokenizer)};
    return finish(&made, made.tokenizer ? make_files(&made, vocab_txt) : SW_ERR_MEMORY, out);
}

sw_status sw_tokenizer_visit_files(const sw_tokenizer *tokenizer, sw_tokenizer_file_fn visit,
                                   void *context)
{
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++)
        if (tokenizer->files[file].data)
            SW_TRY(visit(context, file_names[file], &tokenizer->files[file]));
    return SW_OK;
}
