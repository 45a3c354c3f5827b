/* A fuzz target defines fuzz_seeds() and fuzz_one(). The harness fails an input that leaks. */
#ifndef SW_TESTS_FUZZ_HARNESS_H
#define SW_TESTS_FUZZ_HARNESS_H

#include <string.h>

#include "base/file.h"

/* Runs once, first. Makes valid inputs and hands each to fuzz_add_seed(). */
void fuzz_seeds(void);
void fuzz_one(const char *data, size_t size);

/* `mode`, unless it is negative, goes before the bytes as the input's first. */
void fuzz_add_seed(int mode, const void *bytes, size_t size);
void fuzz_add_seed_file(int mode, const char *path);

/* A folder of this process's own, and a file in it, whose path lasts until the next call. */
const char *fuzz_folder(void);
const char *fuzz_write(const char *name, const void *bytes, size_t size);

_Noreturn void fuzz_fail(const char *what, int line);
#define FUZZ_EXPECT(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __LINE__))
#define FUZZ_EXPECT_OK(call) FUZZ_EXPECT((call) == SW_OK)

/* Whether the input was taken. If it was not, it must have been refused as bad input. */
bool fuzz_accepts(sw_status status);

#endif
