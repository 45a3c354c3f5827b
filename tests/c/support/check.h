/* cmocka, and assertions on statuses. */
#ifndef SW_TESTS_SUPPORT_CHECK_H
#define SW_TESTS_SUPPORT_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include <shardwright/types.h>

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != SW_OK) fail_msg("%s failed: %s", #call, sw_last_error());                    \
    } while (0)

/* The call fails with `status`, and its message contains `text`. */
#define assert_fails(call, status, text)                                                           \
    do {                                                                                           \
        assert_int_equal((call), (status));                                                        \
        if (!strstr(sw_last_error(), (text)))                                                      \
            fail_msg("\"%s\" is not in \"%s\"", (text), sw_last_error());                          \
    } while (0)

#endif
