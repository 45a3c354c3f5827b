#include "train/source/turn_end.h"

#include "base/json.h"
#include "base/numbers.h"
#include "data/chat_template.h"
#include "hub/companions.h"
#include "train/source/end_token.h"

/* Leaves `*id` as it is where the template ends a turn with no single token. */
static sw_status ask_template(const sw_source *source, const char *path, int32_t *id)
{
    static const char question[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}";
    sw_chat_template *chat_template;
    sw_rendered_chat chat;
    SW_TRY(sw_chat_template_open(sw_source_tokenizer_folder(source), path, &chat_template));
    sw_status status = sw_chat_template_render(
        chat_template, SW_CHAT_ANSWER, &(sw_chat_record){question, sizeof question - 1}, 1, &chat);
    if (status == SW_OK && !chat.problem) *id = sw_tokenizer_id(source->tokenizer, chat.turn_end);
    sw_chat_template_close(chat_template);
    return status;
}

/* Without that file, transformers takes its tokens from config.json. */
static sw_status read_generation_config(const sw_source *source, json_t **out)
{
    static const char *const keys[] = {"bos_token_id", SW_END_TOKEN_KEY, "pad_token_id"};
    const sw_buffer *file = sw_carried_find(&source->carried, SW_GENERATION_CONFIG_FILE);
    sw_status status = file ? sw_json_parse_file(file, SW_GENERATION_CONFIG_FILE, out) : SW_OK;
    if (*out || status == SW_ERR_MEMORY) return status;
    int failed = !(*out = json_object());
    for (size_t i = 0; i < SW_COUNT_OF(keys); i++) {
        json_t *value = sw_json_member(sw_arch_config(source->arch), keys[i]);
        if (value) failed |= json_object_set(*out, keys[i], value);
    }
    return failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory") : SW_OK;
}

static sw_status list_token(sw_source *source, json_t *config, int32_t id)
{
    SW_TRY(sw_end_token_add(config, source->tokenizer, id));
    return sw_carried_set_json(&source->carried, SW_GENERATION_CONFIG_FILE, config);
}

sw_status sw_turn_end_carry(sw_source *source, const sw_settings *settings,
                            const sw_observer *observer)
{
    if (source->is_follower || !settings->out) return SW_OK;
    int32_t id = SW_NO_TOKEN;
    sw_status status = ask_template(source, settings->reading.chat_template, &id);
    if (status == SW_ERR_INPUT) { /* tokens from the cache need no Python */
        sw_observer_noticef(observer, "warning: the saved model may not name its end of turn: %s",
                            sw_last_error());
        return SW_OK;
    }
    bool is_needed = id != SW_NO_TOKEN && id != source->end_id &&
                     id < sw_arch_get_facts(source->arch)->vocab_size;
    if (status != SW_OK || !is_needed) return status;

    json_t *config = NULL;
    status = read_generation_config(source, &config);
    if (status == SW_OK && !sw_end_token_is_listed(config, id))
        status = list_token(source, config, id);
    json_decref(config);
    return status;
}
