#include "nn/subjects.h"

#include <stdio.h>

#include "nn/cpu/backend.h"
#include "nn/cpu/onednn.h"
#include "support/sweeps.h"

/* From emulated_bf16.c. */
extern const sw_loops emulated_bf16_loops, emulated_tile_loops;
/* From emulated_vnni.c. */
sw_int8_product emulated_vnni_product;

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
    sw_cpu_options options = {0};
    for (sw_isa isa = SW_ISA_BASELINE; isa <= sw_cpu_isa(); isa++) {
        if (sweeps_are_sampled() && isa >= SW_ISA_AVX512 && isa < sw_cpu_isa()) continue;
        SW_TRY(sw_cpu_choose(isa, &options));
        sw_int8_product *int8 = sw_cpu_int8_product(isa, false);
        SW_TRY(add(all, sw_isa_name(isa), (sw_cpu_options){.loops = options.loops, .int8 = int8}));
    }
    /* Also on AMX, whose loads and stores the sanitizers can't see. */
    sw_int8_product *dots =
        sw_cpu_has_byte_dots(sw_cpu_isa()) ? options.int8 : emulated_vnni_product;
    SW_TRY(
        add(all, "emulated tiles", (sw_cpu_options){.loops = &emulated_tile_loops, .int8 = dots}));
    if (sw_cpu_isa() >= SW_ISA_AVX512_BF16 || sweeps_are_sampled()) return SW_OK;
    return add(all, "emulated bf16",
               (sw_cpu_options){.loops = &emulated_bf16_loops, .int8 = options.int8});
}

sw_status subjects_add_cpu(subjects *all)
{
    sw_cpu_options options;
    SW_TRY(subjects_add_builtin(all));
    SW_TRY(sw_cpu_choose(sw_cpu_isa(), &options));
    options.uses_onednn = true;
    options.onednn_has_bf16 = options.loops->multiplies_bf16 && sw_onednn_level() >= SW_ONEDNN_BF16;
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
