#include "train/optimizer.h"

#include "base/memory.h"
#include "optim/optimizer.h"

static sw_status multiply(void *runner, const sw_product *product)
{
    return sw_runner_multiply(runner, product);
}

/* Under Muon a hidden matrix has a group of its own; otherwise it is just another matrix. */
static sw_param_role group_of(const sw_arch *arch, const sw_settings *settings, int param)
{
    if (!sw_arch_param_decays(arch, param)) return SW_ROLE_VECTOR;
    return settings->algorithm == SW_MUON ? sw_arch_param_role(arch, param) : SW_ROLE_OUTER_MATRIX;
}

static sw_status add_group(sw_optimizer *optimizer, const sw_arch *arch,
                           const sw_settings *settings, sw_param_role role)
{
    int param_count = sw_layout_param_count(sw_arch_layout(arch)), member_count = 0;
    int *members = sw_calloc((size_t)param_count, sizeof *members);
    if (!members) return SW_ERR_MEMORY;
    for (int param = 0; param < param_count; param++)
        if (group_of(arch, settings, param) == role) members[member_count++] = param;

    sw_group_config group = sw_settings_group_config(settings, role == SW_ROLE_HIDDEN_MATRIX);
    if (role == SW_ROLE_VECTOR) group.weight_decay = 0.0;
    sw_status status = sw_optimizer_add_group(optimizer, &group, members, member_count);
    sw_free(members);
    return status;
}

sw_status sw_job_create_optimizer(const sw_job *job, const sw_settings *settings,
                                  int64_t total_steps, sw_optimizer **out)
{
    const sw_arch *arch = job->source.arch;
    sw_optimizer_config config =
        sw_settings_optimizer_config(settings, sw_model_compute_dtype(job->model), total_steps);
    config.multiply = multiply;
    config.multiply_user = job->runner;
    SW_TRY(sw_optimizer_create(job->model, &config, out));
    /* Checkpoints have no average of an adapter's base, so it must stay the base. */
    (*out)->average_skips_frozen = job->source.adapter.holds != NULL;
    SW_TRY(add_group(*out, arch, settings, SW_ROLE_OUTER_MATRIX));
    SW_TRY(add_group(*out, arch, settings, SW_ROLE_VECTOR));
    if (settings->algorithm != SW_MUON) return SW_OK;
    return add_group(*out, arch, settings, SW_ROLE_HIDDEN_MATRIX);
}
