/* The calls of checkpoint.h, in one process. */
#include <stdlib.h>

#include "base/file_fault.h"
#include "base/memory.h"
#include "checkpoint/fixture.h"

static void a_checkpoint_lists_what_it_holds(void **state)
{
    const fixture *f = *state;
    sw_checkpoint *checkpoint;
    assert_ok(sw_checkpoint_open(f->path.text, &checkpoint));
    assert_int_equal(sw_checkpoint_tensor_count(checkpoint), 4 * 2 + 1 + 2);
    assert_null(sw_checkpoint_tensor(checkpoint, 11));
    assert_int_equal(sw_checkpoint_find(checkpoint, "trace", "p1"), -1);

    int index = sw_checkpoint_find(checkpoint, "trace", "p0");
    const sw_tensor_info *info = sw_checkpoint_tensor(checkpoint, index);
    assert_string_equal(info->part, "trace");
    assert_string_equal(info->dtype, "F32");
    assert_true(info->ndim == 1 && info->shape[0] == FIXTURE_ELEMS);
    float values[3];
    assert_ok(sw_checkpoint_read(checkpoint, index, info->size_bytes - 12, 12, values));
    assert_memory_equal(values, f->run->traces[0] + FIXTURE_ELEMS - 3, 12);
    assert_fails(sw_checkpoint_read(checkpoint, index, info->size_bytes - 11, 12, values),
                 SW_ERR_ARGUMENT, "p0 has 1200 bytes");

    const char *text;
    size_t size;
    assert_string_equal(sw_checkpoint_file_name(checkpoint, 0), "state.json");
    assert_null(sw_checkpoint_file_name(checkpoint, 1));
    assert_ok(sw_checkpoint_file(checkpoint, "state.json", &text, &size));
    assert_string_equal(text, "{\"best\": Infinity}");
    assert_int_equal(size, strlen(text));
    assert_ok(sw_checkpoint_file(checkpoint, FIXTURE_SHARD, &text, &size));
    assert_null(text);
    sw_checkpoint_close(checkpoint);
}

static void files_keep_any_bytes_at_any_size(void **state)
{
    const fixture *f = *state;
    const size_t sizes[] = {0, 1 << 20, (1 << 20) + 1};
    char *bytes = calloc(sizes[2], 1);
    for (size_t i = 0; i < sizes[2]; i++) bytes[i] = (char)(i * 7 / 3);
    sw_state *only_files;
    assert_ok(sw_state_create(f->comm, &only_files));
    for (size_t i = 0; i < SW_COUNT_OF(sizes); i++) {
        sw_checkpoint *checkpoint;
        const char *read;
        size_t size;
        assert_ok(sw_state_set_file(only_files, "blob", bytes, sizes[i]));
        assert_ok(sw_checkpoint_save(only_files, path_in(&f->folder, "new/folder/").text, 0));
        assert_ok(sw_checkpoint_open(path_in(&f->folder, "new/folder").text, &checkpoint));
        assert_ok(sw_checkpoint_verify(checkpoint, f->comm));
        assert_ok(sw_checkpoint_file(checkpoint, "blob", &read, &size));
        assert_true(read && size == sizes[i] && memcmp(read, bytes, size) == 0);
        sw_checkpoint_close(checkpoint);
    }
    sw_state_destroy(only_files);
    free(bytes);
}

static void expect_misfit(const fixture *f, toy_spec toy, sw_algorithm algorithm,
                          const char *message, sw_status partial_status)
{
    sw_checkpoint *checkpoint;
    toy_run *other = run_open(&toy, f->comm, toy_config(SW_FSDP, 1), algorithm);
    uint64_t digest = run_digest(other);
    assert_ok(sw_checkpoint_open(f->path.text, &checkpoint));
    assert_fails(sw_checkpoint_load(checkpoint, other->state, 0), SW_ERR_MISMATCH, message);
    assert_int_equal(run_digest(other), digest);

    assert_int_equal(sw_checkpoint_load(checkpoint, other->state, SW_LOAD_PARTIAL), partial_status);
    if (partial_status == SW_OK) {
        sw_param_state first = SW_PARAM_STATE_INIT;
        assert_ok(sw_optimizer_get_state(other->optimizer, 0, &first));
        assert_int_equal(first.step_count > 0, algorithm == SW_ADAMW);
        assert_int_equal(first.slots[0].data[0] != 0, algorithm == SW_ADAMW);
        assert_memory_equal(other->traces[0], f->run->traces[0], FIXTURE_ELEMS * sizeof(float));
    }
    sw_checkpoint_close(checkpoint);
    run_close(other);
    toy_free(&toy);
}

