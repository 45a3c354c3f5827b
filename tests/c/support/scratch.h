/* A folder for a test's files, which is its working folder, and a check that it leaks nothing. */
#ifndef SW_TESTS_SUPPORT_SCRATCH_H
#define SW_TESTS_SUPPORT_SCRATCH_H

#include "support/check.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/file_fault.h"
#include "base/memory.h"

typedef struct scratch {
    sw_path folder, before;
    int64_t live_count;
} scratch;

static inline int scratch_enter(void **state)
{
    static scratch current;
    const char *parent = getenv("TMPDIR");
    *state = &current;
    current.live_count = sw_memory_live_count();
    assert_ok(sw_path_format(&current.folder, "%s/sw-test-XXXXXX", parent ? parent : "/tmp"));
    return !getcwd(current.before.text, sizeof current.before.text) ||
           !mkdtemp(current.folder.text) || chdir(current.folder.text) != 0;
}

static inline int scratch_leave(void **state)
{
    const scratch *current = *state;
    sw_memory_fail_nth(0);
    sw_file_fail_nth(0, SW_FILE_FAULT_ERROR);
    assert_int_equal(chdir(current->before.text), 0);
    assert_ok(sw_path_remove(current->folder.text));
    assert_int_equal(sw_memory_live_count(), current->live_count);
    return 0;
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

static inline void write_bytes(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static inline void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

static inline sw_status count_name(void *count, const char *name)
{
    (void)name;
    ++*(int *)count;
    return SW_OK;
}

static inline int count_files(const char *folder)
{
    int count = 0;
    assert_ok(sw_dir_visit(folder, count_name, &count));
    return count;
}

/* Fails each of the job's allocations in turn. It must say so, and free what it took. */
static inline void fail_each_allocation(sw_status (*job)(void *context), void *context)
{
    for (int64_t nth = 1;; nth++) {
        int64_t live_count = sw_memory_live_count(), first = sw_memory_request_count();
        sw_memory_fail_nth(nth);
        sw_status status = job(context);
        sw_memory_fail_nth(0);
        bool has_fired = sw_memory_request_count() - first >= nth;
        if (status != (has_fired ? SW_ERR_MEMORY : SW_OK))
            fail_msg("allocation %d gave status %d: %s", (int)nth, status, sw_last_error());
        assert_int_equal(sw_memory_live_count(), live_count);
        if (!has_fired) return;
    }
}

#endif
