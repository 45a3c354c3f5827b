#include "nn/subjects.h"

#include <stdio.h>

#include "nn/cpu/backend.h"
#include "support/sweeps.h"

/* From emulated_bf16.c. */
extern const sw_loops emulated_bf16_loops;

static sw_status add(subjects *all, const char *name, sw_cpu_options options)
{
    static const int thread_counts[SW_MAX_TWINS] = {1, 8, 2};
    int twin_count = sweeps_are_sampled() ? 2 : SW_MAX_TWINS;
    sw_subject *next = &all->each[all->count++];
    snprintf(next->name, sizeof next->name, "%s", name);
    for (; next->twin_count < twin_count; next->twin_count++)
        SW_TRY(sw_backend_create_cpu(&options, thread_counts[next->twin_count],
                                     &next->twins[next->twin_count]));
    return SW_OK;
}

sw_status subjects_add_builtin(subjects *all)
{
    sw_cpu_options options;
    for (sw_isa isa = SW_ISA_BASELINE; isa <= sw_cpu_isa(); isa++) {
        SW_TRY(sw_cpu_choose(isa, &options));
        SW_TRY(add(all, sw_isa_name(isa), (sw_cpu_options){.loops = options.loops}));
    }
    if (sw_cpu_isa() == SW_ISA_AVX512_BF16) return SW_OK;
    return add(all, "emulated bf16", (sw_cpu_options){.loops = &emulated_bf16_loops});
}

sw_status subjects_add_cpu(subjects *all)
{
    sw_cpu_options options;
    SW_TRY(subjects_add_builtin(all));
    SW_TRY(sw_cpu_choose(sw_cpu_isa(), &options));
    options.onednn = SW_ONEDNN_ALWAYS;
    if (options.onednn_has_bf16) SW_TRY(add(all, "oneDNN with bf16", options));
    options.onednn_has_bf16 = false;
    return add(all, "oneDNN without bf16", options);
}

void subjects_release(subjects *all)
{
    for (sw_subject *each = all->each; each < all->each + all->count; each++)
        for (int i = 0; i < each->twin_count; i++) sw_backend_destroy(&each->twins[i]);
    *all = (subjects){0};
}