static void what_does_not_fit_is_named_and_changes_nothing(void **state)
{
    const fixture *f = *state;
    expect_misfit(f, toy_chain(2, 299), SW_ADAMW, "model/p0 is F32 [300], not F32 [299]",
                  SW_ERR_MISMATCH);
    expect_misfit(f, toy_chain(3, FIXTURE_ELEMS), SW_ADAMW, "has no model/p2", SW_OK);
    expect_misfit(f, toy_chain(1, FIXTURE_ELEMS), SW_ADAMW, "has model/p1, which the model", SW_OK);
    expect_misfit(f, toy_chain(2, FIXTURE_ELEMS), SW_LAMB, "updates p0 with adamw, not lamb",
                  SW_OK);
}

static void two_optimizers_keep_their_own_state(void **state)
{
    const fixture *f = *state;
    toy_run *runs[2];
    sw_state *both[2];
    for (int i = 0; i < 2; i++) {
        runs[i] = run_open(&f->toy, f->comm, toy_config(SW_FSDP, 1), SW_SGD);
        assert_ok(sw_state_create(f->comm, &both[i]));
        assert_ok(sw_state_add_optimizer(both[i], "first", f->run->optimizer));
        assert_ok(sw_state_add_optimizer(both[i], "second", runs[i]->optimizer));
    }
    uint64_t digest = run_digest(f->run);
    run_until(runs[0], 5);
    assert_ok(sw_checkpoint_save(both[0], f->path.text, 0));
    sw_checkpoint *checkpoint;
    assert_ok(sw_checkpoint_open(f->path.text, &checkpoint));
    assert_ok(sw_checkpoint_load(checkpoint, both[1], 0));
    sw_checkpoint_close(checkpoint);

    sw_param_state saved = SW_PARAM_STATE_INIT, loaded = SW_PARAM_STATE_INIT;
    assert_ok(sw_optimizer_get_state(runs[0]->optimizer, 1, &saved));
    assert_ok(sw_optimizer_get_state(runs[1]->optimizer, 1, &loaded));
    assert_int_equal(loaded.step_count, 4);
    assert_memory_equal(loaded.slots[0].data, saved.slots[0].data, FIXTURE_ELEMS * sizeof(float));
    assert_int_equal(run_digest(f->run), digest);
    for (int i = 0; i < 2; i++) {
        sw_state_destroy(both[i]);
        run_close(runs[i]);
    }
}

static void wrong_calls_are_refused(void **state)
{
    const fixture *f = *state;
    sw_state *list = f->run->state;
    sw_model *model = f->run->model;
    char byte = 0;
    assert_fails(sw_state_add_model(list, "a/b", model), SW_ERR_ARGUMENT, "\"a/b\" must be");
    assert_fails(sw_state_add_shard(list, "x", model, 0, NULL), SW_ERR_ARGUMENT, "NULL");
    assert_fails(sw_state_add_tensor(list, "x", "y", "float", 0, NULL, &byte), SW_ERR_ARGUMENT,
                 "dtype");
    assert_fails(sw_state_set_file(list, "../x", &byte, 1), SW_ERR_ARGUMENT, "must be");
    assert_fails(sw_state_set_file(list, "manifest.json", &byte, 1), SW_ERR_ARGUMENT, "library's");
    assert_fails(sw_checkpoint_save(list, ".", 0), SW_ERR_ARGUMENT, "name of a folder");
    assert_fails(sw_checkpoint_save(list, path_in(&f->folder, "x").text, 2), SW_ERR_ARGUMENT,
                 "step-");

    sw_checkpoint *checkpoint;
    assert_fails(sw_checkpoint_open("/no/such", &checkpoint), SW_ERR_INPUT,
                 "no checkpoint at /no/such");
    assert_ok(sw_checkpoint_open_newest(f->comm, "/no/such", &checkpoint));
    assert_null(checkpoint);
    assert_ok(sw_checkpoint_open(f->path.text, &checkpoint));
    assert_ok(sw_unit_begin(model, 1, SW_FORWARD));
    assert_fails(sw_checkpoint_load(checkpoint, list, 0), SW_ERR_STATE, "sw_checkpoint_load");
    assert_ok(sw_unit_end(model, 1, SW_FORWARD));
    sw_checkpoint_close(checkpoint);

    assert_ok(sw_state_add_model(list, "ema", model));
    assert_fails(sw_checkpoint_save(list, f->path.text, 0), SW_ERR_ARGUMENT, "ema/p0 twice");
    assert_string_equal(listing_of(&f->folder).text, "step-3 ");
}

