#include "data/pair.h"

#include <inttypes.h>

#include "data/dataset.h"

/* transformers' "longest_first": the longer text gives way until both are as long, and it keeps the
 * odd token. */
static void cut_to(sw_pair *pair, size_t room)
{
    if (pair->first_count + pair->second_count <= room) return;
    bool is_first_longer = pair->first_count > pair->second_count;
    size_t *longer = is_first_longer ? &pair->first_count : &pair->second_count;
    size_t *shorter = is_first_longer ? &pair->second_count : &pair->first_count;
    if (*shorter > room / 2) *shorter = room / 2;
    *longer = room - *shorter;
}

sw_status sw_pair_frame(const sw_tokenizer *tokenizer, sw_pair *pair, int64_t seq_len, sw_ids *ids,
                        int64_t *second_start)
{
    const sw_tokenizer_info *info = sw_tokenizer_get_info(tokenizer);
    sw_ids prefix = pair->has_second ? info->pair_prefix : info->prefix;
    sw_ids middle = pair->has_second ? info->pair_middle : (sw_ids){0};
    sw_ids suffix = pair->has_second ? info->pair_suffix : info->suffix;
    int64_t room = seq_len - (int64_t)(prefix.count + middle.count + suffix.count);
    if (room < (pair->has_second ? 2 : 1))
        return SW_FAIL(SW_ERR_INPUT,
                       "--seq-len %" PRId64 " is too short for text and special tokens", seq_len);
    const int32_t *second = pair->second_count > 0 ? pair->ids + pair->first_count : NULL;
    cut_to(pair, (size_t)room);

    ids->count = 0;
    SW_TRY(sw_ids_append(ids, prefix.items, prefix.count));
    SW_TRY(sw_ids_append(ids, pair->ids, pair->first_count));
    size_t first_end = ids->count + info->pair_middle_first_count;
    SW_TRY(sw_ids_append(ids, middle.items, middle.count));
    SW_TRY(sw_ids_append(ids, second, pair->second_count));
    SW_TRY(sw_ids_append(ids, suffix.items, suffix.count));
    *second_start = (int64_t)(pair->has_second && info->pair_has_types ? first_end : ids->count);
    return SW_OK;
}

sw_status sw_pair_encode(const sw_tokenizer *tokenizer, const char *first, const char *second,
                         int64_t seq_len, sw_ids *ids, int64_t *second_start)
{
    sw_ids texts = {0};
    sw_status status = sw_tokenizer_encode(tokenizer, first, strlen(first), false, &texts);
    size_t first_count = texts.count;
    if (status == SW_OK && second)
        status = sw_tokenizer_encode(tokenizer, second, strlen(second), false, &texts);
    sw_pair pair = {texts.items, first_count, texts.count - first_count, second != NULL};
    if (status == SW_OK) status = sw_pair_frame(tokenizer, &pair, seq_len, ids, second_start);
    sw_ids_free(&texts);
    return status;
}
