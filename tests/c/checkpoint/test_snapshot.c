/* Shares of several chunks on a real disk, whose tensors change as soon as they may. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/file_fault.h"
#include "base/memory.h"
#include "checkpoint/fixture.h"
#include "checkpoint/share.h"

#define WORD_COUNT (5 * SW_SHARE_CHUNK_BYTES / 16 + 3)

typedef enum trouble {
    NONE,
    NO_MEMORY,
    SHORT_WRITE,
    WRITE_ERROR
} trouble;

static void save_and_change(sw_comm *comm, double delay_s, trouble kind)
{
    sw_path folder = {"/tmp/sw-test-XXXXXX"};
    assert_non_null(mkdtemp(folder.text));
    sw_path path = path_in(&folder, "saved");
    int64_t *words = malloc(WORD_COUNT * sizeof *words), wrong_count = 0;
    for (int64_t i = 0; i < WORD_COUNT; i++) words[i] = i;
    sw_state *state;
    assert_ok(sw_state_create(comm, &state));
    assert_ok(sw_state_add_tensor(state, "a", "b", "I64", 1, &(int64_t){WORD_COUNT}, words));

    /* Making and syncing the folder and opening the file come before the first write. */
    if (kind == SHORT_WRITE) sw_file_fail_nth(4, SW_FILE_FAULT_SHORT_WRITE);
    if (kind == WRITE_ERROR) sw_file_fail_nth(4, SW_FILE_FAULT_ERROR);
    sw_save *save;
    assert_ok(sw_save_begin(state, path.text, 0, SW_SAVE_LAZY, &save));
    sw_sleep_s(delay_s);
    /* The writer has allocated all that it needs once it has made its file. */
    while (kind == NO_MEMORY && !sw_dir_has(folder.text, "saved.partial/" FIXTURE_SHARD)) continue;
    if (kind == NO_MEMORY) sw_memory_fail_nth(1);
    sw_save_detach(save);
    sw_memory_fail_nth(0);
    for (int64_t i = WORD_COUNT; i-- > 0;) words[i] = -1;
    sw_status status = sw_save_end(save);
    sw_file_fail_nth(0, SW_FILE_FAULT_ERROR);

    if (kind == WRITE_ERROR) {
        assert_fails(status, SW_ERR_SYSTEM, FIXTURE_SHARD);
    } else {
        sw_checkpoint *checkpoint;
        assert_ok(status);
        assert_ok(sw_checkpoint_open(path.text, &checkpoint));
        assert_ok(sw_checkpoint_load(checkpoint, state, 0));
        sw_checkpoint_close(checkpoint);
        for (int64_t i = 0; i < WORD_COUNT; i++) wrong_count += words[i] != i;
        assert_int_equal(wrong_count, 0);
    }
    sw_state_destroy(state);
    free(words);
    scratch_remove(comm, &folder);
}

static void what_is_saved_is_what_was_there_at_the_start(void **state)
{
    const fixture *f = *state;
    const double delays_s[] = {0, 0.005, 0.1};
    for (size_t i = 0; i < SW_COUNT_OF(delays_s); i++) save_and_change(f->comm, delays_s[i], NONE);
}

static void without_memory_detaching_waits_for_the_disk(void **state)
{
    save_and_change(((fixture *)*state)->comm, 0, NO_MEMORY);
}

static void a_short_write_is_completed(void **state)
{
    save_and_change(((fixture *)*state)->comm, 0, SHORT_WRITE);
}

static void a_failed_writer_keeps_nobody_waiting(void **state)
{
    save_and_change(((fixture *)*state)->comm, 0, WRITE_ERROR);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(what_is_saved_is_what_was_there_at_the_start),
        FIXTURE_TEST(without_memory_detaching_waits_for_the_disk),
        FIXTURE_TEST(a_short_write_is_completed),
        FIXTURE_TEST(a_failed_writer_keeps_nobody_waiting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
