#include "support/scratch.h"

#include "safetensors/safetensors.h"

static const float matrix[] = {1, -2, 3.5F, 4, 5, 6};
static const uint16_t halves[] = {0x3C00, 0xC000, 0x0001}; /* as F16: 1, -2 and 2^-24 */

static sw_status fill(sw_safetensors_writer *writer)
{
    SW_TRY(sw_safetensors_writer_declare(writer, "matrix", "F32", 2, (int64_t[]){2, 3}));
    SW_TRY(sw_safetensors_writer_declare(writer, "empty", "I64", 2, (int64_t[]){0, 5}));
    SW_TRY(sw_safetensors_writer_declare(writer, "half", "F16", 1, (int64_t[]){3}));
    SW_TRY(sw_safetensors_writer_declare(writer, "scalar", "BF16", 0, NULL));
    SW_TRY(sw_safetensors_writer_set_metadata(writer, "step", "7"));
    SW_TRY(sw_safetensors_writer_append(writer, matrix, 5));
    SW_TRY(sw_safetensors_writer_append(writer, (const char *)matrix + 5, sizeof matrix - 5));
    SW_TRY(sw_safetensors_writer_append(writer, halves, sizeof halves));
    SW_TRY(sw_safetensors_writer_append(writer, &halves[1], sizeof *halves));
    return sw_safetensors_writer_finish(writer);
}

static sw_status write_example(void *path)
{
    sw_safetensors_writer *writer;
    SW_TRY(sw_safetensors_writer_create(path, &writer));
    sw_status status = fill(writer);
    sw_safetensors_writer_destroy(writer);
    return status;
}

static sw_status open_and_close(void *path)
{
    sw_safetensors *set;
    sw_status status = sw_safetensors_open(path, &set);
    sw_safetensors_close(set);
    return status;
}

static void what_is_written_is_read(void **state)
{
    (void)state;
    sw_safetensors *set;
    float values[4];
    assert_ok(write_example(SW_SAFETENSORS_FILE));
    assert_ok(sw_safetensors_open(".", &set));
    assert_int_equal(sw_safetensors_count(set), 4);
    assert_string_equal(sw_safetensors_at(set, 0)->name, "empty");
    assert_string_equal(sw_safetensors_metadata(set, "step"), "7");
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

static void a_misused_writer_leaves_nothing(void **state)
{
    (void)state;
    sw_safetensors_writer *writer;
    assert_ok(sw_safetensors_writer_create("file", &writer));
    assert_ok(sw_safetensors_writer_declare(writer, "a", "F32", 1, (int64_t[]){2}));
    assert_fails(sw_safetensors_writer_declare(writer, "a", "F32", 0, NULL), SW_ERR_ARGUMENT,
                 "taken");
    assert_fails(sw_safetensors_writer_append(writer, matrix, 12), SW_ERR_ARGUMENT, "more data");
    assert_ok(sw_safetensors_writer_append(writer, matrix, 4));
    assert_fails(sw_safetensors_writer_declare(writer, "b", "F32", 0, NULL), SW_ERR_STATE,
                 "too late");
    assert_fails(sw_safetensors_writer_finish(writer), SW_ERR_STATE, "4 of the 8 bytes");
    sw_safetensors_writer_destroy(writer);
    assert_int_equal(count_files("."), 0);
}

static void failed_allocations(void **state)
{
    (void)state;
    fail_each_allocation(write_example, "a");
    write_text(SW_SAFETENSORS_INDEX_FILE, "{\"weight_map\": {\"matrix\": \"a\"}}");
    fail_each_allocation(open_and_close, ".");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_is_written_is_read), scratch_test(a_file_cut_anywhere_is_refused),
        scratch_test(an_index_must_fit_its_files), scratch_test(a_misused_writer_leaves_nothing),
        scratch_test(failed_allocations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
