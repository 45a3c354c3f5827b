#include "train/chat_prompt.h"

#include "base/json.h"
#include "comm/comm.h"
#include "data/chat_template.h"

static sw_status write_record(const char *system, const char *user, sw_buffer *out)
{
    json_error_t error;
    json_t *chat =
        system
            ? json_pack_ex(&error, 0, "{s[{ssss}{ssss}]}", "messages", "role", "system", "content",
                           system, "role", "user", "content", user)
            : json_pack_ex(&error, 0, "{s[{ssss}]}", "messages", "role", "user", "content", user);
    if (!chat && json_error_code(&error) == json_error_invalid_utf8)
        return SW_FAIL(SW_ERR_INPUT, "the text is not valid UTF-8");
    sw_status status = sw_json_dump(chat, JSON_COMPACT, out);
    json_decref(chat);
    return status;
}

static sw_status render(sw_chat_template *chat_template, const sw_buffer *record,
                        const sw_observer *observer, sw_chat_prompt *out)
{
    sw_rendered_chat chat;
    SW_TRY(sw_chat_template_render(chat_template, SW_CHAT_ANSWER,
                                   &(sw_chat_record){record->data, record->size}, 1, &chat));
    if (chat.problem) return SW_FAIL(SW_ERR_INPUT, "--chat: %s", chat.problem);
    if (chat.warning) sw_observer_noticef(observer, "warning: %s", chat.warning);
    SW_TRY(sw_buffer_append(&out->text, chat.text, chat.text_size));
    return sw_buffer_append_text(&out->turn_end, chat.turn_end);
}

sw_status sw_chat_prompt_make(const sw_job *job, const sw_settings *settings, const char *system,
                              const char *user, const sw_observer *observer, sw_chat_prompt *out)
{
    sw_status status = SW_OK;
    if (sw_comm_rank(job->comm) == 0) {
        sw_buffer record = {0};
        sw_chat_template *chat_template;
        status = sw_chat_template_open(sw_source_tokenizer_folder(&job->source),
                                       settings->reading.chat_template, &chat_template);
        if (status == SW_OK) status = write_record(system, user, &record);
        if (status == SW_OK) status = render(chat_template, &record, observer, out);
        sw_chat_template_close(chat_template);
        sw_buffer_free(&record);
    }
    SW_TRY(sw_pass_on(job->comm, (sw_call){"rendering the chat", 0}, status, &out->text));
    return sw_pass_on(job->comm, (sw_call){"rendering the chat", 1}, SW_OK, &out->turn_end);
}

void sw_chat_prompt_free(sw_chat_prompt *prompt)
{
    sw_buffer_free(&prompt->text);
    sw_buffer_free(&prompt->turn_end);
}
