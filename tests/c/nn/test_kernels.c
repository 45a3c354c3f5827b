/* Every kind of CPU kernel against the reference, and on 1, 2 and 8 threads against itself. */
#include <stdio.h>

#include "nn/suite.h"
#include "support/check.h"

/* An argument is a pattern of the tests to run. */
int main(int argc, char **argv)
{
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    static subjects all;
    sw_status status = subjects_add_cpu(&all);
    if (status != SW_OK) fprintf(stderr, "%s\n", sw_last_error());
    for (int i = 0; i < all.count; i++) printf("Testing %s\n", all.each[i].name);
    int failures = status == SW_OK ? run_kernel_tests(&all) : 1;
    subjects_release(&all);
    return failures != 0;
}
