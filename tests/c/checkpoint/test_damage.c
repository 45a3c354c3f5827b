/* Damaged and forged checkpoints, and how a series gets past them. */
#include "checkpoint/fixture.h"
#include "checkpoint/manifest.h"

static const char *const file_names[] = {"manifest.json", FIXTURE_SHARD, "state.json"};

static void flip(const sw_path *path, int64_t offset)
{
    sw_file *file;
    uint8_t byte;
    assert_ok(sw_file_open_writable(path->text, &file));
    assert_ok(sw_file_read_at(file, offset, &byte, 1));
    byte ^= (uint8_t)(1 << offset % 8);
    assert_ok(sw_file_write_at(file, offset, &byte, 1));
    sw_file_close(file);
}

static sw_buffer contents_of(const sw_path *path)
{
    sw_buffer bytes = {0};
    assert_ok(sw_file_read_all(path->text, 1 << 20, &bytes));
    return bytes;
}

static void a_flipped_bit_anywhere_is_refused_by_name(void **state)
{
    const fixture *f = *state;
    for (size_t i = 0; i < SW_COUNT_OF(file_names); i++) {
        sw_path path = path_in(&f->path, file_names[i]);
        sw_buffer bytes = contents_of(&path);
        for (int64_t offset = 0; offset < (int64_t)bytes.size; offset += i == 1 ? 37 : 1) {
            flip(&path, offset);
            sw_status status = check_checkpoint(&f->path);
            assert_fails(status, status == SW_ERR_UNSUPPORTED ? status : SW_ERR_INPUT, path.text);
            flip(&path, offset);
        }
        sw_buffer_free(&bytes);
    }
    assert_ok(check_checkpoint(&f->path));
}

static void a_file_that_is_cut_grown_or_gone_is_refused_by_name(void **state)
{
    const fixture *f = *state;
    for (size_t i = 0; i < SW_COUNT_OF(file_names); i++) {
        sw_path path = path_in(&f->path, file_names[i]);
        sw_buffer bytes = contents_of(&path);
        const size_t sizes[] = {0, 7, bytes.size / 2, bytes.size - 1, bytes.size + 1};
        for (size_t k = 0; k < SW_COUNT_OF(sizes); k++) {
            assert_ok(sw_file_replace(path.text, bytes.data, sizes[k]));
            assert_fails(check_checkpoint(&f->path), SW_ERR_INPUT, path.text);
        }
        assert_ok(sw_path_remove(path.text));
        assert_fails(check_checkpoint(&f->path), SW_ERR_INPUT, path.text);
        assert_ok(sw_dir_create(path.text));
        assert_fails(check_checkpoint(&f->path), SW_ERR_INPUT, "not a regular file");
        assert_ok(sw_path_remove(path.text));
        assert_ok(sw_file_replace(path.text, bytes.data, bytes.size));
        sw_buffer_free(&bytes);
    }
    assert_ok(check_checkpoint(&f->path));
}

static void every_way_of_reading_checks_what_it_reads(void **state)
{
    const fixture *f = *state;
    sw_path shard = path_in(&f->path, FIXTURE_SHARD), small = path_in(&f->path, "state.json");
    flip(&shard, 5000);
    flip(&small, 3);
    sw_checkpoint *checkpoint;
    const char *text;
    float value;
    assert_ok(sw_checkpoint_open(f->path.text, &checkpoint));
    assert_fails(sw_checkpoint_load(checkpoint, f->run->state, 0), SW_ERR_INPUT, shard.text);
    assert_fails(sw_checkpoint_read(checkpoint, 0, 0, 4, &value), SW_ERR_INPUT, shard.text);
    assert_fails(sw_checkpoint_file(checkpoint, "state.json", &text, NULL), SW_ERR_INPUT,
                 small.text);
    assert_null(text);
    sw_checkpoint_close(checkpoint);
    run_until(f->run, 4); /* the failed load left no edit open */
}

/* Replaces the first `old` in the manifest, and makes its checksum right again. */
static void forge(const sw_path *checkpoint, const sw_buffer *original, const char *old,
                  const char *new)
{
    const char *at = strstr(original->data, old), *end = strstr(original->data, "  \"checksum\":");
    assert_true(at && end);
    sw_buffer text = {0};
    assert_ok(sw_buffer_append(&text, original->data, (size_t)(at - original->data)));
    assert_ok(sw_buffer_append_text(&text, new));
    assert_ok(sw_buffer_append(&text, at + strlen(old), (size_t)(end - at) - strlen(old)));
    assert_ok(sw_manifest_seal(&text));
    write_text(checkpoint, "manifest.json", text.data);
    sw_buffer_free(&text);
}

