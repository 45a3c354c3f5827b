/* What goes from the model that a run starts with into those that it saves, untrained: files such
 * as generation_config.json, and tensors such as BERT's pooler. It is held in memory, since the run
 * may replace the folder that it came from. Nothing here is collective. */
#ifndef SW_TRAIN_SOURCE_CARRIED_H
#define SW_TRAIN_SOURCE_CARRIED_H

#include "base/file.h"
#include "train/source/stored.h"

/* The part of a checkpoint that holds the tensors. */
#define SW_PART_CARRIED "carried-over"

typedef struct sw_carried_file {
    char *name; /* as in a checkpoint: see sw_carried_name() */
    sw_buffer contents;
} sw_carried_file;

typedef struct sw_carried_tensor {
    char name[SW_NAME_CAPACITY];
    int ndim;
    int64_t shape[SW_SAFETENSORS_MAX_DIMS], elem_count;
    float *values;
} sw_carried_tensor;

/* Start from {0}, and release it with sw_carried_free() whatever the outcome. */
typedef struct sw_carried {
    sw_carried_file *files;
    size_t file_count, file_capacity;
    sw_carried_tensor *tensors;
    size_t tensor_count, tensor_capacity;
} sw_carried;

/* Warns of what it has to leave behind. */
sw_status sw_carried_read_files(sw_carried *carried, const char *folder,
                                const sw_observer *observer);
/* Afterwards, puts this file in place of all the model's chat templates. Carried files are saved
 * after the tokenizer's, so it replaces that one's too. */
sw_status sw_carried_replace_template(sw_carried *carried, const char *path);
/* Likewise, has the tokenizer in `folder` saved with this in tokenizer_config.json. Takes `value`,
 * which is NULL if memory ran out. */
sw_status sw_carried_set_tokenizer_option(sw_carried *carried, const char *folder, const char *key,
                                          json_t *value);
sw_status sw_carried_read_tensors(sw_carried *carried, const sw_stored *stored,
                                  const sw_arch *arch);
/* For the way from one rank to the others. */
sw_status sw_carried_pack_tensors(const sw_carried *carried, sw_buffer *out);
sw_status sw_carried_unpack_tensors(sw_carried *carried, const sw_buffer *packed);
void sw_carried_free(sw_carried *carried);

/* The contents of a file, or NULL. */
sw_buffer *sw_carried_find(const sw_carried *carried, const char *name);
/* Adds a file, or replaces it. */
sw_status sw_carried_set_json(sw_carried *carried, const char *name, const json_t *value);

/* A checkpoint has no folders, so a file in one goes by a flat name. */
sw_status sw_carried_name(const char *folder, const char *file, sw_path *name);
/* Where in a model's folder the file with any name belongs. */
sw_status sw_carried_path(const char *name, sw_path *path);

#endif
