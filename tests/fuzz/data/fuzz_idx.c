/* The first byte is the size of a file of labels, which follows it. The rest is one of images. */
#include "../harness.h"

#include "base/memory.h"
#include "data/dataset.h"

void fuzz_seeds(void)
{
    const char files[] = "\0\0\x08\x01\0\0\0\2"
                         "\7\3"
                         "\0\0\x08\x03\0\0\0\2\0\0\0\2\0\0\0\2"
                         "abcdefgh";
    fuzz_add_seed(10, files, sizeof files - 1);
}

void fuzz_one(const char *data, size_t size)
{
    if (size == 0 || (unsigned char)data[0] >= size) return;
    size_t labels_size = (unsigned char)data[0];
    fuzz_write("labels-idx1", data + 1, labels_size);
    const char *path = fuzz_write("images-idx3", data + 1 + labels_size, size - 1 - labels_size);
    sw_dataset *dataset;
    if (!fuzz_accepts(
            sw_dataset_load_images(&(sw_data_source){.paths = &path, .path_count = 1}, &dataset)))
        return;
    const sw_dataset_info *info = sw_dataset_get_info(dataset);
    float *features = sw_calloc((size_t)info->feature_count, sizeof *features);
    for (int64_t i = 0; i < info->sample_count; i++)
        FUZZ_EXPECT(sw_dataset_image(dataset, i, features) < info->class_count);
    sw_free(features);
    sw_dataset_destroy(dataset);
}
