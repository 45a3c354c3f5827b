/* Checkpoints: atomic saves from any mesh that load onto any other.
 *
 * A checkpoint is a folder that all ranks see. Each of its tensors has a part, such as "model",
 * and a name within the part. Parts and files are named with 1 to 100 letters, digits, dots,
 * dashes and underscores, and don't start with a dot.
 *
 * Reading fails with SW_ERR_INPUT if the checkpoint is missing or damaged, SW_ERR_UNSUPPORTED if a
 * newer release wrote it, and SW_ERR_SYSTEM if it can't be read for another reason. */
#ifndef SHARDWRIGHT_CHECKPOINT_H
#define SHARDWRIGHT_CHECKPOINT_H

#include <shardwright/optim.h>

/* A state lists what is to be saved, or loaded into. It can be used any number of times. Its
 * models, optimizers and shards must be added alike on all ranks. */

typedef struct sw_state sw_state;

/** Makes an empty state. Borrows `comm`. Release `*out` with sw_state_destroy(); it is NULL on
 *  failure. Not collective. */
SW_API sw_status sw_state_create(sw_comm *comm, sw_state **out);

/** Frees a state, but nothing that it borrows. Accepts NULL. Not collective. */
SW_API void sw_state_destroy(sw_state *state);

/** Adds a model's weights, each under its parameter's name. `shardwright export` looks for the
 *  parts "model" and "ema". Copies `part` and borrows `model`. Not collective. */
SW_API sw_status sw_state_add_model(sw_state *state, const char *part, sw_model *model);

/** Adds an optimizer's place in its schedule, its loss scale, its step counts, and its tensors as
 *  the parts NAME.exp_avg, NAME.exp_avg_sq and NAME.momentum_buffer. Its settings are not saved.
 *  Copies `name` and borrows `optimizer`. Not collective. */
SW_API sw_status sw_state_add_optimizer(sw_state *state, const char *name, sw_optimizer *optimizer);

/** Adds a tensor of the caller's that has the name and shape of `param` and is cut as its weights
 *  are: `data` is this rank's shard, as long as sw_shard_view() says, on the model's device and the
 *  same on all replicas. It may be NULL where the shard is empty. Copies `part` and borrows the
 *  rest. Not collective. */
SW_API sw_status sw_state_add_shard(sw_state *state, const char *part, sw_model *model, int param,
                                    float *data);

/** Adds a whole row-major tensor in host memory. Rank 0's is saved, and every rank that adds it
 *  loads it. `dtype` is spelled as in safetensors: "F32", "BF16", "I64", "BOOL"... Borrows `data`
 *  and copies the rest. Not collective. */
SW_API sw_status sw_state_add_tensor(sw_state *state, const char *part, const char *name,
                                     const char *dtype, int ndim, const int64_t *shape, void *data);

/** Sets the contents of a small file in the checkpoint's folder. Rank 0's is saved, and loading
 *  leaves it alone: see sw_checkpoint_file(). "state.json" is the place for a scheduler or a
 *  position in the data; `shardwright export` copies every other file, such as "config.json".
 *  Copies its arguments. Not collective. */
SW_API sw_status sw_state_set_file(sw_state *state, const char *name, const void *bytes,
                                   size_t size_bytes);

/* Saving. A series is a folder of checkpoints named "step-" and a number, such as step-000100. */

typedef struct sw_save sw_save;

typedef enum sw_save_flag {
    /* Write on another thread, from a copy if the host has memory to spare. */
    SW_SAVE_BACKGROUND = 1,
    /* The same, but the tensors must stay as they are until sw_save_detach() or sw_save_end(). Much
     * of them can then be written during the next forward and backward pass, and needs no copy. */
    SW_SAVE_LAZY = 2
} sw_save_flag;

/** Starts to save `state` as the folder `path`, whose parents are made if need be. It appears
 *  complete and durable or not at all, and atomically replaces a checkpoint that is there. With a
 *  `keep_count` above 0, `path` must be in a series, whose older checkpoints are then removed until
 *  that many are left. On return, `state` and all that it borrows may be changed or destroyed,
 *  except for the communicator and as SW_SAVE_LAZY says. End one save before the next in the same
 *  folder begins. Release `*out` with sw_save_end(); it is NULL on failure. Collective. */
SW_API sw_status sw_save_begin(const sw_state *state, const char *path, int keep_count,
                               unsigned flags, sw_save **out);

/** Lets the tensors of a lazy save change from now on: copies what is still to be written, or
 *  without the memory for that, waits for it. Accepts NULL and any other save. Not collective. */
