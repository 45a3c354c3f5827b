/* The added tokens of a tokenizer's files, in one list. */
#include "data/tokenizer/classes.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "data/tokenizer/pipeline.h"

typedef struct gathering {
    const json_t *vocab;
    json_t *list, *by_content;
    json_int_t next_id;
    bool resets_special_ones;
} gathering;

static sw_status out_of_memory(void)
{
    return SW_FAIL(SW_ERR_MEMORY, "out of memory for the added tokens");
}

/* A token is a string, or an object with "content" and flags. */
static const char *content_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

/* As in `tokenizers`, a new token gets the next id, whatever its file says. One that is listed
 * already only has its flags replaced. `flags` may be NULL. */
static sw_status put(gathering *all, const char *content, json_t *flags, bool is_special)
{
    if (!*content) return SW_OK;
    json_t *entry = json_object_get(all->by_content, content);
    const json_t *known =
        entry ? json_object_get(entry, "id") : json_object_get(all->vocab, content);
    json_int_t id = known ? json_integer_value(known) : all->next_id;
    all->next_id = sw_max(all->next_id, sw_min(id, SW_MAX_TOKEN_ID) + 1);
    if (!entry) {
        entry = json_object();
        if (json_array_append_new(all->list, entry) != 0 ||
            json_object_set(all->by_content, content, entry) != 0)
            return out_of_memory();
    }
    json_object_clear(entry);
    if ((json_is_object(flags) && json_object_update(entry, flags) != 0) ||
        (is_special && json_object_set_new(entry, "special", json_true()) != 0) ||
        json_object_update_new(entry, json_pack("{sI ss}", "id", id, "content", content)) != 0)
        return out_of_memory();
    return SW_OK;
}

static sw_status put_listed(gathering *all, const json_t *tokens)
{
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        json_t *token = json_array_get(tokens, i);
        const char *content = "";
        SW_TRY(sw_json_require(token, "content", "added_tokens"));
        SW_TRY(sw_json_get_string(token, "content", "added_tokens", &content));
        SW_TRY(put(all, content, token, false));
    }
    return SW_OK;
}

typedef struct numbered {
    long long id;
    const char *content;
    json_t *flags;
} numbered;

static int by_id(const void *left, const void *right)
{
    const numbered *a = left, *b = right;
    return a->id != b->id ? (a->id > b->id) - (a->id < b->id) : strcmp(a->content, b->content);
}

/* added_tokens_decoder has the ids as keys, and added_tokens.json has them as values. */
static sw_status read_numbered(const char *key, json_t *value, bool is_decoder, numbered *out)
{
    if (!is_decoder) {
        int32_t id;
        SW_TRY(sw_part_read_id(value, key, &id));
        *out = (numbered){id, key, NULL};
        return SW_OK;
    }
    char *end;
    *out = (numbered){strtoll(key, &end, 10), content_of(value), value};
    if (out->content && end != key && *end == '\0') return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "entry \"%s\" of added_tokens_decoder is malformed", key);
}

static bool is_named_special(json_t *settings, const char *content)
{
    const json_t *others = json_object_get(settings, "additional_special_tokens");
    for (size_t i = 0; i < SW_ROLE_COUNT + json_array_size(others); i++) {
        const char *name =
            content_of(i < SW_ROLE_COUNT ? json_object_get(settings, sw_role_names[i])
                                         : json_array_get(others, i - SW_ROLE_COUNT));
        if (name && strcmp(name, content) == 0) return true;
    }
    return false;
}

