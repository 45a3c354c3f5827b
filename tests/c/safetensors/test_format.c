#include "support/scratch.h"

#include "safetensors/writer.h"

static const float matrix[] = {1, -2, 3.5F, 4, 5, 6};
static const uint16_t halves[] = {0x3C00, 0xC000, 0x0001}; /* as F16: 1, -2 and 2^-24 */

static sw_status read_example(void *context, size_t tensor, int64_t first_byte, int64_t size_bytes,
                              void *to)
{
    const void *contents[] = {matrix, NULL, halves, &halves[1]};
    if (context) return SW_FAIL(SW_ERR_INPUT, "%s", (const char *)context);
    memcpy(to, (const char *)contents[tensor] + first_byte, (size_t)size_bytes);
    return SW_OK;
}

static sw_status lay_out_example(sw_safetensors_writer *writer, int64_t file_limit_bytes)
{
    *writer = (sw_safetensors_writer){.read = read_example};
    SW_TRY(sw_safetensors_writer_add(writer, "matrix", "F32", 2, (int64_t[]){2, 3}));
    SW_TRY(sw_safetensors_writer_add(writer, "empty", "I64", 2, (int64_t[]){0, 5}));
    SW_TRY(sw_safetensors_writer_add(writer, "half", "F16", 1, (int64_t[]){3}));
    SW_TRY(sw_safetensors_writer_add(writer, "scalar", "BF16", 0, NULL));
    return sw_safetensors_writer_lay_out(writer, file_limit_bytes);
}

static sw_status write_here(void *file_limit_bytes)
{
    sw_safetensors_writer writer;
    sw_status status = lay_out_example(&writer, *(int64_t *)file_limit_bytes);
    if (status == SW_OK) status = sw_safetensors_write_all(&writer, ".");
    sw_safetensors_writer_free(&writer);
    return status;
}

static sw_status write_example(const char *path)
{
    SW_TRY(write_here(&(int64_t){SW_SAFETENSORS_FILE_LIMIT_BYTES}));
    return sw_path_rename(SW_SAFETENSORS_FILE, path);
}

static sw_status open_and_close(void *path)
{
    sw_safetensors *set;
    sw_status status = sw_safetensors_open(path, &set);
    sw_safetensors_close(set);
    return status;
}

static void expect_example(void)
{
    sw_safetensors *set;
    float values[4];
    assert_ok(sw_safetensors_open(".", &set));
    assert_int_equal(sw_safetensors_count(set), 4);
    assert_string_equal(sw_safetensors_at(set, 0)->name, "empty");
    assert_string_equal(sw_safetensors_metadata(set, "format"), "pt");
    assert_null(sw_safetensors_find(set, "absent"));

    const sw_stored_tensor *tensor = sw_safetensors_find(set, "matrix");
    assert_int_equal(tensor->offset_bytes % 8, 0);
    assert_ok(sw_safetensors_read_f32(set, tensor, 2, 4, values));
    assert_memory_equal(values, matrix + 2, sizeof values);
    assert_fails(sw_safetensors_read_f32(set, tensor, 3, 4, values), SW_ERR_ARGUMENT, "matrix");
    assert_ok(sw_safetensors_read_f32(set, sw_safetensors_find(set, "half"), 1, 2, values));
    assert_true(values[0] == -2 && values[1] == 0x1p-24F);
    assert_ok(sw_safetensors_read_f32(set, sw_safetensors_find(set, "scalar"), 0, 1, values));
    assert_true(values[0] == -2);
    assert_fails(sw_safetensors_read_f32(set, sw_safetensors_at(set, 0), 0, 0, values),
                 SW_ERR_INPUT, "I64");
    sw_safetensors_close(set);
}

static void what_is_written_is_read(void **state)
{
    (void)state;
    assert_ok(write_example(SW_SAFETENSORS_FILE));
    assert_int_equal(count_files("."), 1);
    expect_example();
}

