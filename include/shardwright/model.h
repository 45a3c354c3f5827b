/* A model: a layout's weights, spread over the ranks. Master weights are fp32. */
#ifndef SHARDWRIGHT_MODEL_H
#define SHARDWRIGHT_MODEL_H

#include <shardwright/comm.h>
#include <shardwright/layout.h>

typedef struct sw_model sw_model;

typedef enum sw_strategy {
    SW_DDP = 0,
    SW_ZERO1 = 1,
    SW_ZERO2 = 2,
    SW_FSDP = 3,
    SW_HSDP = 4
} sw_strategy;

typedef enum sw_reduce {
    SW_REDUCE_AUTO = 0,  /* exact, unless that would send more between hosts than fast */
    SW_REDUCE_EXACT = 1, /* in the order that the sum group fixes: the same bits on any mesh */
    SW_REDUCE_FAST = 2   /* added where they arise first, so the bits depend on the mesh */
} sw_reduce;

#define SW_SUM_GROUP_AUTO (-1) /* the one that sends least on this mesh */

/* Elements [offset, offset + elem_count) of a flattened tensor: the part that this rank owns. */
typedef struct sw_shard {
    float *data;
    int64_t offset;
    int64_t elem_count; /* may be 0 */
} sw_shard;

/* Fills one non-empty shard of `param`, which is zeroed host memory whatever the device. On failure
 * it returns through sw_set_error(). */
typedef sw_status (*sw_init_fn)(void *user, int param, const sw_shard *shard);

typedef struct sw_model_config {
    size_t struct_size;
    sw_strategy strategy;
    int replicate_count; /* the mesh; 0 and 0 choose by strategy, for hsdp one replica a host */
    int shard_count;
    sw_reduce reduce;
    sw_dtype compute_dtype;    /* of what sw_param_weights() gives */
    int microbatches_per_step; /* over all ranks; 0 if unknown */
    sw_init_fn init;           /* called on the first replica alone; NULL leaves zeros */
    void *init_user;
    /* See gradients.h. 0 leaves it to `reduce`; any other value needs SW_REDUCE_AUTO or _EXACT. */
    int sum_group;
    /* The caller asks sw_microbatch_index() which micro-batches are its own, and a step has at most
     * microbatches_per_step. A host can then be given a whole sum group. */
    bool deals_microbatches;
    /* On a GPU, keep the shards of weights and gradients in pinned host memory, which kernels reach
     * at the same addresses. Units are still brought to the GPU, and the bits are the same. */
    bool offloads_shards;
} sw_model_config;
/* clang-format off */
#define SW_MODEL_CONFIG_INIT \
    {sizeof(sw_model_config), SW_FSDP, 0, 0, SW_REDUCE_AUTO, SW_F32, 0, NULL, NULL, 0, false, false}
/* clang-format on */

/* Rank r is shard r % shard_count of replica r / shard_count. A shard group is one whole copy of
 * the model; a replica group is the ranks that hold the same shard. Only the library makes these.
 */
typedef struct sw_mesh {
    sw_strategy strategy;
    sw_reduce reduce; /* never SW_REDUCE_AUTO */
    int replicate_count;
    int shard_count;
    int replica_index;
    int shard_index;
} sw_mesh;

/** "ddp", "zero1", "zero2", "fsdp" or "hsdp" as a static string, else NULL. Not collective. */
SW_API const char *sw_strategy_name(sw_strategy strategy);

/** Makes a model and gives every replica the first one's values. The layout and the settings must
 *  match on all ranks. Copies `layout`; borrows `comm`, which must outlive the model. `config` may
 *  be NULL. Release `*out` with sw_model_destroy(); it is NULL on failure. A process's first model
 *  on a GPU tries the engine's kernels, and a wrong one is SW_ERR_SYSTEM. Collective. */
SW_API sw_status sw_model_create(sw_comm *comm, const sw_layout *layout,
                                 const sw_model_config *config, sw_model **out);

/** Makes a frozen copy of `model` with its present weights, such as for a moving average. Release
 *  `*out` with sw_model_destroy(); it is NULL on failure. Collective. */
SW_API sw_status sw_model_clone(sw_model *model, sw_model **out);

/** Releases a model, after its summons and optimizers. This rank's shards stay readable until every
 * rank has released it too. Accepts NULL. Not collective. */
