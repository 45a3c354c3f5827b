#include "train/job/feed.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/numbers.h"

struct sw_feed {
    sw_dataset *dataset;
    const sw_dataset_info *info;
    bool is_causal;
    sw_masking masking; /* for a model that isn't */
    uint64_t seed;
    bool shuffles;
    int64_t microbatch_size;
    /* The current micro-batch. Exactly one of token_ids and features is set. */
    int64_t *sample_ids;
    int32_t *offsets, *token_ids, *labels;
    float *features;
};

static sw_status load_tokens(sw_feed *feed, const sw_source *source, const sw_data_source *files,
                             const char *cache_folder, int thread_count, sw_buffer *whereabouts)
{
    int64_t vocab_size = sw_arch_get_facts(source->arch)->vocab_size;
    feed->is_causal = sw_arch_get_facts(source->arch)->objective == SW_CAUSAL_LM;
    sw_token_rules rules = {.tokenizer = source->tokenizer,
                            .seq_len = source->seq_len,
                            .vocab_size = vocab_size,
                            .is_causal = feed->is_causal,
                            .end_id = source->end_id,
                            .thread_count = thread_count,
                            .cache_folder = cache_folder,
                            .whereabouts = whereabouts};
    SW_TRY(sw_dataset_load_tokens(files, &rules, &feed->dataset));
    const sw_dataset_info *info = feed->info = sw_dataset_get_info(feed->dataset);
    if (feed->is_causal) return SW_OK;

    feed->masking = (sw_masking){.mask_id = SW_NO_TOKEN};
    if (source->tokenizer) feed->masking = sw_masking_for(source->tokenizer, feed->seed);
    feed->masking.vocab_size = (int32_t)sw_min(feed->masking.vocab_size, vocab_size);
    bool can_mask = feed->masking.mask_id != SW_NO_TOKEN && feed->masking.mask_id < vocab_size;
    if (info->unlabelled_count && !can_mask)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: %" PRId64
                       " samples have no labels, and the model has no tokenizer with "
                       "a mask token to make them",
                       files->paths[0], info->unlabelled_count);
    return SW_OK;
}

static sw_status load_images(sw_feed *feed, const sw_source *source, const sw_data_source *files)
{
    SW_TRY(sw_dataset_load_images(files, &feed->dataset));
    const sw_dataset_info *info = feed->info = sw_dataset_get_info(feed->dataset);
    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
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

static sw_status allocate_microbatch(sw_feed *feed, bool takes_tokens)
{
    size_t samples = (size_t)feed->microbatch_size;
    size_t rows = samples * (size_t)(takes_tokens ? feed->info->max_length : 1);
    if (rows > INT32_MAX)
        return SW_FAIL(SW_ERR_ARGUMENT, "--micro-batch-size %zu may hold more than %d tokens",
                       samples, INT32_MAX);
    feed->sample_ids = sw_calloc(samples, sizeof *feed->sample_ids);
    feed->offsets = sw_calloc(samples + 1, sizeof *feed->offsets);
    feed->labels = sw_calloc(rows, sizeof *feed->labels);
    if (takes_tokens)
        feed->token_ids = sw_calloc(rows, sizeof *feed->token_ids);
    else
        feed->features = sw_calloc(rows * (size_t)feed->info->feature_count, sizeof(float));
    bool has_inputs = feed->token_ids || feed->features;
    return feed->sample_ids && feed->offsets && feed->labels && has_inputs ? SW_OK : SW_ERR_MEMORY;
}

sw_status sw_feed_create(const sw_source *source, const sw_settings *settings,
                         const sw_paths *paths, int thread_count, const sw_observer *observer,
                         sw_buffer *whereabouts, sw_feed **out)
{
    sw_feed *feed = *out = sw_calloc(1, sizeof *feed);
    if (!feed) return SW_ERR_MEMORY;
    feed->seed = (uint64_t)settings->seed;
    feed->shuffles = !settings->no_shuffle;

    sw_data_source files = sw_data_source_of(settings, paths, observer);
    bool takes_tokens = sw_source_takes_tokens(source);
    SW_TRY(takes_tokens
               ? load_tokens(feed, source, &files, settings->cache_dir, thread_count, whereabouts)
               : load_images(feed, source, &files));
    sw_settings sized = *settings;
    sized.sample_count = feed->info->sample_count;
    feed->microbatch_size = sw_settings_microbatch_size(&sized);
    return allocate_microbatch(feed, takes_tokens);
}

void sw_feed_destroy(sw_feed *feed)
{
    if (!feed) return;
    sw_dataset_destroy(feed->dataset);
    sw_free(feed->sample_ids);
    sw_free(feed->offsets);
    sw_free(feed->token_ids);
    sw_free(feed->labels);
    sw_free(feed->features);
    sw_free(feed);
}

const sw_dataset_info *sw_feed_info(const sw_feed *feed)
{
    return feed->info;
}

static int64_t sample_at(const sw_feed *feed, int64_t epoch, int64_t position)
{
    if (!feed->shuffles || epoch == SW_EVAL_EPOCH) return position;
    return sw_shuffle_at(feed->seed, epoch, feed->info->sample_count, position);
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
    if (feed->features) return part.count;
    int64_t count = 0;
    for (int64_t i = 0; i < part.count; i++) {
        sw_sample sample =
            sw_dataset_sample(feed->dataset, sample_at(feed, part.epoch, part.first + i));
        count += feed->is_causal ? sw_next_token_count(&sample)
                                 : sw_masking_count(&feed->masking, part.epoch, &sample);
        sw_dataset_release(feed->dataset, &sample);
    }
    return count;
}

int64_t sw_feed_microbatch_count(const sw_feed *feed, sw_stretch stretch)
{
    return sw_ceil_div(stretch.count, feed->microbatch_size);
}

/* Writes a sample from `row` on, and returns the number of rows that it takes. */
static int32_t place_sample(sw_feed *feed, int64_t epoch, int64_t index, int32_t row)
{
    if (feed->features) {
        float *features = feed->features + row * feed->info->feature_count;
        feed->labels[row] = sw_dataset_image(feed->dataset, index, features);
        return 1;
    }
    sw_sample sample = sw_dataset_sample(feed->dataset, index);
    if (feed->is_causal)
        sw_next_token_apply(&sample, feed->token_ids + row, feed->labels + row);
    else
        sw_masking_apply(&feed->masking, epoch, &sample, feed->token_ids + row, feed->labels + row);
    sw_dataset_release(feed->dataset, &sample);
    return (int32_t)sample.length;
}

sw_batch sw_feed_microbatch(sw_feed *feed, sw_stretch stretch, int64_t index)
{
    sw_stretch part = part_of(feed, stretch, index);
    for (int64_t i = 0; i < part.count; i++) {
        int32_t row = feed->offsets[i];
        feed->sample_ids[i] = sample_at(feed, part.epoch, part.first + i);
        feed->offsets[i + 1] = row + place_sample(feed, part.epoch, feed->sample_ids[i], row);
    }
    return (sw_batch){.sample_count = part.count,
                      .offsets = feed->offsets,
                      .token_ids = feed->token_ids,
                      .features = feed->features,
                      .labels = feed->labels,
                      .sample_ids = feed->sample_ids,
                      .seed = feed->seed};
}
