/* Breaks each file operation of a whole run in turn, from its first line of metrics through its
 * checkpoints to its model. Resuming must then give the unbroken run's bytes. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file_fault.h"
#include "support/check.h"
#include "support/sweeps.h"
#include "train/trainer.h"

#define STEPS 3
#define NO_FAULT_CAME 42

static char folder[32];

static sw_path path_of(const char *name)
{
    sw_path path;
    assert_ok(sw_path_format(&path, "%s/%s", folder, name));
    return path;
}

static sw_buffer contents_of(const char *name)
{
    sw_buffer bytes = {0};
    assert_ok(sw_file_read_all(path_of(name).text, 1 << 20, &bytes));
    return bytes;
}

static void ignore_summary(void *context, const sw_summary *summary)
{
    (void)context, (void)summary;
}

static void ignore_step(void *context, const sw_step_report *report)
{
    (void)context, (void)report;
}

static void ignore(void *context)
{
    (void)context;
}

static int no_signal(void *context)
{
    (void)context;
    return 0;
}

static sw_status train(const char *out_name)
{
    sw_path data = path_of("data.jsonl"), out = path_of(out_name), cache = path_of("cache");
    sw_settings settings = sw_settings_default(folder, SW_LAMB);
    settings.data = (sw_paths){&(const char *){data.text}, 1};
    settings.cache_dir = cache.text;
    settings.out = out.text;
    settings.precision = SW_F32;
    settings.steps = STEPS;
    settings.batch_size = 2;
    settings.save_every = settings.keep_count = 1;
    settings.resume = true;
    sw_reporter reporter = {.planned = ignore_summary,
                            .stepped = ignore_step,
                            .became_stoppable = ignore,
                            .stop_signal = no_signal};
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.thread_count = 1;
    sw_comm *comm;
    SW_TRY(sw_comm_create(&config, &comm));
    sw_status status = sw_train(comm, &settings, &reporter);
    sw_comm_destroy(comm);
    return status;
}

/* Says whether the fault came. */
static bool train_with_fault(int64_t nth, sw_file_fault fault)
{
    pid_t child = fork();
    if (child == 0) {
        sw_file_fail_nth(nth, fault);
        sw_status status = train("broken");
        _exit(status != SW_OK ? 1 : sw_file_fault_fired() ? 0 : NO_FAULT_CAME);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    if (WIFSIGNALED(status)) {
        assert_true(fault == SW_FILE_FAULT_DEATH && WTERMSIG(status) == SIGKILL);
        return true;
    }
    if (WEXITSTATUS(status) == 1)
        assert_true(fault == SW_FILE_FAULT_ERROR || fault == SW_FILE_FAULT_DISK_FULL);
    return WEXITSTATUS(status) != NO_FAULT_CAME;
}

static void expect_unbroken_model(const sw_buffer *unbroken)
{
    sw_buffer weights = contents_of("broken/model/model.safetensors");
    assert_int_equal(weights.size, unbroken->size);
    assert_memory_equal(weights.data, unbroken->data, weights.size);
    assert_true(sw_path_exists(path_of("broken/model/config.json").text));
    sw_buffer_free(&weights);
}

static void expect_each_step_once(void)
{
    sw_buffer metrics = contents_of("broken/metrics.jsonl");
    const char *line = metrics.data;
    for (int step = 1; step <= STEPS; step++, line += strcspn(line, "\n") + 1) {
        char start[64];
        snprintf(start, sizeof start, "{\"event\":\"step\",\"step\":%d,", step);
        assert_int_equal(strncmp(line, start, strlen(start)), 0);
    }
    assert_ptr_equal(line, metrics.data + metrics.size);
    sw_buffer_free(&metrics);
}

static void break_each_operation(void **state)
{
    sw_file_fault fault = *(const sw_file_fault *)*state;
    sw_buffer unbroken = contents_of("unbroken/model/model.safetensors");
    /* In a sample, the kinds of fault take the operations in turn. */
    int64_t stride = sweeps_are_sampled() ? 4 : 1, nth = -((int64_t)fault % stride);
    for (bool came = true; came;) {
        assert_ok(sw_path_remove(path_of("broken").text));
        came = train_with_fault(nth += stride, fault);
        if (sw_path_exists(path_of("broken/model").text)) expect_unbroken_model(&unbroken);
        if (train("broken") != SW_OK) fail_msg("operation %" PRId64 ": %s", nth, sw_last_error());
        expect_unbroken_model(&unbroken);
        expect_each_step_once();
    }
    assert_true(nth > 20 * STEPS);
    sw_buffer_free(&unbroken);
}

static int set_up(void **state)
{
    (void)state;
    const char *config = "{\"model_type\": \"bert\", \"vocab_size\": 9, \"hidden_size\": 8,"
                         " \"num_hidden_layers\": 1, \"num_attention_heads\": 2,"
                         " \"intermediate_size\": 8, \"max_position_embeddings\": 4}";
    const char *data = "{\"input_ids\": [1, 2, 3], \"labels\": [4, 5, 6]}\n"
                       "{\"input_ids\": [7, 8], \"labels\": [1, -100]}\n"
                       "{\"input_ids\": [5, 4, 3, 2], \"labels\": [8, 7, 6, 5]}\n";
    /* In memory where possible: thousands of syncs would take a disk minutes. */
    snprintf(folder, sizeof folder, "%s/sw-test-XXXXXX",
             access("/dev/shm", W_OK) ? "/tmp" : "/dev/shm");
    assert_non_null(mkdtemp(folder));
    assert_ok(sw_file_replace(path_of("config.json").text, config, strlen(config)));
    assert_ok(sw_file_replace(path_of("data.jsonl").text, data, strlen(data)));
    assert_ok(train("unbroken"));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    return (int)sw_path_remove(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"an_error", break_each_operation, NULL, NULL, &(sw_file_fault){SW_FILE_FAULT_ERROR}},
        {"a_short_write", break_each_operation, NULL, NULL,
         &(sw_file_fault){SW_FILE_FAULT_SHORT_WRITE}},
        {"a_full_disk", break_each_operation, NULL, NULL,
         &(sw_file_fault){SW_FILE_FAULT_DISK_FULL}},
        {"death", break_each_operation, NULL, NULL, &(sw_file_fault){SW_FILE_FAULT_DEATH}},
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