static void a_forged_manifest_stays_within_its_folder_and_files(void **state)
{
    const fixture *f = *state;
    const char *const outside = "not the name of a file in the checkpoint's folder";
    const char *const cases[][3] = {
        {"\"shard-", "\"../step-3/shard-", outside},
        {"\"state.json", "\"/state.json", outside},
        {"\"state.json", "\"..", outside},
        {"\"state.json", "\"", outside},
        {"\"state.json", "\"manifest.json", "listed twice"},
        {"\"state.json", "\"" FIXTURE_SHARD, "listed twice"},
        {"\"checksums\": \"", "\"checksums\": \"0", "needs 1 checksums"},
        {"\"bytes\": 18", "\"bytes\": -18", "\"bytes\" is -18"},
        {"[[0,", "[[1,", "not a shard"},
        {"[[0,", "[[0,-", "not a shard"},
        {"[[0,", "[[0,99999", "doesn't fit in shard-"},
        {"[[0,", "[[0,9223372036854775807,9223372036854775807],[0,", "doesn't fit in shard-"},
        {"[[0,", "[[0,0,4],[0,", "don't add up"},
        {"[300]", "[301]", "don't add up"},
        {"[300]", "[4294967296,4294967296]", "too large"},
        {"[300]", "[300,1,1,1,1,1,1,1,1]", "at most 8"},
        {"\"F32\"", "\"F33\"", "unknown dtype"},
        {"\"steps_taken\": 3", "\"steps_taken\": -3", "steps_taken"},
        {"\"loss_scale\": ", "\"loss_scale\": -", "loss_scale"},
        {"shardwright-checkpoint", "something-else", "not the manifest of"},
    };
    sw_path path = path_in(&f->path, "manifest.json");
    sw_buffer original = contents_of(&path);
    for (size_t i = 0; i < SW_COUNT_OF(cases); i++) {
        forge(&f->path, &original, cases[i][0], cases[i][1]);
        assert_fails(check_checkpoint(&f->path), SW_ERR_INPUT, cases[i][2]);
    }
    forge(&f->path, &original, "\"shards\"", "\"a_later_addition\": 1, \"shards\"");
    assert_ok(check_checkpoint(&f->path));
    sw_buffer_free(&original);
}

static void a_newer_format_is_neither_read_nor_touched(void **state)
{
    fixture *f = *state;
    fixture_save(f, 4, 0);
    sw_path newer = path_in(&f->folder, "step-4");
    write_text(&newer, "manifest.json",
               "{\"format\": \"shardwright-checkpoint\", \"format_version\": 2}");
    sw_checkpoint *checkpoint;
    assert_fails(sw_checkpoint_open_newest(f->comm, f->folder.text, &checkpoint),
                 SW_ERR_UNSUPPORTED, "step-4/manifest.json has format version 2");
    assert_fails(sw_checkpoint_save(f->run->state, newer.text, 0), SW_ERR_UNSUPPORTED, "version 2");
    assert_string_equal(listing_of(&f->folder).text, "step-3 step-4 ");
}

static void damaged_ones_are_named_and_set_aside(void **state)
{
    fixture *f = *state;
    uint64_t digest = run_digest(f->run);
    for (int round = 0; round < 2; round++) {
        fixture_save(f, 9, 0);
        fixture_save(f, 10, 0);
        sw_path shard = path_in(&f->folder, "step-10/" FIXTURE_SHARD);
        flip(&shard, 0);
        assert_ok(sw_path_remove(path_in(&f->folder, "step-9/manifest.json").text));
        run_resume(f->run, f->folder.text);
        assert_int_equal(run_digest(f->run), digest);
        assert_non_null(strstr(f->warnings.data, shard.text));
        assert_non_null(strstr(f->warnings.data, "step-9/manifest.json is missing"));
    }
    fixture_save(f, 11, 1);
    assert_string_equal(
        listing_of(&f->folder).text,
        "step-10.damaged step-10.damaged-2 step-11 step-9.damaged step-9.damaged-2 ");
}

static void only_damaged_ones_are_an_error_every_time(void **state)
{
    const fixture *f = *state;
    sw_checkpoint *checkpoint;
    assert_ok(sw_path_remove(path_in(&f->path, FIXTURE_SHARD).text));
    for (int attempt = 0; attempt < 2; attempt++)
        assert_fails(sw_checkpoint_open_newest(f->comm, f->folder.text, &checkpoint), SW_ERR_INPUT,
                     FIXTURE_SHARD " is missing");
    assert_ok(sw_path_rename(f->path.text, path_in(&f->folder, "step-3.damaged").text));
    assert_fails(sw_checkpoint_open_newest(f->comm, f->folder.text, &checkpoint), SW_ERR_INPUT,
                 "set aside");
    assert_null(checkpoint);
}

static void a_file_that_cannot_be_opened_is_not_taken_for_damage(void **state)
{
    fixture *f = *state;
    fixture_save(f, 4, 0);
    sw_path shard = path_in(&f->folder, "step-4/" FIXTURE_SHARD);
    assert_ok(sw_path_link(FIXTURE_SHARD, shard.text)); /* a loop, which even root can't open */
    sw_checkpoint *checkpoint;
    assert_fails(sw_checkpoint_open_newest(f->comm, f->folder.text, &checkpoint), SW_ERR_SYSTEM,
                 shard.text);
    assert_string_equal(listing_of(&f->folder).text, "step-3 step-4 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_flipped_bit_anywhere_is_refused_by_name),
        FIXTURE_TEST(a_file_that_is_cut_grown_or_gone_is_refused_by_name),
        FIXTURE_TEST(every_way_of_reading_checks_what_it_reads),
        FIXTURE_TEST(a_forged_manifest_stays_within_its_folder_and_files),
        FIXTURE_TEST(a_newer_format_is_neither_read_nor_touched),
        FIXTURE_TEST(damaged_ones_are_named_and_set_aside),
        FIXTURE_TEST(only_damaged_ones_are_an_error_every_time),
        FIXTURE_TEST(a_file_that_cannot_be_opened_is_not_taken_for_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
