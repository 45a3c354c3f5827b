#include "train/job/feed.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "train/job/hold_out.h"
#include "train/source/added_tokens.h"

struct sw_feed {
    const sw_source *source;
    sw_examples examples;
    sw_hold_out split;
    bool is_held_out;     /* it has that part of the split, and borrows the examples */
    sw_dataset_info info; /* of its part */
    uint64_t seed;
    bool shuffles;
    int64_t microbatch_size;
    /* The current micro-batch. */
    int64_t *sample_ids;
    sw_batch_draft draft;
};

static void size_microbatch(sw_feed *feed, const sw_settings *settings)
{
    sw_settings sized = *settings;
    sized.sample_count = feed->info.sample_count;
    feed->microbatch_size = sw_settings_microbatch_size(&sized);
}

static sw_status allocate_microbatch(sw_feed *feed, const sw_settings *settings)
{
    size_microbatch(feed, settings);
    size_t samples = (size_t)feed->microbatch_size;
    size_t rows = samples * (size_t)sw_max(feed->info.max_length, 1);
    if (rows > INT32_MAX)
        return SW_FAIL(SW_ERR_ARGUMENT, "--micro-batch-size %zu may hold more than %d tokens",
                       samples, INT32_MAX);
    sw_batch_draft *draft = &feed->draft;
    feed->sample_ids = sw_calloc(samples, sizeof *feed->sample_ids);
    draft->offsets = sw_calloc(2 * samples + 1 + 2 * rows, sizeof *draft->offsets);
    draft->values = sw_calloc(samples * (size_t)(1 + feed->info.feature_count), sizeof(float));
    if (!feed->sample_ids || !draft->offsets || !draft->values) return SW_ERR_MEMORY;
    draft->second_starts = draft->offsets + samples + 1;
    draft->token_ids = draft->second_starts + samples;
    draft->labels = draft->token_ids + rows;
    draft->features = draft->values + samples;
    return SW_OK;
}

sw_status sw_feed_create(const sw_source *source, const sw_settings *settings,
                         const sw_paths *paths, int thread_count, const sw_observer *observer,
                         sw_buffer *whereabouts, sw_feed **out)
{
    sw_feed *feed = *out = sw_calloc(1, sizeof *feed);
    if (!feed) return SW_ERR_MEMORY;
    feed->source = source;
    feed->seed = (uint64_t)settings->seed;
    feed->shuffles = !settings->no_shuffle;

    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
    sw_data_source files = sw_data_source_of(settings, paths, observer);
    files.may_relabel = settings->out && paths == &settings->data && !source->awaits_labels;
    /* A config without a head may still ask for a regression, which whole numbers don't show. */
    bool finds_labels =
        source->awaits_labels && (settings->new_head || !source->labels->is_regression);
    sw_token_rules rules = {.tokenizer = source->tokenizer,
                            .seq_len = source->seq_len,
                            .vocab_size = sw_source_id_limit(source, settings),
                            .labels = finds_labels ? NULL : source->labels,
                            .model_folder =
                                source->folder.text[0] ? sw_source_tokenizer_folder(source) : NULL,
                            .end_id = source->end_id,
                            .thread_count = thread_count,
                            .cache_folder = settings->cache_dir,
                            .whereabouts = whereabouts};
    SW_TRY(source->task->load(&feed->examples, &files, rules, facts, feed->seed));
    feed->info = *sw_dataset_get_info(feed->examples.dataset);
    return allocate_microbatch(feed, settings);
}

static int64_t count_held_out_tokens(const sw_feed *feed)
{
    int64_t count = 0;
    for (int64_t i = 0; !feed->info.feature_count && i < feed->split.count; i++) {
        sw_sample sample =
            sw_dataset_sample(feed->examples.dataset, sw_held_out_sample(feed->split, i));
        count += sample.length;
        sw_dataset_release(feed->examples.dataset, &sample);
    }
    return count;
}

static void narrow(sw_feed *feed, int64_t sample_count, int64_t token_count)
{
    const int64_t part[] = {feed->split.count, feed->is_held_out};
    feed->info.digest = XXH3_64bits_withSeed(part, sizeof part, feed->info.digest);
    feed->info.sample_count = sample_count;
    feed->info.token_count = token_count;
}

