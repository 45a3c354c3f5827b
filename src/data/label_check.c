#include "data/label_check.h"

#include <inttypes.h>

#include "data/file_list.h"

#define MIN_EVIDENCE 4 /* labels */
#define MAX_TAGS 256

void sw_label_check_add(sw_label_check *check, const sw_token_rules *rules, const int32_t *ids,
                        const int32_t *labels, size_t length)
{
    int32_t mask_id =
        rules->tokenizer ? sw_tokenizer_get_info(rules->tokenizer)->mask_id : SW_NO_TOKEN;
    for (size_t i = 0; i < length; i++) {
        if (labels[i] == SW_NO_LABEL) continue;
        check->count++;
        check->own_count += labels[i] == ids[i];
        check->masked_count += ids[i] == mask_id;
        check->inner_count += i + 1 < length;
        check->next_count += i + 1 < length && labels[i] == ids[i + 1];
        if (labels[i] > check->max_label) check->max_label = labels[i];
        if (ids[i] > check->max_id) check->max_id = ids[i];
    }
}

sw_status sw_label_check_finish(const sw_label_check *check, const sw_token_rules *rules,
                                const sw_data_source *source)
{
    if (check->count < MIN_EVIDENCE) return SW_OK;
    char label[256];
    sw_source_label(source, label, sizeof label);
    if (rules->kind != SW_SAMPLES_CAUSAL && check->own_count == check->count)
        sw_observer_noticef(
            &source->observer,
            "warning: %s: \"labels\" equal \"input_ids\" and no token is masked, so "
            "the model only copies its input; without \"labels\" it masks by itself",
            label);
    if (2 * (check->own_count + check->masked_count) >= check->count) return SW_OK;

    if (rules->kind == SW_SAMPLES_CAUSAL && check->inner_count >= MIN_EVIDENCE &&
        10 * check->next_count >= 9 * check->inner_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: \"labels\" are shifted by one token, and the model shifts them again, "
                       "as in transformers; put each at the place of its own token",
                       label);
    if (check->max_label < MAX_TAGS && 4 * check->max_label < check->max_id)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: \"labels\" are tags from 0 to %" PRId32
                       " and no token ids: give --task token-classification, or to "
                       "train the language model on these tokens, take them out of the records",
                       label, check->max_label);
    return SW_OK;
}
