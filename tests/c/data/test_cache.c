/* A corpus that is large enough for the cache, and for its index to spill to a file. */
#include "example.h"

#include <signal.h>
#include <sys/wait.h>

#define SEQ_LEN 4

static void write_corpus(int line_count, int padding)
{
    FILE *file = fopen("data.csv", "w");
    assert_non_null(file);
    fprintf(file, "text,other\n");
    for (int line = 0; line < line_count; line++) fprintf(file, "%07d,%*s\n", line, padding, "");
    assert_int_equal(fclose(file), 0);
}

/* Each line makes two samples. */
static void assert_corpus(sw_dataset *dataset, int line_count)
{
    assert_int_equal(sw_dataset_get_info(dataset)->sample_count, 2 * line_count);
    for (int line = 0; line < line_count; line++) {
        char digits[16];
        int32_t ids[2 * SEQ_LEN] = {[2 * SEQ_LEN - 1] = TINY_END};
        snprintf(digits, sizeof digits, "%07d", line);
        for (int i = 0; digits[i]; i++) ids[i] = (unsigned char)digits[i];
        for (int half = 0; half < 2; half++) {
            sw_sample sample = sw_dataset_sample(dataset, 2 * line + half);
            assert_true(sample.length == SEQ_LEN && !sample.labels &&
                        memcmp(sample.ids, ids + SEQ_LEN * half, sizeof ids / 2) == 0);
        }
    }
    sw_dataset_destroy(dataset);
}

static void threads_and_the_cache_keep_the_order(void **state)
{
    (void)state;
    enum {
        LINE_COUNT = 33000
    };
    sw_token_rules rules = example_rules(TINY_GPT2, SEQ_LEN);
    rules.thread_count = 3;
    write_corpus(LINE_COUNT, 24);
    for (int run = 0; run < 2; run++) {
        sw_dataset *dataset;
        assert_ok(example_load("data.csv", &rules, &dataset));
        assert_int_equal(strstr(example_notices(), "are kept in") != NULL, run == 0);
        assert_corpus(dataset, LINE_COUNT);
        assert_int_equal(count_files("cache"), 1);
    }
    example_end(&rules);
}

static void an_entry_in_use_outlives_its_file(void **state)
{
    (void)state;
    sw_token_rules rules = example_rules(TINY_GPT2, SEQ_LEN);
    sw_dataset *older, *newer;
    write_corpus(20, 60000);
    assert_ok(example_load("data.csv", &rules, &older));
    write_corpus(21, 60000);
    assert_ok(example_load("data.csv", &rules, &newer));
    assert_int_equal(count_files("cache"), 2);
    assert_corpus(older, 20);
    assert_corpus(newer, 21);
    example_end(&rules);
}

/* In a process of its own. Returns whether the fault came. */
static bool load_with_fault(const sw_token_rules *rules, int nth, sw_file_fault fault)
{
    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        sw_dataset *dataset;
        sw_file_fail_nth(nth, fault);
        bool has_failed = example_load("data.csv", rules, &dataset) != SW_OK;
        _exit(has_failed && !sw_file_fault_fired() ? 2 : sw_file_fault_fired());
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) < 2);
    return status != 0;
}

static void no_fault_spoils_the_next_run(void **state)
{
    (void)state;
    sw_token_rules rules = example_rules(TINY_GPT2, SEQ_LEN);
    write_corpus(20, 60000);
    for (int fault = SW_FILE_FAULT_ERROR; fault <= SW_FILE_FAULT_DEATH; fault++)
        for (int nth = 1, fired = true; fired; nth++) {
            sw_dataset *dataset;
            assert_ok(sw_path_remove("cache"));
            fired = load_with_fault(&rules, nth, (sw_file_fault)fault);
            assert_ok(example_load("data.csv", &rules, &dataset));
            assert_null(strstr(example_notices(), "damaged"));
            assert_corpus(dataset, 20);
        }
    example_end(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(threads_and_the_cache_keep_the_order),
                                       scratch_test(an_entry_in_use_outlives_its_file),
                                       scratch_test(no_fault_spoils_the_next_run)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