sw_status sw_feed_hold_out(sw_feed *feed, const sw_settings *settings, sw_feed **out)
{
    int64_t total = feed->info.sample_count;
    /* 0.07 of 100 is a hair over 7 in binary. */
    int64_t count = (int64_t)ceil(settings->eval_fraction * (double)total * (1 - 0x1p-50));
    *out = NULL;
    if (count >= total)
        return SW_FAIL(SW_ERR_INPUT,
                       "--eval-fraction %g leaves none of the %" PRId64 " samples to train on",
                       settings->eval_fraction, total);
    sw_feed *held = *out = sw_calloc(1, sizeof *held);
    if (!held) return SW_ERR_MEMORY;
    feed->split = (sw_hold_out){total, count};
    *held =
        (sw_feed){feed->source, feed->examples, feed->split, true, feed->info, .seed = feed->seed};
    held->info.used_columns.text[0] = '\0'; /* they have been told of */
    narrow(held, count, count_held_out_tokens(feed));
    narrow(feed, total - count, feed->info.token_count - held->info.token_count);
    size_microbatch(feed, settings);
    return allocate_microbatch(held, settings);
}

void sw_feed_destroy(sw_feed *feed)
{
    if (!feed) return;
    if (!feed->is_held_out) sw_dataset_destroy(feed->examples.dataset);
    sw_free(feed->sample_ids);
    sw_free(feed->draft.offsets);
    sw_free(feed->draft.values);
    sw_free(feed);
}

const sw_dataset_info *sw_feed_info(const sw_feed *feed)
{
    return &feed->info;
}

const sw_dataset *sw_feed_dataset(const sw_feed *feed)
{
    return feed->examples.dataset;
}

const sw_label_set *sw_feed_labels(const sw_feed *feed)
{
    return sw_dataset_labels(feed->examples.dataset);
}

int32_t sw_feed_highest_id(const sw_feed *feed, int part, int part_count)
{
    const sw_dataset *dataset = feed->examples.dataset;
    int64_t count = sw_dataset_get_info(dataset)->sample_count, highest = 0;
    if (sw_dataset_get_info(dataset)->unlabelled_count) highest = feed->examples.masking.mask_id;
    bool has_token_labels = !feed->source->task->has_named_labels;
    for (int64_t index = count * part / part_count; index < count * (part + 1) / part_count;
         index++) {
        sw_sample sample = sw_dataset_sample(dataset, index);
        for (int64_t i = 0; i < sample.length; i++) highest = sw_max(highest, sample.ids[i]);
        for (int64_t i = 0; has_token_labels && sample.labels && i < sample.length; i++)
            highest = sw_max(highest, sample.labels[i]);
        sw_dataset_release(dataset, &sample);
    }
    return (int32_t)highest;
}

static int64_t sample_at(const sw_feed *feed, int64_t epoch, int64_t position)
{
    if (feed->shuffles && epoch != SW_EVAL_EPOCH)
        position = sw_shuffle_at(feed->seed, epoch, feed->info.sample_count, position);
    return feed->is_held_out ? sw_held_out_sample(feed->split, position)
                             : sw_kept_sample(feed->split, position);
}

static sw_stretch part_of(const sw_feed *feed, sw_stretch stretch, int64_t microbatch)
{
    int64_t skipped = microbatch * feed->microbatch_size;
    return (sw_stretch){stretch.epoch, stretch.first + skipped,
                        sw_min(feed->microbatch_size, stretch.count - skipped)};
}

int64_t sw_feed_label_count(const sw_feed *feed, sw_stretch stretch, int64_t index)
{
    sw_stretch part = part_of(feed, stretch, index);
    int64_t count = 0;
    for (int64_t i = 0; i < part.count; i++)
        count += feed->source->task->count_labels(&feed->examples, part.epoch,
                                                  sample_at(feed, part.epoch, part.first + i));
    return count;
}

int64_t sw_feed_microbatch_count(const sw_feed *feed, sw_stretch stretch)
{
    return sw_ceil_div(stretch.count, feed->microbatch_size);
}

sw_batch sw_feed_microbatch(sw_feed *feed, sw_stretch stretch, int64_t index)
{
    const sw_task *task = feed->source->task;
    sw_stretch part = part_of(feed, stretch, index);
    sw_batch_draft *draft = &feed->draft;
    for (int64_t i = 0; i < part.count; i++) {
        draft->sample_count = i;
        feed->sample_ids[i] = sample_at(feed, part.epoch, part.first + i);
        draft->offsets[i + 1] = draft->offsets[i] + task->append(&feed->examples, part.epoch,
                                                                 feed->sample_ids[i], draft);
    }
    return (sw_batch){.sample_count = part.count,
                      .offsets = draft->offsets,
                      .token_ids = draft->token_ids,
                      .second_starts = draft->second_starts,
                      .features = draft->features,
                      .labels = task->has_values ? NULL : draft->labels,
                      .values = task->has_values ? draft->values : NULL,
                      .sample_ids = feed->sample_ids,
                      .seed = feed->seed};
}
