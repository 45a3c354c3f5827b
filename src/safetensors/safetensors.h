/* Reads the safetensors format. Nothing here is collective. */
#ifndef SW_SAFETENSORS_SAFETENSORS_H
#define SW_SAFETENSORS_SAFETENSORS_H

#include "base/buffer.h"

#define SW_SAFETENSORS_MAX_HEADER_BYTES 100000000
#define SW_SAFETENSORS_MAX_DIMS 8
#define SW_SAFETENSORS_FILE "model.safetensors"
#define SW_SAFETENSORS_INDEX_FILE "model.safetensors.index.json"

typedef struct sw_stored_tensor {
    const char *name;
    const char *dtype; /* as the format spells it: "F32", "BF16", "I64"... */
    int dim_count;
    int64_t shape[SW_SAFETENSORS_MAX_DIMS];
    int64_t elem_count;
    int64_t offset_bytes; /* from the start of its file */
    int64_t size_bytes;
    size_t file_index;
} sw_stored_tensor;

/* The tensors of one file or of a set. It owns all that its functions return, and several threads
 * may read through it at once. */
typedef struct sw_safetensors sw_safetensors;

/* Whether the folder has model.safetensors or model.safetensors.index.json. */
bool sw_safetensors_in_folder(const char *folder);

/* Opens a file, an index (*.json) with the files that it names, or a folder that holds either.
 * Checks the headers against the files' sizes and reads no data. Release `*out` with
 * sw_safetensors_close(); it is NULL on failure. */
sw_status sw_safetensors_open(const char *path, sw_safetensors **out);
/* So that one process can read for many: puts the files' headers into the empty `headers`, which
 * stays so on failure. */
sw_status sw_safetensors_read_headers(const char *path, sw_buffer *headers);
/* Opens, and reads the headers only of files that are not those very ones, unchanged. */
sw_status sw_safetensors_open_knowing(const char *path, const sw_buffer *headers,
                                      sw_safetensors **out);
/* Accepts NULL. */
void sw_safetensors_close(sw_safetensors *set);

/* Tensors are listed in the order of their names. */
size_t sw_safetensors_count(const sw_safetensors *set);
const sw_stored_tensor *sw_safetensors_at(const sw_safetensors *set, size_t index);
/* NULL if there is none. */
const sw_stored_tensor *sw_safetensors_find(const sw_safetensors *set, const char *name);
const char *sw_safetensors_metadata(const sw_safetensors *set, const char *key);
/* The file that holds the tensor. */
const char *sw_safetensors_path(const sw_safetensors *set, const sw_stored_tensor *tensor);

/* Elements [first, first + count) of an F32, F16 or BF16 tensor, in row-major order. */
sw_status sw_safetensors_read_f32(const sw_safetensors *set, const sw_stored_tensor *tensor,
                                  int64_t first, int64_t count, float *out);
/* A range of a tensor's bytes as they are stored, for any dtype. */
sw_status sw_safetensors_read_bytes(const sw_safetensors *set, const sw_stored_tensor *tensor,
                                    int64_t first_byte, int64_t size_bytes, void *out);

#endif
