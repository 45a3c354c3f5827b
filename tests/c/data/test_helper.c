#include "support/check.h"
#include "support/scratch.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "data/helper/helper.h"

/* In place of Python: a script that says that it is ready, and then does the rest. */
static sw_helper *start_script(const char *rest)
{
    char text[256];
    snprintf(text, sizeof text, "#!/bin/sh\nprintf 'D\\0\\0\\0\\0' >&3\n%s\n", rest);
    write_text("python", text);
    assert_int_equal(chmod("python", S_IRWXU), 0);
    setenv("SHARDWRIGHT_PYTHON", "./python", 1);
    sw_helper *helper;
    assert_ok(sw_helper_start("table", "the job", &helper));
    return helper;
}

static void a_stall_is_an_error(void **state)
{
    (void)state;
    sw_buffer message = {0};
    sw_helper *helper = start_script("exec sleep 600");
    assert_fails(sw_helper_receive(helper, &message, 0.1), SW_ERR_INPUT, "without an answer");
    sw_helper_stop(helper);

    helper = start_script("exec sleep 600");
    assert_ok(sw_buffer_resize(&message, 16 << 20));
    memset(message.data, 0, message.size);
    assert_fails(sw_helper_send(helper, message.data, message.size, 0.1), SW_ERR_INPUT,
                 "without an answer");
    sw_helper_stop(helper);
    sw_buffer_free(&message);
}

static void a_death_is_an_error(void **state)
{
    (void)state;
    sw_buffer message = {0};
    sw_helper *helper = start_script("printf 'D\\7\\0\\0\\0half' >&3; kill -9 $$");
    assert_fails(sw_helper_receive(helper, &message, 600), SW_ERR_INPUT, "ended by a signal");
    sw_helper_stop(helper);

    helper = start_script("echo first; echo last words >&2; exit 3");
    assert_ok(sw_buffer_resize(&message, 16 << 20));
    memset(message.data, 0, message.size);
    assert_fails(sw_helper_send(helper, message.data, message.size, 600), SW_ERR_INPUT,
                 "status 3: last words");
    sw_helper_stop(helper);
    sw_buffer_free(&message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(a_stall_is_an_error),
                                       scratch_test(a_death_is_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
