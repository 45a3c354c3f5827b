#include "train/source/end_token.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"

#define HOW_TO_CHOOSE "to choose it, set eos_token in tokenizer_config.json"

static bool looks_like_end(const sw_tokenizer *tokenizer, int64_t id)
{
    static const char *const marks[] = {"</s>", "eos", "eot", "eom", "end"};
    const sw_tokenizer_info *info = sw_tokenizer_get_info(tokenizer);
    if (id < 0 || id >= info->vocab_size) return false;
    if (!sw_ids_contain(info->special.items, info->special.count, (int32_t)id)) return false;
    const char *token = sw_tokenizer_token(tokenizer, (int32_t)id);
    for (size_t i = 0; token && i < SW_COUNT_OF(marks); i++)
        if (strcasestr(token, marks[i])) return true;
    return false;
}

/* `default_id` is the one that transformers' config class has. */
static int32_t guess(const sw_tokenizer *tokenizer, int32_t default_id)
{
    static const char *const usual[] = {"</s>", "<|end_of_text|>", "<eos>", "[EOS]"};
    int32_t id = looks_like_end(tokenizer, default_id) ? default_id : SW_NO_TOKEN;
    for (size_t i = 0; id == SW_NO_TOKEN && i < SW_COUNT_OF(usual); i++)
        id = sw_tokenizer_id(tokenizer, usual[i]);
    return id;
}

int32_t sw_end_token_choose(const sw_arch *arch, const sw_tokenizer *tokenizer,
                            const sw_observer *observer)
{
    const sw_arch_facts *facts = sw_arch_get_facts(arch);
    bool has_id = facts->end_id_count > 0 && facts->end_ids[0] < facts->vocab_size;
    int32_t config_id = has_id ? facts->end_ids[0] : SW_NO_TOKEN;
    bool is_in_config = has_id && sw_json_member(sw_arch_config(arch), SW_END_TOKEN_KEY);
    if (!tokenizer) return is_in_config ? config_id : SW_NO_TOKEN;
    int32_t id = sw_tokenizer_get_info(tokenizer)->eos_id;
    if (sw_tokenizer_get_info(tokenizer)->names_eos || facts->head != SW_HEAD_NEXT_TOKEN) return id;

    if (id == SW_NO_TOKEN) id = is_in_config ? config_id : guess(tokenizer, config_id);
    if (id == SW_NO_TOKEN) return id;
    /* transformers writes its default into a config, whatever that is in the vocabulary. */
    bool is_listed = sw_end_token_is_listed(sw_arch_config(arch), id);
    if (is_listed && looks_like_end(tokenizer, id)) return id;
    const char *token = sw_tokenizer_token(tokenizer, id);
    sw_observer_noticef(observer,
                        "warning: the tokenizer names no end token, so it is taken to be %s (id "
                        "%" PRId32 "), %s; " HOW_TO_CHOOSE,
                        token ? token : "one that it lacks", id,
                        is_listed ? "from config.json" : "which is a guess");
    return id;
}

static size_t listed_count(const json_t *listed)
{
    return json_is_array(listed) ? json_array_size(listed) : 1;
}

/* Or SW_NO_TOKEN. */
static int64_t listed_at(const json_t *listed, size_t index)
{
    const json_t *id = json_is_array(listed) ? json_array_get(listed, index) : listed;
    return json_is_integer(id) ? json_integer_value(id) : SW_NO_TOKEN;
}

bool sw_end_token_is_listed(const json_t *config, int64_t id)
{
    const json_t *listed = json_object_get(config, SW_END_TOKEN_KEY);
    for (size_t i = 0; i < listed_count(listed); i++)
        if (listed_at(listed, i) == id) return true;
    return false;
}

sw_status sw_end_token_add(json_t *config, const sw_tokenizer *tokenizer, int32_t id)
{
    const json_t *listed = json_object_get(config, SW_END_TOKEN_KEY);
    json_t *ids = json_pack("[i]", (int)id);
    int failed = 0;
    for (size_t i = 0; i < listed_count(listed); i++) {
        int64_t old = listed_at(listed, i);
        if (old != SW_NO_TOKEN && (!tokenizer || looks_like_end(tokenizer, old)))
            failed |= json_array_append_new(ids, json_integer(old));
    }
    failed |= json_object_set_new(config, SW_END_TOKEN_KEY, ids);
    return failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory") : SW_OK;
}