SW_API void sw_save_detach(sw_save *save);

/** Moves a save on without waiting for the disk, and says whether sw_save_end() would return at
 *  once. Only these two calls make a checkpoint appear, so call this one every step. Collective. */
SW_API sw_status sw_save_poll(sw_save *save, bool *is_done);

/** Completes a save, and frees it whatever the status. A failure on any rank is returned on all,
 *  and leaves the earlier checkpoints as they were. Accepts NULL. Collective. */
SW_API sw_status sw_save_end(sw_save *save);

/** sw_save_begin() with no flags, then sw_save_end(). Collective. */
SW_API sw_status sw_checkpoint_save(const sw_state *state, const char *path, int keep_count);

/* Reading. */

typedef struct sw_checkpoint sw_checkpoint;

/** Reads the manifest of the checkpoint at `path`, and no tensors. Release `*out` with
 *  sw_checkpoint_close(); it is NULL on failure. Not collective. */
SW_API sw_status sw_checkpoint_open(const char *path, sw_checkpoint **out);

/** Opens the newest checkpoint of a series that passes sw_checkpoint_verify(). Newer, damaged ones
 *  are renamed to end in ".damaged" and named through rank 0's `warn` callback. `*out` is NULL if
 *  `folder` is missing or has no checkpoint; if it has only damaged ones, that is SW_ERR_INPUT.
 *  Release `*out` with sw_checkpoint_close(). Collective. */
SW_API sw_status sw_checkpoint_open_newest(sw_comm *comm, const char *folder, sw_checkpoint **out);

/** Frees what an open checkpoint owns. Accepts NULL. Not collective. */
SW_API void sw_checkpoint_close(sw_checkpoint *checkpoint);

/** The checkpoint's folder, owned by the checkpoint. Not collective. */
SW_API const char *sw_checkpoint_path(const sw_checkpoint *checkpoint);

/** Compares every byte with its checksum. The ranks of `comm` share the work; with NULL, this
 *  thread does it all. Collective unless `comm` is NULL. */
SW_API sw_status sw_checkpoint_verify(const sw_checkpoint *checkpoint, sw_comm *comm);

/* Only the library makes these, so that fields can be added at the end. */
typedef struct sw_tensor_info {
    const char *part;
    const char *name;
    const char *dtype;
    int ndim;
    int64_t shape[SW_MAX_DIMS];
    int64_t size_bytes;
} sw_tensor_info;

/** The number of tensors in all parts. Not collective. */
SW_API int sw_checkpoint_tensor_count(const sw_checkpoint *checkpoint);

/** Describes a whole tensor, or gives NULL if there is no such index. The checkpoint owns the
 *  result. Not collective. */
SW_API const sw_tensor_info *sw_checkpoint_tensor(const sw_checkpoint *checkpoint, int index);

/** The index of a tensor, or -1. Not collective. */
SW_API int sw_checkpoint_find(const sw_checkpoint *checkpoint, const char *part, const char *name);

/** Checks a range of a tensor's bytes and copies it to the caller's `bytes`, in host memory.
 *  Not collective. */
SW_API sw_status sw_checkpoint_read(const sw_checkpoint *checkpoint, int index, int64_t first_byte,
                                    int64_t size_bytes, void *bytes);

/** The name of the `index`th file from sw_state_set_file(), owned by the checkpoint, or NULL past
 *  the last. Not collective. */
SW_API const char *sw_checkpoint_file_name(const sw_checkpoint *checkpoint, int index);

/** Reads and checks such a file. The checkpoint owns `*bytes`, which a zero byte follows; it is
 *  NULL if there is no such file. `size_bytes` may be NULL. Not collective. */
SW_API sw_status sw_checkpoint_file(sw_checkpoint *checkpoint, const char *name, const char **bytes,
                                    size_t *size_bytes);

typedef enum sw_load_flag {
    /* Leave as it is what the checkpoint lacks or holds for another algorithm, and pass over
     * weights that a model has no parameter for. */
    SW_LOAD_PARTIAL = 1
} sw_load_flag;

/** Fills all that `state` lists. Each rank reads and checks its own shards, and replicas a part
 * each. Parts that the state doesn't name are passed over. If names, shapes or types don't fit, it
 * fails with SW_ERR_MISMATCH and has changed nothing. Damage is found on the way, and leaves
 * tensors partly loaded; sw_checkpoint_verify() finds it beforehand. Collective. */
SW_API sw_status sw_checkpoint_load(const sw_checkpoint *checkpoint, const sw_state *state,
                                    unsigned flags);

#endif
