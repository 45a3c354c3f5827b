/* The tasks whose labels come with the data. */
#include <inttypes.h>

#include "tasks/kinds.h"

static sw_status load_texts(sw_examples *examples, const sw_data_source *files,
                            sw_token_rules rules, const sw_arch_facts *facts, uint64_t seed)
{
    (void)seed;
    rules.kind =
        facts->head == SW_HEAD_TOKEN ? SW_SAMPLES_LABELLED_TOKENS : SW_SAMPLES_LABELLED_TEXT;
    return sw_dataset_load_tokens(files, &rules, &examples->dataset);
}

static int64_t count_one(const sw_examples *examples, int64_t epoch, int64_t index)
{
    (void)examples;
    (void)epoch;
    (void)index;
    return 1;
}

static int32_t append_text(const sw_examples *examples, int64_t epoch, int64_t index,
                           const sw_batch_draft *draft)
{
    (void)epoch;
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    memcpy(draft->token_ids + sw_draft_next_row(draft), sample.ids,
           (size_t)sample.length * sizeof *sample.ids);
    draft->labels[draft->sample_count] = sample.label;
    draft->values[draft->sample_count] = sample.value;
    return sw_draft_finish_sample(draft, examples, &sample);
}

const sw_task sw_task_text_classification = {.head = SW_HEAD_SEQUENCE,
                                             .has_named_labels = true,
                                             .load = load_texts,
                                             .count_labels = count_one,
                                             .append = append_text};

const sw_task sw_task_regression = {.head = SW_HEAD_SEQUENCE,
                                    .has_named_labels = true,
                                    .has_values = true,
                                    .load = load_texts,
                                    .count_labels = count_one,
                                    .append = append_text};

static int64_t count_words(const sw_examples *examples, int64_t epoch, int64_t index)
{
    (void)epoch;
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    int64_t count = 0;
    for (int64_t i = 0; i < sample.length; i++) count += sample.labels[i] != SW_NO_LABEL;
    sw_dataset_release(examples->dataset, &sample);
    return count;
}

static int32_t append_words(const sw_examples *examples, int64_t epoch, int64_t index,
                            const sw_batch_draft *draft)
{
    (void)epoch;
    sw_sample sample = sw_dataset_sample(examples->dataset, index);
    int32_t row = sw_draft_next_row(draft);
    memcpy(draft->token_ids + row, sample.ids, (size_t)sample.length * sizeof *sample.ids);
    memcpy(draft->labels + row, sample.labels, (size_t)sample.length * sizeof *sample.labels);
    return sw_draft_finish_sample(draft, examples, &sample);
}

const sw_task sw_task_token_classification = {.head = SW_HEAD_TOKEN,
                                              .has_named_labels = true,
                                              .labelled_percent = 100,
                                              .load = load_texts,
                                              .count_labels = count_words,
                                              .append = append_words};

static sw_status load_images(sw_examples *examples, const sw_data_source *files,
                             sw_token_rules rules, const sw_arch_facts *facts, uint64_t seed)
{
    (void)rules;
    (void)seed;
    SW_TRY(sw_dataset_load_images(files, &examples->dataset));
    const sw_dataset_info *info = sw_dataset_get_info(examples->dataset);
    if (info->feature_count != facts->feature_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: an image has %" PRId64 " values, but the model takes %" PRId64,
                       files->paths[0], info->feature_count, facts->feature_count);
    if (info->class_count > facts->class_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: there is a label %" PRId64 ", but the model has %" PRId64 " classes",
                       files->paths[0], info->class_count - 1, facts->class_count);
    return SW_OK;
}

static int32_t append_image(const sw_examples *examples, int64_t epoch, int64_t index,
                            const sw_batch_draft *draft)
{
    (void)epoch;
    int64_t row = draft->sample_count;
    float *features = draft->features + row * sw_dataset_get_info(examples->dataset)->feature_count;
    draft->labels[row] = sw_dataset_image(examples->dataset, index, features);
    return 1;
}

const sw_task sw_task_image_classification = {.head = SW_HEAD_SEQUENCE,
                                              .load = load_images,
                                              .count_labels = count_one,
                                              .append = append_image};
