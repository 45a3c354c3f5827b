/* Pairs IDX files of images with their labels. */
#include "data/dataset_storage.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/numbers.h"
#include "data/folder.h"
#include "data/idx.h"
#include "data/pattern.h"
#include "data/stream.h"

typedef struct idx_file {
    sw_path path;
    sw_buffer bytes;
    sw_idx array;
} idx_file;

static sw_status read_idx(const sw_data_source *source, const char *path, idx_file *file)
{
    file->bytes.size = 0;
    SW_TRY(sw_path_format(&file->path, "%s", path));
    SW_TRY(sw_stream_read_all(path, &source->observer, SW_IDX_MAX_BYTES, &file->bytes));
    sw_status status = sw_idx_parse(file->bytes.data, file->bytes.size, &file->array);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "%s", path);
}

/* Takes both of MNIST's spellings: train-images-idx3-ubyte and train-images.idx3-ubyte. */
static sw_status find_labels(const char *images_path, sw_path *out)
{
    SW_TRY(sw_path_format(out, "%s", images_path));
    char *name = out->text + (sw_path_name(images_path) - images_path);
    char *kind = strstr(name, "images"), *dims = strstr(name, "idx3");
    for (size_t i = 0; kind && i < strlen("labels"); i++) kind[i] = "labels"[i];
    if (dims) dims[strlen("idx")] = '1';
    if (kind && sw_path_exists(out->text)) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "%s has no file of labels beside it; name one after it",
                   images_path);
}

static sw_status add_images(sw_dataset *dataset, const idx_file *images, const idx_file *labels)
{
    sw_dataset_info *info = &dataset->info;
    int64_t count = images->array.item_count, size = images->array.item_size;
    if (labels->array.dim_count != 1 || labels->array.item_count != count)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s must hold one label for each of the %" PRId64 " images of %s",
                       labels->path.text, count, images->path.text);
    if (info->sample_count > 0 && size != info->feature_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has images of %" PRId64 " values, and earlier files have %" PRId64,
                       images->path.text, size, info->feature_count);
    SW_TRY(sw_buffer_append(&dataset->pixels, images->array.data, (size_t)(count * size)));
    SW_TRY(sw_buffer_append(&dataset->classes, labels->array.data, (size_t)count));
    info->feature_count = size;
    info->record_count += count;
    for (int64_t i = 0; i < count; i++) {
        uint8_t label = labels->array.data[i];
        info->class_count = sw_max(info->class_count, label + 1);
        sw_dataset_count_sample(info, images->array.data + i * size, (size_t)size, label);
    }
    return SW_OK;
}

static sw_status list_files(const sw_data_source *source, sw_file_list *list)
{
    for (const char *const *path = source->paths; path < source->paths + source->path_count; path++)
        SW_TRY(sw_is_pattern(*path) ? sw_folder_list_matches(source, *path, list)
                                    : sw_file_list_add(list, *path, NULL, false));
    return SW_OK;
}

static sw_status add_files(sw_dataset *dataset, const sw_data_source *source,
                           const sw_file_list *list, idx_file *images, idx_file *labels)
{
    for (size_t i = 0; i < list->count; i++) {
        SW_TRY(read_idx(source, list->files[i].path, images));
        if (images->array.dim_count == 1)
            return SW_FAIL(SW_ERR_INPUT, "%s holds labels; name its images first",
                           list->files[i].path);
        bool has_next = i + 1 < list->count;
        if (has_next) SW_TRY(read_idx(source, list->files[i + 1].path, labels));
        if (has_next && labels->array.dim_count == 1) {
            i++;
        } else {
            sw_path beside;
            SW_TRY(find_labels(list->files[i].path, &beside));
            SW_TRY(read_idx(source, beside.text, labels));
        }
        SW_TRY(add_images(dataset, images, labels));
    }
    return SW_OK;
}

static sw_status fill(sw_dataset *dataset, const sw_data_source *source, const void *rules)
{
    (void)rules;
    idx_file images = {0}, labels = {0};
    sw_file_list list = {0};
    sw_status status = list_files(source, &list);
    if (status == SW_OK) status = add_files(dataset, source, &list, &images, &labels);
    sw_file_list_free(&list);
    sw_buffer_free(&images.bytes);
    sw_buffer_free(&labels.bytes);
    return status;
}

sw_status sw_dataset_load_images(const sw_data_source *source, sw_dataset **out)
{
    return sw_dataset_build(fill, source, NULL, out);
}
