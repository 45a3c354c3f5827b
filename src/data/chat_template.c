/* The helper's first message is the folder and the path, with a zero byte between them. Each later
 * one is a purpose, and then each record after its size. It answers record by record, up to the
 * first with a problem. All numbers are uint32_t. */
#include "data/chat_template.h"

#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "data/helper/helper.h"

/* Raise it when the helper starts to render some chat differently, so that caches are made anew. */
#define RENDERING_VERSION 1
/* The helper limits a chat's processor time itself, but can't interrupt all of Python. */
#define ANSWER_TIMEOUT_S 120

/* An answer is this, the spans, and the texts with a zero byte between each two. */
typedef struct answer_head {
    uint32_t span_count;
    uint32_t problem_size, warning_size, text_size, prompt_size, turn_end_size;
} answer_head;

struct sw_chat_template {
    sw_buffer places; /* the first message */
    uint64_t digest;
    bool exists;
    sw_helper *helper;
    sw_buffer request;
    sw_buffer *answers;
    size_t answer_count, answer_capacity;
};

sw_status sw_chat_template_read(const char *path, sw_buffer *out)
{
    const char *suffix = strrchr(sw_path_name(path), '.');
    if (suffix && strcmp(suffix, ".json") == 0)
        return SW_FAIL(SW_ERR_INPUT,
                       "--chat-template takes a Jinja file, and %s is JSON; save its "
                       "\"chat_template\" as a file of its own",
                       path);
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return SW_FAIL(SW_ERR_INPUT, "--chat-template %s is not a regular file; save it to one",
                       path);
    sw_status status = sw_file_read_all(path, SW_CHAT_TEMPLATE_LIMIT_BYTES, out);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "--chat-template");
}

static void add_to_digest(sw_chat_template *self, const sw_buffer *contents)
{
    self->digest = XXH3_64bits_withSeed(contents->data, contents->size, self->digest);
}

static bool names_a_template(const sw_buffer *json)
{
    const char *key = "\"chat_template\"", *found = strstr(json->data, key);
    if (found) found += strlen(key) + strspn(found + strlen(key), ": \t\r\n");
    return found && *found != 'n'; /* null */
}

static sw_status digest_files(sw_chat_template *self, const char *folder, const char *path,
                              sw_buffer *contents)
{
    static const char *const files[] = {SW_CHAT_TEMPLATE_FILE,
                                        "additional_chat_templates/default.jinja",
                                        "additional_chat_templates/tool_use.jinja",
                                        "chat_template.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json"};
    self->digest = RENDERING_VERSION;
    self->exists = path != NULL;
    if (path) SW_TRY(sw_chat_template_read(path, contents));
    add_to_digest(self, contents);
    for (size_t i = 0; folder && i < SW_COUNT_OF(files); i++) {
        sw_path file;
        SW_TRY(sw_path_format(&file, "%s/%s", folder, files[i]));
        SW_TRY(sw_buffer_resize(contents, 0));
        if (sw_path_exists(file.text))
            SW_TRY(sw_file_read_all(file.text, SW_JSON_FILE_LIMIT_BYTES, contents));
        add_to_digest(self, contents);
        self->exists |=
            strstr(files[i], ".jinja") ? contents->size > 0 : names_a_template(contents);
    }
    return SW_OK;
}

static sw_status note_places(sw_buffer *places, const char *folder, const char *path)
{
    if (folder) SW_TRY(sw_buffer_append_text(places, folder));
    SW_TRY(sw_buffer_append(places, "", 1));
    return path ? sw_buffer_append_text(places, path) : SW_OK;
}

sw_status sw_chat_template_open(const char *folder, const char *path, sw_chat_template **out)
{
    *out = NULL;
    sw_chat_template *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    if (folder && !folder[0]) folder = NULL;
    sw_buffer contents = {0};
    sw_status status = digest_files(self, folder, path, &contents);
    sw_buffer_free(&contents);
    if (status == SW_OK) status = note_places(&self->places, folder, path);
    if (status == SW_OK)
        *out = self;
    else
        sw_chat_template_close(self);
    return status;
}

static void forget_answers(sw_chat_template *self)
{
    while (self->answer_count > 0) sw_buffer_free(&self->answers[--self->answer_count]);
}

void sw_chat_template_close(sw_chat_template *chat_template)
{
    if (!chat_template) return;
    sw_helper_stop(chat_template->helper);
    forget_answers(chat_template);
    sw_free(chat_template->answers);
    sw_buffer_free(&chat_template->request);
    sw_buffer_free(&chat_template->places);
    sw_free(chat_template);
}