SW_API void sw_model_destroy(sw_model *model);

/** The communicator that the model borrows. Not collective. */
SW_API sw_comm *sw_model_comm(const sw_model *model);

/** The names and full shapes of all parameters, owned by the model. Not collective. */
SW_API const sw_layout *sw_model_layout(const sw_model *model);

/** This rank's place in the mesh, owned by the model. Not collective. */
SW_API const sw_mesh *sw_model_mesh(const sw_model *model);

/** The sum group in use, or 0 if a sum holds whatever a replica or host computes, as it may under
 *  SW_REDUCE_FAST. Not collective. */
SW_API int sw_model_sum_group(const sw_model *model);

/** The type of what sw_param_weights() gives. Not collective. */
SW_API sw_dtype sw_model_compute_dtype(const sw_model *model);

/** Fills the caller's arrays with the shard_count ranks of `rank`'s shard group and the
 *  replicate_count ranks of its replica group. Either array may be NULL. Not collective. */
SW_API sw_status sw_model_groups(const sw_model *model, int rank, int *shard_group,
                                 int *replica_group);

/** Compares checksums of the weights, and fails with SW_ERR_MISMATCH that names the rank and a
 *  parameter if a replica has drifted. The model stays usable. Collective. */
SW_API sw_status sw_model_check_replicas(sw_model *model);

/* Using whole weights. Any rank may do so at any time, whatever the others are doing. */

typedef enum sw_pass {
    SW_FORWARD = 0,
    SW_BACKWARD = 1
} sw_pass;

/** Makes the current weights of `unit`, and of tensors tied into it, readable until the matching
 *  sw_unit_end(). Brackets may nest and repeat. Not collective. */
SW_API sw_status sw_unit_begin(sw_model *model, int unit, sw_pass pass);

/** Ends a bracket. When a micro-batch has ended as many backward brackets of a unit as it began
 *  forward ones, the unit's gradient is handed over. Not collective. */
SW_API sw_status sw_unit_end(sw_model *model, int unit, sw_pass pass);

/** The whole tensor in the compute type, 64-byte aligned, or NULL outside its unit's bracket. The
 *  model owns it, and the address may differ in the next bracket. Not collective. */
SW_API const void *sw_param_weights(const sw_model *model, int param);

/** Copies a whole tensor's master weights into the caller's `weights`, in host memory.
 *  Not collective. */
SW_API sw_status sw_param_read(sw_model *model, int param, float *weights);

/** Like sw_param_read(), into the memory of the model's device. Not collective. */
SW_API sw_status sw_param_read_to_device(sw_model *model, int param, float *weights);

/* Using this rank's shards. */

/** Describes this rank's shard of the master weights, for reading only. The model owns the memory,
 *  whose address never changes. `data` is NULL for a masterless tensor. Never communicates.
 *  Not collective. */
SW_API sw_status sw_shard_view(const sw_model *model, int param, sw_shard *shard);

/** Gives this rank's shard of a masterless tensor, in the compute type, and NULL for any other. It
 *  is read and written under the same rules as a shard's `data`. Not collective. */
SW_API sw_status sw_shard_halves(const sw_model *model, int param, void **halves);

/** Like sw_shard_view(), but for writing. The write lasts until this rank's next call that edits,
 *  reads whole weights or is collective, and every later read on any rank sees it. A rank that goes
 *  on to block outside the library should bracket its writes with sw_edit_begin(), since readers
 *  wait for them to end. Collective over the shard group, also where the shard is empty. */
SW_API sw_status sw_shard_edit(sw_model *model, int param, sw_shard *shard);

/** Opens one write for any number of sw_shard_edit() calls, which are then not collective and whose
 *  shards all stay writable until sw_edit_end(). Nests. Collective over the shard group. */
SW_API sw_status sw_edit_begin(sw_model *model);

/** Ends the write, without waiting. Not collective. */
SW_API sw_status sw_edit_end(sw_model *model);

/** Sets `average` to decay * average + (1 - decay) * model, shard by shard. Fails with
 *  SW_ERR_MISMATCH if their layouts or meshes differ. Collective over the shard group. */
SW_API sw_status sw_model_average(sw_model *average, sw_model *model, double decay);

#endif