static sw_status put_numbered(gathering *all, json_t *settings, json_t *tokens, bool is_decoder)
{
    numbered *sorted = sw_calloc(json_object_size(tokens) + 1, sizeof *sorted);
    if (!sorted) return SW_ERR_MEMORY;
    sw_status status = SW_OK;
    size_t count = 0;
    const char *key;
    json_t *value;
    json_object_foreach (tokens, key, value) {
        if (status == SW_OK) status = read_numbered(key, value, is_decoder, &sorted[count++]);
    }
    if (status == SW_OK) qsort(sorted, count, sizeof *sorted, by_id);
    for (size_t i = 0; i < count && status == SW_OK; i++) {
        const char *content = sorted[i].content;
        if (is_decoder)
            status = put(all, content, sorted[i].flags, false);
        else if (!json_object_get(all->by_content, content))
            status = put(all, content, NULL, is_named_special(settings, content));
    }
    sw_free(sorted);
    return status;
}

static sw_status put_special(gathering *all, const char *content, json_t *flags)
{
    if (!content) return SW_OK;
    if (all->resets_special_ones) return put(all, content, NULL, true);
    return json_object_get(all->by_content, content) ? SW_OK : put(all, content, flags, true);
}

/* transformers adds a class's default that the vocabulary lacks. No model has a row for it, so here
 * it only uses up its id. */
static sw_status put_roles(gathering *all, json_t *settings, const sw_tokenizer_class *class)
{
    const char *skipped[SW_ROLE_COUNT];
    size_t skipped_count = 0;
    for (size_t i = 0; i < SW_ROLE_COUNT; i++) {
        json_t *token = json_object_get(settings, sw_role_names[i]);
        const char *content = token ? content_of(token) : class ? class->default_roles[i] : NULL;
        if (token || !content || json_object_get(all->vocab, content) ||
            json_object_get(all->by_content, content)) {
            SW_TRY(put_special(all, content, token));
            continue;
        }
        size_t same = 0;
        while (same < skipped_count && strcmp(skipped[same], content) != 0) same++;
        if (same < skipped_count) continue;
        skipped[skipped_count++] = content;
        all->next_id++;
    }
    return SW_OK;
}

/* Those under a model's own names, such as "image_token", and those without a role. */
static sw_status put_other_special(gathering *all, json_t *settings)
{
    const char *key, *ending = "_token";
    json_t *token, *others = json_object_get(settings, "extra_special_tokens");
    json_object_foreach (settings, key, token) {
        size_t size = strlen(key);
        if (size > strlen(ending) && strcmp(key + size - strlen(ending), ending) == 0)
            SW_TRY(put_special(all, content_of(token), token));
    }
    json_object_foreach (others, key, token) SW_TRY(put_special(all, content_of(token), token));
    if (!others) others = json_object_get(settings, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(others); i++) {
        token = json_array_get(others, i);
        SW_TRY(put_special(all, content_of(token), token));
    }
    return SW_OK;
}

static sw_status gather(gathering *all, json_t *spec, json_t *settings,
                        const sw_tokenizer_class *class, json_t *added_tokens_json)
{
    json_t *listed = NULL, *decoder = NULL;
    SW_TRY(sw_json_get_array(spec, "added_tokens", "the tokenizer", &listed));
    SW_TRY(sw_json_get_object(settings, "added_tokens_decoder", "tokenizer_config.json", &decoder));
    if (!class || !decoder) SW_TRY(put_listed(all, listed));
    SW_TRY(put_numbered(all, settings, decoder ? decoder : added_tokens_json, decoder != NULL));
    SW_TRY(put_roles(all, settings, class));
    SW_TRY(put_other_special(all, settings));
    return json_object_set(spec, "added_tokens", all->list) == 0 ? SW_OK : out_of_memory();
}

sw_status sw_gather_added_tokens(json_t *spec, json_t *settings, const sw_tokenizer_class *class,
                                 json_t *added_tokens_json)
{
    gathering all = {.vocab = json_object_get(json_object_get(spec, "model"), "vocab"),
                     .list = json_array(),
                     .by_content = json_object(),
                     .resets_special_ones = class && class->resets_special_ones};
    all.next_id = (json_int_t)json_object_size(all.vocab);
    sw_status status = all.list && all.by_content
                           ? gather(&all, spec, settings, class, added_tokens_json)
                           : out_of_memory();
    json_decref(all.list);
    json_decref(all.by_content);
    return status;
}