bool sw_chat_template_exists(const sw_chat_template *chat_template)
{
    return chat_template->exists;
}

uint64_t sw_chat_template_digest(const sw_chat_template *chat_template)
{
    return chat_template->digest;
}

static sw_status append_number(sw_buffer *out, size_t number)
{
    return sw_buffer_append(out, &(uint32_t){(uint32_t)number}, sizeof(uint32_t));
}

static sw_status ask(sw_chat_template *self, sw_chat_purpose purpose, const sw_chat_record *records,
                     size_t count)
{
    if (!self->helper) {
        SW_TRY(sw_helper_start("chat", "rendering chats", &self->helper));
        SW_TRY(
            sw_helper_send(self->helper, self->places.data, self->places.size, ANSWER_TIMEOUT_S));
    }
    SW_TRY(sw_buffer_resize(&self->request, 0));
    SW_TRY(append_number(&self->request, purpose));
    for (size_t i = 0; i < count; i++) {
        SW_TRY(append_number(&self->request, records[i].size));
        SW_TRY(sw_buffer_append(&self->request, records[i].json, records[i].size));
    }
    return sw_helper_send(self->helper, self->request.data, self->request.size, ANSWER_TIMEOUT_S);
}

static const char *take_text(const char **next, uint32_t size)
{
    const char *text = *next;
    *next += (size_t)size + 1;
    return text;
}

static sw_status unpack(const sw_buffer *answer, sw_rendered_chat *out)
{
    answer_head head = {0};
    if (answer->size >= sizeof head) memcpy(&head, answer->data, sizeof head);
    size_t texts_at = sizeof head + head.span_count * sizeof(sw_byte_span);
    if (answer->size != texts_at + head.problem_size + 1 + head.warning_size + 1 + head.text_size +
                            1 + head.prompt_size + 1 + head.turn_end_size)
        return SW_FAIL(SW_ERR_SYSTEM, "the helper's rendering of a chat is malformed");
    const char *next = answer->data + texts_at;
    const char *problem = take_text(&next, head.problem_size);
    const char *warning = take_text(&next, head.warning_size);
    *out = (sw_rendered_chat){.problem = *problem ? problem : NULL,
                              .warning = *warning ? warning : NULL,
                              .text_size = head.text_size,
                              .prompt_size = head.prompt_size,
                              .spans = (const void *)(answer->data + sizeof head),
                              .span_count = head.span_count};
    out->text = take_text(&next, head.text_size);
    out->prompt = take_text(&next, head.prompt_size);
    out->turn_end = next;
    return SW_OK;
}

static void stop_helper(sw_chat_template *self)
{
    sw_helper_stop(self->helper);
    self->helper = NULL;
}

static sw_status take_answer(sw_chat_template *self, size_t *total_size, sw_rendered_chat *out)
{
    sw_buffer *answer = &self->answers[self->answer_count++];
    *answer = (sw_buffer){0};
    sw_status status = sw_helper_receive(self->helper, answer, ANSWER_TIMEOUT_S);
    if (status == SW_OK && (*total_size += answer->size) > SW_HELPER_MAX_MESSAGE_BYTES)
        status = SW_FAIL(SW_ERR_INPUT,
                         "the chat template writes more than the limit of %d bytes for %zu chats",
                         SW_HELPER_MAX_MESSAGE_BYTES, self->answer_count);
    if (status != SW_ERR_INPUT) return status == SW_OK ? unpack(answer, out) : status;

    /* This record is what it died of. */
    SW_TRY(sw_buffer_resize(answer, 0));
    SW_TRY(sw_buffer_append_text(answer, sw_last_error()));
    out->problem = answer->data;
    stop_helper(self);
    return SW_OK;
}

sw_status sw_chat_template_render(sw_chat_template *chat_template, sw_chat_purpose purpose,
                                  const sw_chat_record *records, size_t count,
                                  sw_rendered_chat *rendered)
{
    if (count == 0) return SW_OK;
    memset(rendered, 0, count * sizeof *rendered);
    forget_answers(chat_template);
    SW_TRY(sw_reserve(&chat_template->answers, &chat_template->answer_capacity, count,
                      sizeof *chat_template->answers));
    size_t total_size = 0;
    sw_status status = ask(chat_template, purpose, records, count);
    for (size_t i = 0; status == SW_OK && i < count; i++) {
        status = take_answer(chat_template, &total_size, &rendered[i]);
        if (rendered[i].problem) break;
    }
    if (status != SW_OK) stop_helper(chat_template);
    return status;
}
