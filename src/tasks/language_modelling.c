/* The tasks whose labels are tokens of the text itself. */
#include <inttypes.h>

#include "base/numbers.h"
#include "tasks/kinds.h"

static sw_status load_causal(sw_examples *examples, const sw_data_source *files,
                             sw_token_rules rules, const sw_arch_facts *facts, uint64_t seed)
{
    (void)facts;
    (void)seed;
    rules.kind = SW_SAMPLES_CAUSAL;
    return sw_dataset_load_tokens(files, &rules, &examples->dataset);
}

static int64_t count_next_tokens(const sw_examples *examples, int64_t epoch, int64_t index)
{
    (void)epoch;
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    int64_t count = sw_next_token_count(&sample);
    sw_dataset_release(examples->dataset, &sample);
    return count;
}

static int32_t append_shifted(const sw_examples *examples, int64_t epoch, int64_t index,
                              const sw_batch_draft *draft)
{
    (void)epoch;
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    int32_t row = sw_draft_next_row(draft);
    sw_next_token_apply(&sample, draft->token_ids + row, draft->labels + row);
    return sw_draft_finish_sample(draft, examples, &sample);
}

const sw_task sw_task_causal_lm = {.head = SW_HEAD_NEXT_TOKEN,
                                   .labelled_percent = 100,
                                   .load = load_causal,
                                   .count_labels = count_next_tokens,
                                   .append = append_shifted};

static sw_status load_masked(sw_examples *examples, const sw_data_source *files,
                             sw_token_rules rules, const sw_arch_facts *facts, uint64_t seed)
{
    rules.kind = SW_SAMPLES_MASKED;
    SW_TRY(sw_dataset_load_tokens(files, &rules, &examples->dataset));
    sw_masking *masking = &examples->masking;
    *masking = (sw_masking){.mask_id = SW_NO_TOKEN};
    if (rules.tokenizer) *masking = sw_masking_for(rules.tokenizer, seed);
    masking->vocab_size = (int32_t)sw_min(masking->vocab_size, facts->vocab_size);
    bool can_mask = masking->mask_id != SW_NO_TOKEN && masking->mask_id < rules.vocab_size;
    int64_t unlabelled_count = sw_dataset_get_info(examples->dataset)->unlabelled_count;
    if (!unlabelled_count || can_mask) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "%s: %" PRId64 " samples have no labels, and the model has no tokenizer with "
                   "a mask token to make them",
                   files->paths[0], unlabelled_count);
}

static int64_t count_masks(const sw_examples *examples, int64_t epoch, int64_t index)
{
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    int64_t count = sw_masking_count(&examples->masking, epoch, &sample);
    sw_dataset_release(examples->dataset, &sample);
    return count;
}

static int32_t append_masked(const sw_examples *examples, int64_t epoch, int64_t index,
                             const sw_batch_draft *draft)
{
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    int32_t row = sw_draft_next_row(draft);
    sw_masking_apply(&examples->masking, epoch, &sample, draft->token_ids + row,
                     draft->labels + row);
    return sw_draft_finish_sample(draft, examples, &sample);
}

const sw_task sw_task_masked_lm = {.head = SW_HEAD_MASKED_TOKEN,
                                   .labelled_percent = 15,
                                   .load = load_masked,
                                   .count_labels = count_masks,
                                   .append = append_masked};
