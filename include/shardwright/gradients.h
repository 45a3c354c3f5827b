/* Micro-batches and their gradients.
 *
 * The k-th micro-batch that rank r of W opens in a step has the index k * W + r, unless the model
 * deals them. With a sum group of N, a step's gradient is this fp32 sum, each from left to right:
 *
 *     (g[0] + ... + g[N-1]) + (g[N] + ... + g[2N-1]) + ...
 *
 * Ranks may open different numbers, or none. Their next collective should then be a finish or a
 * step, since a micro-batch may have to wait until each lower one is closed or is known not to
 * come. */
#ifndef SHARDWRIGHT_GRADIENTS_H
#define SHARDWRIGHT_GRADIENTS_H

#include <shardwright/model.h>

/** Opens this rank's next micro-batch. Not collective. */
SW_API sw_status sw_microbatch_begin(sw_model *model);

/** The index of this rank's micro-batch `number` of a step, from 0, or -1 if it may have none. The
 *  indices of a rank rise. Not collective. */
SW_API int64_t sw_microbatch_index(const sw_model *model, int64_t number);

/** Says that the open micro-batch is this rank's last before a finish, so that replicas can add up
 *  each unit while backward goes on. It changes no result. Not collective. */
SW_API sw_status sw_microbatch_mark_last(sw_model *model);

/** Stores in `*gradient` the open micro-batch's whole fp32 gradient of `param`, for the caller to
 *  add to, and marks the parameter as used. It starts as zeros; but if `fresh` is not NULL and is
 *  set to true, it holds garbage that the caller must overwrite whole. The model owns the 64-byte
 *  aligned memory, which lasts until the unit is handed over. May wait for lower micro-batches.
 *  Not collective. */
SW_API sw_status sw_param_gradient(sw_model *model, int param, float **gradient, bool *fresh);

/** Hands over the open micro-batch's gradient of `unit` now, for callers that don't bracket both
 *  passes. The unit can get no more in this micro-batch. Not collective. */
SW_API sw_status sw_unit_submit(sw_model *model, int unit);

/** Hands over what is left and closes the micro-batch. `loss_sum` is its unscaled loss summed over
 *  its `label_count` labelled tokens or samples. Not collective. */
SW_API sw_status sw_microbatch_end(sw_model *model, double loss_sum, int64_t label_count);

/** On GPUs, waits until the other ranks need nothing more of this one's GPU for the micro-batches
 *  that it has ended, which takes until they have ended as many or have begun to finish; if they
 *  wait for this rank instead, it returns after a few seconds. Call it
 *  before another library's collective: a thread that then blocks in the driver, as it does to load
 *  a kernel, blocks the library's own too. Does nothing on the CPU. Not collective. */
SW_API sw_status sw_microbatch_flush(sw_model *model);

/* Only the library makes these. */
typedef struct sw_gradient_totals {
    double loss_sum; /* the same bits on any rank count */
    int64_t label_count;
    int64_t microbatch_count;
} sw_gradient_totals;

/** Completes the sum of all ranks' micro-batches; sw_optimizer_step() does so itself. Later
 *  micro-batches add to it until it is cleared. Collective. */
SW_API sw_status sw_gradients_finish(sw_model *model);

/** Totals over all ranks' finished micro-batches since the last clearing, owned by the model.
 *  Not collective. */
SW_API const sw_gradient_totals *sw_gradients_totals(const sw_model *model);

/** Describes this rank's shard of the finished gradient, which the caller may change. It is the
 *  plain sum: neither averaged nor unscaled. `*present` is false, and the memory is undefined, if
 *  no rank used the parameter. The model owns the memory, whose address never changes.
 *  Not collective. */
SW_API sw_status sw_gradient_shard(sw_model *model, int param, sw_shard *shard, bool *present);

/** Forgets one parameter's finished gradient, or declares that the caller has filled its shard.
 *  All ranks must do the same before the next finish. Not collective. */
SW_API sw_status sw_gradient_set_present(sw_model *model, int param, bool present);

/** Finishes the gradient and stores its L2 norm over all parameters. Collective. */
SW_API sw_status sw_gradients_norm(sw_model *model, double *norm);

/** Forgets the finished gradient and its totals; sw_optimizer_step() does so itself. All ranks
 *  should clear between the same two finishes. Not collective. */
SW_API sw_status sw_gradients_clear(sw_model *model);

/** Forgets every parameter's finished gradient, as sw_gradient_set_present() does, and gives the
 *  pages of gradients and staging back to the system until they are next written. That costs page
 *  faults, and on a GPU frees nothing. Not collective. */
SW_API sw_status sw_gradients_release(sw_model *model);

#endif
