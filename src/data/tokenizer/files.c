/* A tokenizer's files: loading, making and listing them. */
#include "data/tokenizer/pipeline.h"

#include <xxhash.h>

#include "base/file.h"
#include "data/tokenizer/classes.h"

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
    json_t *model_config;
} draft;

static sw_status finish(draft *made, sw_status status, sw_tokenizer **out)
{
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++) json_decref(made->json[file]);
    json_decref(made->model_config);
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT && status == SW_OK; file++) {
        const sw_buffer *contents = &made->tokenizer->files[file];
        uint64_t *digest = &made->tokenizer->info.digest;
        *digest = XXH3_64bits_withSeed(contents->data, contents->size, *digest);
    }
    *out = status == SW_OK ? made->tokenizer : NULL;
    if (status != SW_OK) sw_tokenizer_destroy(made->tokenizer);
    return status;
}

static sw_status out_of_memory(void)
{
    return SW_FAIL(SW_ERR_MEMORY, "out of memory for the tokenizer's settings");
}

/* The older files say nothing of how text is split, so their class must be one that we know. */
static sw_status read_older_files(draft *made, const char **name)
{
    const sw_buffer *files = made->tokenizer->files;
    json_t **spec = &made->json[SW_TOKENIZER_JSON];
    bool is_wordpiece = files[SW_VOCAB_TXT].data != NULL;
    if (!*name || strcmp(*name, SW_GENERIC_CLASS) == 0)
        *name = sw_class_name_stated(made->json[SW_TOKENIZER_CONFIG_JSON], made->model_config);
    if (!*name) *name = is_wordpiece ? "BertTokenizer" : "GPT2Tokenizer";
    if (!sw_class_find(*name, is_wordpiece ? SW_VOCAB_WORDPIECE : SW_VOCAB_BYTE_PAIRS))
        return SW_FAIL(SW_ERR_INPUT, "the tokenizer_class %s is not supported; " SW_CONVERT_ADVICE,
                       *name);
    if (is_wordpiece) return sw_spec_from_vocab(&files[SW_VOCAB_TXT], spec);
    return sw_spec_from_merges(made->json[SW_VOCAB_JSON], &files[SW_MERGES_TXT], spec);
}

static sw_status add_default_roles(json_t *settings, const sw_tokenizer_class *class)
{
    for (size_t i = 0; i < SW_ROLE_COUNT; i++) {
        const char *role = sw_role_names[i], *token = class->default_roles[i];
        if (token && !json_object_get(settings, role) &&
            json_object_set_new(settings, role, json_string(token)) != 0)
            return out_of_memory();
    }
    return SW_OK;
}

static bool gives_types(const json_t *settings, const sw_tokenizer_class *class)
{
    const json_t *inputs = sw_json_member(settings, "model_input_names");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const char *input = json_string_value(json_array_get(inputs, i));
        if (input && strcmp(input, "token_type_ids") == 0) return true;
    }
    return !inputs && class && class->gives_types;
}

/* Changes the parsed files into what transformers would load. */
static sw_status assemble(draft *made)
{
    sw_tokenizer *tokenizer = made->tokenizer;
    json_t **json = made->json;
    const char *name = sw_class_name_chosen(json[SW_TOKENIZER_CONFIG_JSON], made->model_config);
    bool is_older = !json[SW_TOKENIZER_JSON];
    if (is_older) SW_TRY(read_older_files(made, &name));
    if (!json[SW_TOKENIZER_CONFIG_JSON]) json[SW_TOKENIZER_CONFIG_JSON] = json_object();
    json_t *spec = json[SW_TOKENIZER_JSON], *settings = json[SW_TOKENIZER_CONFIG_JSON];
    json_t *roles = json[SW_SPECIAL_TOKENS_JSON];
    if (!settings || (roles && json_object_update_missing(settings, roles) != 0))
        return out_of_memory();

    /* A class for another kind of vocabulary would make nonsense of it. */
    const sw_tokenizer_class *class = sw_class_find(name, sw_vocab_kind_of(spec));
    SW_TRY(sw_gather_added_tokens(spec, settings, class, json[SW_ADDED_TOKENS_JSON]));
    if (class) SW_TRY(add_default_roles(settings, class));
    /* Beside a tokenizer.json, transformers passes over add_bos_token and add_eos_token. */
    if (is_older) SW_TRY(sw_add_start_and_end(spec, settings));
    if (class) SW_TRY(class->build(spec, settings));
    SW_TRY(sw_tokenizer_assemble(tokenizer, spec, settings));
    tokenizer->info.spaces_words = class && class->spaces_words;
    if (!name) return SW_OK;
    if (strcmp(name, SW_GENERIC_CLASS) == 0)
        name = "PreTrainedTokenizerFast"; /* in transformers 4 too */
    snprintf(tokenizer->info.class_name, sizeof tokenizer->info.class_name, "%s", name);
    if (!gives_types(settings, class)) tokenizer->info.pair_has_types = false;
    return SW_OK;
}

static sw_status refuse_folder(const char *folder)
{
    if (sw_dir_has(folder, "tokenizer.model") || sw_dir_has(folder, "spiece.model") ||
        sw_dir_has(folder, "sentencepiece.bpe.model"))
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has its tokenizer only as a SentencePiece .model file, which is not "
                       "supported; " SW_CONVERT_ADVICE,
                       folder);
    return SW_FAIL(SW_ERR_INPUT, "%s has no tokenizer: no tokenizer.json, vocab.txt or merges.txt",
                   folder);
}

static sw_status load(draft *made, const char *folder, const char *model_folder)
{
    sw_buffer *files = made->tokenizer->files;
    sw_path path;
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++) {
        SW_TRY(sw_path_format(&path, "%s/%s", folder, file_names[file]));
        if (!sw_path_exists(path.text)) continue;
        SW_TRY(sw_file_read_all(path.text, SW_JSON_FILE_LIMIT_BYTES, &files[file]));
        if (file < SW_VOCAB_TXT)
            SW_TRY(sw_json_parse_file(&files[file], path.text, &made->json[file]));
    }
    if (!sw_tokenizer_in_folder(folder)) return refuse_folder(folder);
    SW_TRY(sw_path_format(&path, "%s/config.json", model_folder));
    if (sw_path_exists(path.text)) SW_TRY(sw_json_read(path.text, &made->model_config));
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
    return sw_tokenizer_load_for(folder, folder, out);
}

sw_status sw_tokenizer_load_for(const char *folder, const char *model_folder, sw_tokenizer **out)
{
    draft made = {.tokenizer = sw_calloc(1, sizeof *made.tokenizer)};
    return finish(&made, made.tokenizer ? load(&made, folder, model_folder) : SW_ERR_MEMORY, out);
}

static sw_status make_files(draft *made, const sw_buffer *vocab_txt)
{
    sw_buffer *files = made->tokenizer->files;
    made->json[SW_TOKENIZER_CONFIG_JSON] =
        json_pack("{ss sb}", "tokenizer_class", "BertTokenizer", "do_lower_case", 1);
    SW_TRY(sw_buffer_append(&files[SW_VOCAB_TXT], vocab_txt->data, vocab_txt->size));
    SW_TRY(sw_spec_from_learned(&files[SW_VOCAB_TXT], &made->json[SW_TOKENIZER_JSON]));
    for (int file = SW_TOKENIZER_JSON; file <= SW_TOKENIZER_CONFIG_JSON; file++) {
        SW_TRY(sw_json_dump(made->json[file], JSON_INDENT(2), &files[file]));
        SW_TRY(sw_buffer_append_text(&files[file], "\n"));
    }
    return assemble(made);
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
