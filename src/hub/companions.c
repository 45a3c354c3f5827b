#include "hub/companions.h"

#include <string.h>

#include "base/file.h"
#include "base/json.h"

const char *const sw_companion_files[] = {SW_GENERATION_CONFIG_FILE,
                                          "tokenizer.model", /* which converters to GGUF read */
                                          "chat_template.json",
                                          (SW_TEMPLATES_FOLDER "/tool_use.jinja"),
                                          SW_MODULES_FILE,
                                          "sentence_bert_config.json",
                                          "config_sentence_transformers.json",
                                          NULL};

static bool is_transformer(const json_t *module)
{
    const char *type = json_string_value(json_object_get(module, "type"));
    const char *last = type ? strrchr(type, '.') : NULL;
    return last && strcmp(last, ".Transformer") == 0;
}

sw_status sw_companions_visit_modules(const char *folder,
                                      sw_status (*visit)(void *context, const char *path),
                                      void *context)
{
    sw_path path;
    sw_buffer text = {0};
    SW_TRY(sw_path_format(&path, "%s/" SW_MODULES_FILE, folder));
    if (!sw_path_exists(path.text)) return SW_OK;
    sw_status status = sw_file_read_all(path.text, SW_JSON_FILE_LIMIT_BYTES, &text);
    /* A file that isn't a list is some other program's, and names no module. */
    errno = 0;
    json_t *modules = status == SW_OK ? json_loadb(text.data, text.size, 0, NULL) : NULL;
    if (!modules && errno == ENOMEM) status = SW_FAIL(SW_ERR_MEMORY, "out of memory");
    for (size_t i = 0; status == SW_OK && i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        const char *inside = json_string_value(json_object_get(module, "path"));
        if (inside && inside[0] && !is_transformer(module)) status = visit(context, inside);
    }
    json_decref(modules);
    sw_buffer_free(&text);
    return status;
}
