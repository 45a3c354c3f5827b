/* The first byte says whether the rest is a file, a header that is given its length, or an index.
 */
#include "../harness.h"

#include "safetensors/writer.h"

enum {
    WHOLE_FILE,
    HEADER,
    INDEX,
    MODE_COUNT
};

static const char data_bytes[24];

static sw_status read_zeros(void *context, size_t tensor, int64_t first_byte, int64_t size_bytes,
                            void *to)
{
    (void)context, (void)tensor, (void)first_byte;
    memset(to, 0, (size_t)size_bytes);
    return SW_OK;
}

void fuzz_seeds(void)
{
    sw_safetensors_writer writer = {.read = read_zeros};
    sw_file *part;
    const char *path = fuzz_write("part.safetensors", "", 0);
    FUZZ_EXPECT_OK(sw_safetensors_writer_add(&writer, "a", "F32", 2, (int64_t[]){2, 2}));
    FUZZ_EXPECT_OK(sw_safetensors_writer_add(&writer, "b", "BF16", 1, (int64_t[]){3}));
    FUZZ_EXPECT_OK(sw_safetensors_writer_add(&writer, "c", "F16", 0, NULL));
    FUZZ_EXPECT_OK(sw_safetensors_writer_add(&writer, "d", "I64", 1, (int64_t[]){0}));
    FUZZ_EXPECT_OK(sw_safetensors_writer_lay_out(&writer, sizeof data_bytes));
    FUZZ_EXPECT_OK(sw_file_open_writable(path, &part));
    FUZZ_EXPECT_OK(sw_safetensors_write_range(&writer, 0, 0, writer.files[0].size_bytes, part));
    sw_file_close(part);
    sw_safetensors_writer_free(&writer);

    sw_buffer file = {0};
    FUZZ_EXPECT_OK(sw_file_read_all(path, 1 << 20, &file));
    fuzz_add_seed(WHOLE_FILE, file.data, file.size);
    fuzz_add_seed(HEADER, file.data + 8, file.size - 8 - sizeof data_bytes);
    sw_buffer_free(&file);
    const char *index = "{\"weight_map\":{\"a\":\"part.safetensors\",\"b\":\"part.safetensors\"}}";
    fuzz_add_seed(INDEX, index, strlen(index));
}

static void read_all(const sw_safetensors *set)
{
    for (size_t i = 0; i < sw_safetensors_count(set); i++) {
        const sw_stored_tensor *tensor = sw_safetensors_at(set, i);
        float values[64];
        int64_t count = tensor->elem_count < 64 ? tensor->elem_count : 64;
        FUZZ_EXPECT(sw_safetensors_find(set, tensor->name) == tensor);
        fuzz_accepts(
            sw_safetensors_read_f32(set, tensor, tensor->elem_count - count, count, values));
        if (tensor->size_bytes > 0)
            FUZZ_EXPECT_OK(
                sw_safetensors_read_bytes(set, tensor, tensor->size_bytes - 1, 1, values));
    }
}

void fuzz_one(const char *data, size_t size)
{
    if (size == 0) return;
    int mode = (unsigned char)data[0] % MODE_COUNT;
    uint64_t rest = size - 1;
    sw_buffer file = {0};
    FUZZ_EXPECT_OK(sw_buffer_append(&file, &rest, mode == HEADER ? sizeof rest : 0));
    FUZZ_EXPECT_OK(sw_buffer_append(&file, data + 1, rest));
    FUZZ_EXPECT_OK(sw_buffer_append(&file, data_bytes, mode == HEADER ? sizeof data_bytes : 0));
    sw_safetensors *set;
    const char *path = fuzz_write(mode == INDEX ? "index.json" : "input", file.data, file.size);
    if (fuzz_accepts(sw_safetensors_open(path, &set))) read_all(set);
    sw_safetensors_close(set);
    sw_buffer_free(&file);
}