static void files_are_filled_up_to_the_limit(void **state)
{
    (void)state;
    assert_ok(write_here(&(int64_t){8})); /* the matrix is larger, and the rest just fits */
    assert_int_equal(count_files("."), 3);
    assert_true(sw_path_exists("model-00002-of-00002.safetensors"));
    expect_example();
}

static void ranges_may_be_cut_anywhere(void **state)
{
    (void)state;
    sw_safetensors_writer writer;
    sw_file *file;
    assert_ok(lay_out_example(&writer, SW_SAFETENSORS_FILE_LIMIT_BYTES));
    assert_ok(sw_file_open_writable(SW_SAFETENSORS_FILE, &file));
    for (int64_t end = writer.files[0].size_bytes; end > 0; end -= 5)
        assert_ok(sw_safetensors_write_range(&writer, 0, end > 5 ? end - 5 : 0, end, file));
    sw_file_close(file);
    sw_safetensors_writer_free(&writer);
    expect_example();
}

static void a_file_cut_anywhere_is_refused(void **state)
{
    (void)state;
    sw_buffer whole = {0};
    assert_ok(write_example("file"));
    assert_ok(sw_file_read_all("file", 1000, &whole));
    for (size_t size = whole.size; size-- > 0;) {
        assert_int_equal(truncate("file", (off_t)size), 0);
        assert_fails(open_and_close("file"), SW_ERR_INPUT, "cut off");
    }
    sw_buffer_free(&whole);
}

static void an_index_must_fit_its_files(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"{\"weight_map\": {\"matrix\": \"../a\"}}", "same folder"},
        {"{\"weight_map\": {\"matrix\": \"c\"}}", "cannot open ./c"},
        {"{\"weight_map\": {\"bias\": \"a\"}}", "lists bias"},
        {"{\"weight_map\": {\"matrix\": \"a\", \"half\": \"b\"}}", "is in both"},
        {"{}", "weight_map"}};
    assert_ok(write_example("a"));
    assert_ok(write_example("b"));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        write_text(SW_SAFETENSORS_INDEX_FILE, cases[i][0]);
        assert_fails(open_and_close("."), SW_ERR_INPUT, cases[i][1]);
    }
}

static void a_failed_writer_leaves_nothing(void **state)
{
    (void)state;
    sw_safetensors_writer writer = {0};
    assert_ok(sw_safetensors_writer_add(&writer, "a", "F32", 1, (int64_t[]){2}));
    assert_ok(sw_safetensors_writer_add(&writer, "a", "F32", 0, NULL));
    assert_fails(sw_safetensors_writer_lay_out(&writer, 8), SW_ERR_ARGUMENT, "taken");
    sw_safetensors_writer_free(&writer);

    assert_ok(lay_out_example(&writer, 8));
    writer.context = "unreadable";
    assert_fails(sw_safetensors_write_all(&writer, "."), SW_ERR_INPUT, "unreadable");
    sw_safetensors_writer_free(&writer);
    assert_int_equal(count_files("."), 0);
}

static void failed_allocations(void **state)
{
    (void)state;
    fail_each_allocation(write_here, &(int64_t){SW_SAFETENSORS_FILE_LIMIT_BYTES});
    assert_ok(sw_path_rename(SW_SAFETENSORS_FILE, "a"));
    write_text(SW_SAFETENSORS_INDEX_FILE, "{\"weight_map\": {\"matrix\": \"a\"}}");
    fail_each_allocation(open_and_close, ".");
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(what_is_written_is_read),
                                       scratch_test(a_file_cut_anywhere_is_refused),
                                       scratch_test(an_index_must_fit_its_files),
                                       scratch_test(a_failed_writer_leaves_nothing),
                                       scratch_test(files_are_filled_up_to_the_limit),
                                       scratch_test(ranges_may_be_cut_anywhere),
                                       scratch_test(failed_allocations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
