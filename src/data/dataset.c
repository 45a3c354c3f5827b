#include "data/dataset_storage.h"

#include <xxhash.h>

sw_status sw_dataset_build(sw_dataset_filler fill, const sw_data_source *source, const void *rules,
                           sw_dataset **out)
{
    *out = NULL;
    if (source->path_count == 0) return SW_FAIL(SW_ERR_INPUT, "no data file was given");
    sw_dataset *dataset = sw_calloc(1, sizeof *dataset);
    sw_status status = dataset ? fill(dataset, source, rules) : SW_ERR_MEMORY;
    if (status == SW_OK)
        *out = dataset;
    else
        sw_dataset_destroy(dataset);
    return status;
}

void sw_dataset_count_sample(sw_dataset_info *info, const void *bytes, size_t size, uint64_t tag)
{
    uint64_t link[] = {info->digest, tag, XXH3_64bits(bytes, size)};
    info->digest = XXH3_64bits(link, sizeof link);
    info->sample_count++;
}

void sw_dataset_destroy(sw_dataset *dataset)
{
    if (!dataset) return;
    sw_token_store_free(&dataset->store);
    sw_buffer_free(&dataset->pixels);
    sw_buffer_free(&dataset->classes);
    sw_free(dataset);
}

const sw_dataset_info *sw_dataset_get_info(const sw_dataset *dataset)
{
    return &dataset->info;
}

const sw_label_set *sw_dataset_labels(const sw_dataset *dataset)
{
    return dataset->store.labels.count > 0 ? &dataset->store.labels : NULL;
}

sw_sample sw_dataset_sample(const sw_dataset *dataset, int64_t index)
{
    return sw_token_store_sample(&dataset->store, index);
}

void sw_dataset_release(const sw_dataset *dataset, const sw_sample *sample)
{
    sw_token_store_release(&dataset->store, sample);
}

int32_t sw_dataset_image(const sw_dataset *dataset, int64_t index, float *features)
{
    int64_t count = dataset->info.feature_count;
    const uint8_t *pixels = (const uint8_t *)dataset->pixels.data + index * count;
    for (int64_t i = 0; i < count; i++) features[i] = (float)pixels[i] / 255.0F;
    return (uint8_t)dataset->classes.data[index];
}
