/* Every op's gradient against finite differences, on the reference kernels and on the tuned ones.
 */
#include "nn/cpu/backend.h"
#include "nn/suite.h"

int main(void)
{
    static subjects all = {2, {{"reference", .twin_count = 1}, {"tuned", .twin_count = 1}}};
    sw_cpu_options options;
    all.each[0].twins[0] = sw_backend_reference();
    bool is_ready = sw_cpu_choose(sw_cpu_isa(), &options) == SW_OK &&
                    sw_backend_create_cpu(&options, 1, &all.each[1].twins[0]) == SW_OK;
    int failures = is_ready ? run_gradient_tests(&all) : 1;
    subjects_release(&all);
    return failures != 0;
}
