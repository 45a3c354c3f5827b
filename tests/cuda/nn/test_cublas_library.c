/* The real cuBLASLt, as far as it goes without a GPU. */
#include "nn/cuda/cublas_library.h"
#include "support/check.h"

static void test_every_function_is_found(void **unused)
{
    (void)unused;
    sw_cublas_library library = {0};
    assert_ok(sw_cublas_load(&library));
#define FOUND(name) assert_non_null(library.name);
    SW_CUBLAS_FUNCTIONS(FOUND)
    assert_non_null(library.cublasLtGetStatusString(CUBLAS_STATUS_NOT_SUPPORTED));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_every_function_is_found)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
