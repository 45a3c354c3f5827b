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
    int64_t next_step_count;
    sw_update_rule rule;
    sw_random random; /* for moments in bf16 */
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
    void *slots[2]; /* a shard of each unit, or NULL until a group needs it */
    sw_model *average;
    double average_decay;
    bool average_skips_frozen; /* they are equal in both, and rounding would part them */
    sw_bulk bulk;              /* that is under way */
    sw_lamb *lamb;             /* NULL until a group needs it */
    sw_muon *muon;

    /* See the note on losses in step.c. */
    bool keeps_steps_whole; /* for LAMB and Muon too */
    void *next_momentum;    /* Muon's, laid out as a slot; or NULL */
    sw_step_result step;    /* that is under way */
    bool may_be_behind;     /* that step has failed here, and another rank may have completed it */
    bool has_given_slots;
};

/* optimizer.c. On the host: the slots are the caller's from now on, to free with sw_pages_free()
 * and the size that this gives. The optimizer is then good only for destroying. */
size_t sw_optimizer_give_slots(sw_optimizer *optimizer);

/* rules.c */
sw_status sw_optimizer_config_check(const sw_optimizer_config *config);
sw_status sw_group_config_check(const sw_group_config *config);
int sw_group_slot_count(const sw_group_config *config);
/* For a tensor's `step_count`th update, counting from 1. */
sw_update_rule sw_group_rule(const sw_group_config *config, double lr, int64_t step_count,
                             double gradient_factor);

/* step.c */
sw_update_buffers sw_span_buffers(const sw_optimizer *optimizer, const sw_span *span);
/* Completes this rank's part of the step, if `may_be_behind`. Not collective. */
void sw_optimizer_roll_forward(sw_optimizer *optimizer);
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
/* Puts the momentum that preparing has worked out in its slot. */
void sw_muon_keep_momentum(const sw_optimizer *optimizer, const sw_span *span);

#endif
