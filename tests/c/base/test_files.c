#include "support/scratch.h"

#include "base/json.h"

static void assert_holds(const char *path, const char *one, const char *other)
{
    sw_buffer text = {0};
    assert_ok(sw_file_read_all(path, 100, &text));
    assert_true(strcmp(text.data, one) == 0 || strcmp(text.data, other) == 0);
    sw_buffer_free(&text);
}

static void a_replaced_file_is_whole_after_any_fault(void **state)
{
    (void)state;
    for (int fault = SW_FILE_FAULT_ERROR; fault < SW_FILE_FAULT_DEATH; fault++)
        for (int nth = 1, fired = true; fired; nth++) {
            write_text("file", "old");
            sw_file_fail_nth(nth, (sw_file_fault)fault);
            sw_status status = sw_file_replace("file", "newer", 5);
            fired = sw_file_fault_fired();
            sw_file_fail_nth(0, SW_FILE_FAULT_ERROR);
            assert_int_equal(status,
                             fired && fault != SW_FILE_FAULT_SHORT_WRITE ? SW_ERR_SYSTEM : SW_OK);
            assert_holds("file", "newer", status == SW_OK ? "newer" : "old");
            assert_int_equal(count_files("."), 1);
        }
}

static void removal_does_not_follow_links(void **state)
{
    (void)state;
    assert_ok(sw_dir_create("kept"));
    assert_ok(sw_dir_create("tree/a/b/"));
    write_text("kept/file", "text");
    assert_ok(sw_path_link("../../kept", "tree/a/link"));
    assert_true(sw_dir_has("tree/a/link", "file"));
    assert_ok(sw_path_remove("tree"));
    assert_ok(sw_path_remove("tree"));
    assert_false(sw_path_exists("tree"));
    assert_true(sw_path_exists("kept/file"));
}

static void parents_and_plain_names(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"a", "."}, {"a/b/", "a"}, {"a//b", "a"}, {"/a", "/"}, {"/", "/"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        sw_path parent;
        assert_ok(sw_path_parent(cases[i][0], &parent));
        assert_string_equal(parent.text, cases[i][1]);
    }
    assert_true(sw_path_is_plain_name("..a"));
    assert_false(sw_path_is_plain_name("..") || sw_path_is_plain_name("a/b") ||
                 sw_path_is_plain_name(""));
    assert_fails(sw_path_format(&(sw_path){""}, "%5000d", 1), SW_ERR_INPUT, "longer than");
}

static void a_shared_lock_keeps_an_exclusive_one_out(void **state)
{
    (void)state;
    sw_file *user, *remover;
    bool acquired;
    assert_ok(sw_file_open_writable("file", &remover));
    assert_ok(sw_file_open("file", &user));
    sw_file_share_lock(user);
    assert_ok(sw_file_try_lock(remover, &acquired));
    assert_false(acquired);
    sw_file_close(user);
    assert_ok(sw_file_try_lock(remover, &acquired));
    assert_true(acquired);
    sw_file_close(remover);
}

static void json_errors_name_the_place(void **state)
{
    (void)state;
    json_t *object;
    int64_t value = 7;
    write_text("a.json", "{\n\"a\": 1,\n}");
    assert_fails(sw_json_read("a.json", &object), SW_ERR_INPUT, "a.json, line 3");
    write_text("a.json", "\xEF\xBB\xBF{\"big\": 11, \"real\": 1.5, \"none\": null}");
    assert_ok(sw_json_read("a.json", &object));
    assert_fails(sw_json_get_int(object, "big", "a", 0, 10, &value), SW_ERR_INPUT, "\"big\" is 11");
    assert_fails(sw_json_get_int(object, "real", "a", 0, 10, &value), SW_ERR_INPUT, "whole number");
    assert_ok(sw_json_get_int(object, "none", "a", 0, 10, &value));
    assert_int_equal(value, 7);
    json_decref(object);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(a_replaced_file_is_whole_after_any_fault),
                                       scratch_test(removal_does_not_follow_links),
                                       scratch_test(parents_and_plain_names),
                                       scratch_test(a_shared_lock_keeps_an_exclusive_one_out),
                                       scratch_test(json_errors_name_the_place)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