static void a_save_replaces_only_a_checkpoint(void **state)
{
    const fixture *f = *state;
    write_text(&f->path, "notes.txt", "mine");
    assert_fails(sw_checkpoint_save(f->run->state, f->path.text, 0), SW_ERR_INPUT,
                 "step-3/notes.txt");
    assert_fails(sw_checkpoint_save(f->run->state, f->folder.text, 0), SW_ERR_INPUT, "step-3");
    assert_fails(sw_checkpoint_save(f->run->state, path_in(&f->path, "notes.txt").text, 0),
                 SW_ERR_INPUT, "a file");
    assert_string_equal(listing_of(&f->path).text,
                        "manifest.json notes.txt " FIXTURE_SHARD " state.json ");
}

/* An error at the swap stands in for a file system that has none, such as NFS. */
static void replacing_survives_each_failed_operation(void **state)
{
    const fixture *f = *state;
    bool fired = true;
    for (int64_t nth = 1; fired; nth++) {
        sw_file_fail_nth(nth, SW_FILE_FAULT_ERROR);
        sw_status status = sw_checkpoint_save(f->run->state, f->path.text, 0);
        fired = sw_file_fault_fired();
        sw_file_fail_nth(0, SW_FILE_FAULT_ERROR);
        assert_true(status == SW_OK || fired);
        assert_ok(check_checkpoint(&f->path));
    }
    /* What a kill between that file system's two renames leaves. */
    assert_ok(sw_path_rename(f->path.text, path_in(&f->folder, "step-3.replaced").text));
    assert_ok(check_checkpoint(&f->path));
    run_resume(f->run, f->folder.text);
    assert_ok(sw_checkpoint_save(f->run->state, f->path.text, 0));
    assert_string_equal(listing_of(&f->folder).text, "step-3 ");
}

static void keeping_removes_only_older_checkpoints(void **state)
{
    fixture *f = *state;
    write_text(&f->folder, "step-1.txt", "mine");
    assert_ok(sw_checkpoint_save(f->run->state, path_in(&f->folder, "step-100").text, 0));
    assert_ok(sw_dir_create(path_in(&f->folder, "step-7.partial").text));
    fixture_save(f, 4, 2);
    assert_string_equal(listing_of(&f->folder).text, "step-1.txt step-100 step-3 step-4 ");
    fixture_save(f, 10, 2);
    assert_string_equal(listing_of(&f->folder).text, "step-1.txt step-10 step-100 step-4 ");
}

static void each_failed_allocation_is_survived(void **state)
{
    const fixture *f = *state;
    uint64_t digest = run_digest(f->run);
    bool fired = true;
    for (int64_t nth = 1; fired; nth++) {
        int64_t live_count = sw_memory_live_count(), first = sw_memory_request_count();
        sw_save *save;
        sw_checkpoint *checkpoint = NULL;
        sw_memory_fail_nth(nth);
        sw_status status = sw_save_begin(f->run->state, f->path.text, 1, SW_SAVE_BACKGROUND, &save);
        if (status == SW_OK) status = sw_save_end(save);
        if (status == SW_OK)
            status = sw_checkpoint_open_newest(f->comm, f->folder.text, &checkpoint);
        if (status == SW_OK) status = sw_checkpoint_load(checkpoint, f->run->state, 0);
        sw_checkpoint_close(checkpoint);
        fired = sw_memory_request_count() - first >= nth;
        sw_memory_fail_nth(0);
        if (status != SW_OK) assert_fails(status, fired ? SW_ERR_MEMORY : SW_OK, "memory");
        assert_int_equal(sw_memory_live_count(), live_count);
        assert_int_equal(run_digest(f->run), digest);
        assert_string_equal(listing_of(&f->folder).text, "step-3 ");
        assert_ok(check_checkpoint(&f->path));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_checkpoint_lists_what_it_holds),
        FIXTURE_TEST(files_keep_any_bytes_at_any_size),
        FIXTURE_TEST(what_does_not_fit_is_named_and_changes_nothing),
        FIXTURE_TEST(two_optimizers_keep_their_own_state),
        FIXTURE_TEST(wrong_calls_are_refused),
        FIXTURE_TEST(a_save_replaces_only_a_checkpoint),
        FIXTURE_TEST(replacing_survives_each_failed_operation),
        FIXTURE_TEST(keeping_removes_only_older_checkpoints),
        FIXTURE_TEST(each_failed_allocation_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
