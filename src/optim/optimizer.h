/* The inside of an optimizer. */
#ifndef SW_OPTIM_OPTIMIZER_H
#define SW_OPTIM_OPTIMIZER_H

#include <shardwright/optim.h>

#include "device/bulk.h"
#include "engine/model.h"

typedef struct sw_tensor_state {
    int group;
    int64_t step_count;
    /* Of the step under way. */
    bool is_updated;
    sw_update_rule rule;
} sw_tensor_state;

typedef struct sw_lamb sw_lamb;
typedef struct sw_muon sw_muon;

struct sw_optimizer {
    sw_model *model;
    sw_optimizer_config config;
    sw_optimizer_progress progress;
    sw_group_config *groups;
    int group_count;
    size_t group_capacity;
    sw_tensor_state *tensors;
    bool *has_group;
    float *slots[2]; /* a shard of each unit, or NULL until a group needs it */
    sw_model *average;
    double average_decay;
    sw_bulk bulk;  /* that is under way */
    sw_lamb *lamb; /* NULL until a group needs it */
    sw_muon *muon;
};

/* rules.c */
sw_status sw_optimizer_config_check(const sw_optimizer_config *config);
sw_status sw_group_config_check(const sw_group_config *config);
int sw_group_slot_count(const sw_group_config *config);
/* For a tensor's `step_count`th update, counting from 1. */
sw_update_rule sw_group_rule(const sw_group_config *config, double lr, int64_t step_count,
                             double gradient_factor);

/* step.c */
sw_update_buffers sw_span_buffers(const sw_optimizer *optimizer, const sw_span *span);
/* `add_span` gets the optimizer and each span's number, and may add a piece to `optimizer->bulk`.
 */
void sw_optimizer_run_bulk(sw_optimizer *optimizer, sw_bulk_kernel kernel, sw_task_fn add_span);

/* agreement.c. Where the ranks' digests differ, all call the second, which always fails. */
uint64_t sw_optimizer_digest(const sw_optimizer *optimizer);
sw_status sw_optimizer_name_difference(const sw_optimizer *optimizer, sw_call call);

/* lamb.c and muon.c. Preparing is collective: it does the work that needs whole tensors, and leaves
 * rules for the fused pass that all algorithms end with. */
sw_status sw_lamb_create(const sw_model *model, sw_lamb **out);
void sw_lamb_destroy(sw_lamb *lamb);
sw_status sw_lamb_prepare(sw_optimizer *optimizer, sw_call call);

sw_status sw_muon_create(const sw_model *model, sw_muon **out);
void sw_muon_destroy(sw_muon *muon);
sw_status sw_muon_prepare(sw_optimizer *optimizer, sw_call call);

#endif
